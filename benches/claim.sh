#!/usr/bin/env bash
# How soon a group's job runs on a full cloud, against the same job on an empty one: claim.sh UPDRAFT [SUITE]
# It needs root.
set -euo pipefail
# shellcheck source=benches/common.sh
source "$(dirname "$0")/common.sh"

start_cloud
cat >"$UPDRAFT_CONFIG" <<EOT
listen = "127.0.0.1:$((CONDOR_PORT + 1))"
$(lab_site '"c4"' 8)
[defaults]
min_runtime = "0s"
idle_grace = "0s"
[group.borrower]
members = ["bin"]
[group.owner]
members = ["sys"]
guarantee = { cpus = 4 }
EOT
"$lab/condor.sh" up {cloud_lock}>&-
"$updraft" hook install --yes >/dev/null
serve {cloud_lock}>&-

common=$'transfer_executable = false\nshould_transfer_files = yes\ninitialdir = /tmp\nrequest_memory = 100\nrequest_disk = 1M'
owners_wait() {
    local mark=$LAB_DIR/started began
    install -m 666 /dev/null "$mark"
    began=$(milliseconds)
    submit_as sys <<<"$common"$'\nrequest_cpus = 4\nexecutable = /bin/sh\n'"arguments = \"-c 'date +%s%3N >$mark'\""$'\nqueue'
    until [[ -s $mark ]]; do kill -0 "$broker" && sleep 0.2; done
    echo $(($(<"$mark") - began))
    while "$updraft" worker list | grep -w owner >/dev/null; do sleep 0.5; done
}
# No job is held in its first 10 s.
settled() { condor_q -allusers -constraint 'JobStatus == 2 && time() - JobCurrentStartDate > 11' -af ProcId | wc -l; }

until "$updraft" site list 2>/dev/null | grep -w c4 >/dev/null; do sleep 0.5; done
echo "an empty cloud: the job runs after $(for _ in 1 2 3; do owners_wait; done | median) ms"
submit_as bin <<<"$common"$'\nexecutable = /bin/sleep\narguments = 3600\nqueue 8'
echo "a full cloud: the job runs after $(for _ in 1 2 3; do
    until (($(settled) == 8)); do sleep 1; done
    owners_wait
done | median) ms"
"$updraft" site list
