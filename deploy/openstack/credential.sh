#!/usr/bin/env bash
# Prints a clouds.yaml for the broker: credential.sh [NAME]
# The credential has only the role `member`, in one project, and cannot make other credentials. It also makes the security
# group NAME-workers, which lets nothing in. It needs the `openstack` client, signed in to that project as a person.
set -euo pipefail

name=${1:-updraft}
url=$(openstack configuration show -f value -c auth.auth_url)
openstack security group show "$name-workers" >/dev/null 2>&1 ||
    openstack security group create --description "updraft's workers only connect out" "$name-workers" >/dev/null
made=$(openstack application credential create "$name" --role member --restricted -f json)
python3 - "$url" 3<<<"$made" <<'EOF'
import json, sys

made = {key.lower(): value for key, value in json.load(open(3)).items()}
auth = {"auth_url": sys.argv[1], "application_credential_id": made["id"], "application_credential_secret": made["secret"]}
print("clouds:\n  main:\n    auth_type: v3applicationcredential\n    auth:")
for key, value in auth.items():
    print(f"      {key}: {json.dumps(value)}")
EOF
