#!/usr/bin/env bash
# Short jobs under constant eviction, on a real pool with a local site: churn.sh UPDRAFT [SUITE]
# It fails if a job is lost. It needs root, for two users.
#
#   JOBS      how many jobs the low priority submits (default 600)
#   LONGEST   every other job takes 1 to 6 s, and the rest from 1 s to this (default 60)
#   HOLDS     the evictions stop after this many (default 600)
set -euo pipefail
# shellcheck source=benches/common.sh
source "$(dirname "$0")/common.sh"

jobs=${JOBS:-600}
cat >"$UPDRAFT_CONFIG" <<EOT
listen = "127.0.0.1:$((CONDOR_PORT + 1))"
[sharing]
eviction_budget = 100000
[site.here]
kind = "local"
flavors = [{ name = "f", cpus = 12, memory = "8GiB" }]
limit = { cpus = 48 }
[defaults]
min_runtime = "0s"
max_evictions = 1000
idle_grace = "0s"
[group.low]
members = ["bin"]
[group.high]
members = ["sys"]
priority = 1
EOT
"$lab/condor.sh" up
"$updraft" hook install --yes >/dev/null
serve

common='transfer_executable = false
should_transfer_files = yes
request_memory = 100
request_disk = 1M'
install -m 666 /dev/null "$LAB_DIR/ends"
awk -v jobs="$jobs" -v longest="${LONGEST:-60}" 'BEGIN { srand(1); for (n = 0; n < jobs; n++) print 1 + rand() * (n % 2 ? longest - 1 : 5) }' >"$LAB_DIR/seconds"
submit_as bin <<EOT
$common
initialdir = /tmp
executable = /bin/sh
arguments = "-c 'sleep \$(seconds); echo \$(Process) >>$LAB_DIR/ends'"
queue seconds from $LAB_DIR/seconds
EOT
count() { condor_q -allusers -constraint "$1" -af ProcId | wc -l; }
while (($(count 'Owner == "bin"'))); do
    kill -0 $broker
    if (($(count 'Owner == "sys"') == 0 && $(count 'Owner == "bin" && JobStatus == 2') > 36)) &&
        (($(grep -c ' evicting ' "$LAB_DIR/updraft.log") < ${HOLDS:-600})); then
        submit_as sys <<<"$common"$'\nexecutable = /bin/true\nrequest_cpus = 12\nqueue 4'
    fi
    sleep 1
done

read -r completed holds < <(condor_history -constraint 'Owner == "bin" && JobStatus == 4' -af 'NumHolds ?: 0' |
    awk '{ holds += $1 } END { print NR, holds }')
again=$(($(wc -l <"$LAB_DIR/ends") - $(sort -u "$LAB_DIR/ends" | wc -l)))
condor_version | head -1
echo "$completed of $jobs jobs completed, $(grep -c 'jobs are evicted' "$LAB_DIR/updraft.log") workers evicted, $holds holds"
awk -v again=$again -v holds="$holds" 'BEGIN { printf "%d ran to their end again: %.2f%% of holds\n", again, 100 * again / (holds ? holds : 1) }'
((completed == jobs))
