#!/usr/bin/env bash
# Writes a clouds.yaml for the broker: credential.sh [FILE [NAME]]
# Its credential is only a member of one project, and cannot make other credentials. It also makes the security
# group NAME-workers, which lets nothing in. It needs the `openstack` client, signed in to that project as a person.
set -euo pipefail

file=${1:-/etc/updraft/clouds.yaml} name=${2:-updraft}
[[ ! -e $file && -w $(dirname "$file") ]] || { echo "credential.sh: $file exists, or cannot be written" >&2; exit 1; }
url=$(openstack configuration show -f value -c auth.auth_url)
openstack security group show "$name-workers" >/dev/null 2>&1 ||
    openstack security group create --description "updraft's workers only connect out" "$name-workers" >/dev/null
# Some versions of Keystone give a credential no role that another only implies.
made=$(openstack application credential create "$name" --role member --role reader --restricted -f json)
install -m 600 /dev/null "$file"
python3 - "$url" 3<<<"$made" >"$file" <<'EOF'
import json, sys

made = {key.lower(): value for key, value in json.load(open(3)).items()}
auth = {"auth_url": sys.argv[1], "application_credential_id": made["id"], "application_credential_secret": made["secret"]}
print("clouds:\n  main:\n    auth_type: v3applicationcredential\n    auth:")
for key, value in auth.items():
    print(f"      {key}: {json.dumps(value)}")
EOF
! getent group updraft >/dev/null || { chgrp updraft "$file" && chmod 640 "$file"; }
echo "wrote $file; give the site: security_groups = [\"$name-workers\"]"
