#!/usr/bin/env bash
# What 100,000 idle jobs cost their schedd, and how soon another group's job still starts a boot: queue.sh UPDRAFT [SUITE]
# It needs root, for two users. QUEUE_SECONDS must span several readings of the queue, which are minutes apart.
set -euo pipefail
# shellcheck source=benches/common.sh
source "$(dirname "$0")/common.sh"

cat >"$UPDRAFT_CONFIG" <<EOT
listen = "127.0.0.1:$((CONDOR_PORT + 1))"
[site.here]
kind = "local"
flavors = [{ name = "f", cpus = 8, memory = "16GiB" }]
limit = { cpus = 64 }
[group.backlog]
members = ["bin"]
limit = { workers = 0 }
[group.other]
members = ["sys"]
idle_grace = "0s"
EOT
# HTCondor's own timers, so that the schedd does little but answer the broker.
printf '%s\n' 'NEGOTIATOR_INTERVAL = 60' 'SCHEDD_INTERVAL = 300' 'SCHEDD_MIN_INTERVAL = 5' 'PERIODIC_EXPR_INTERVAL = 60' \
    'EVENT_LOG =' 'MAX_JOBS_PER_SUBMISSION = 100000' >"$work/pool.conf"
"$lab/condor.sh" up "$work/pool.conf"
"$updraft" hook install --yes >/dev/null
submit() { # user, lines
    printf 'executable = /bin/true\ntransfer_executable = false\nshould_transfer_files = yes\ninitialdir = /tmp\nrequest_disk = 1M\n%s\n' "$2" |
        submit_as "$1"
}
for cpus in 1 2 4 8; do
    submit bin "request_cpus = $cpus"$'\n'"request_memory = \$(size)"$'\n'"queue 500 size in ($(seq -s, 128 128 6400))"
done
schedd=$(pgrep -P "$(<"$LAB_DIR/cm/pid")" -x condor_schedd)
busy() { # seconds; prints the CPU of the schedd and of the workers that it forks, in thousandths
    local ticks=() field
    for field in 0 1; do
        ticks[field]=$(awk '{ print $14 + $15 + $16 + $17 }' "/proc/$schedd/stat")
        ((field)) || sleep "$1"
    done
    echo $(((ticks[1] - ticks[0]) * 1000 / $(getconf CLK_TCK) / $1))
}
boots() { grep -c ' creating ' "$LAB_DIR/updraft.log" || true; }

condor_version | head -1
echo "no broker: the schedd is busy for $(busy 60) thousandths of the time"
for place in beside remote; do
    [[ $place == beside ]] || export _CONDOR_JOB_QUEUE_LOG=/dev/null/none
    serve
    until "$updraft" status 2>/dev/null | grep -w 100000 >/dev/null; do sleep 1; done
    echo "$place: the schedd is busy for $(busy "${QUEUE_SECONDS:-300}") thousandths of the time, its own work included"
    submit sys $'request_memory = 100\nqueue'
    began=$(milliseconds)
    until (($(boots))); do sleep 0.05; done
    echo "$place: another group's job starts a boot after $(($(milliseconds) - began)) ms"
    condor_rm sys >/dev/null || true
    kill $broker && wait $broker
    stop_local_workers
    rm -rf "$LAB_DIR"/{workers,updraft.db*}
done
