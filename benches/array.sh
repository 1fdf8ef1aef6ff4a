#!/usr/bin/env bash
# How long an array takes that is split over three real clusters, against the ideal for their CPUs:
# array.sh UPDRAFT [SUITE]. It needs root. TASKS, SECONDS_EACH and RUNS change the work.
set -euo pipefail
# shellcheck source=benches/common.sh
source "$(dirname "$0")/common.sh"

tasks=${TASKS:-320} each=${SECONDS_EACH:-20} cpus=0
finish() {
    kill "${broker:-}" 2>/dev/null || true
    "$lab/clusters.sh" down
}
"$lab/clusters.sh" install
"$lab/condor.sh" up
"$lab/condor.sh" user updraft-bench
usermod --home "$LAB_DIR/home/updraft-bench" updraft-bench
printf '%s\n' "listen = '127.0.0.1:$((CONDOR_PORT + 1))'" '[group.juno]' >"$UPDRAFT_CONFIG"
ssh=$("$lab/clusters.sh" sshd)
for cluster in slurm:16 gridengine:12 htcondor:4; do
    keys=$("$lab/clusters.sh" up "${cluster%:*}" "${cluster#*:}")
    printf '%s\n' "[site.${cluster%:*}]" "$keys" "$ssh" "run_as.juno = 'updraft-bench'"
    cpus=$((cpus + ${cluster#*:}))
done >>"$UPDRAFT_CONFIG"
serve
until "$updraft" whoami &>/dev/null; do kill -0 "$broker" && sleep 0.2; done

waves=$(((tasks + cpus - 1) / cpus))
for ((run = 0; run < ${RUNS:-1}; run++)); do
    began=$(milliseconds)
    "$updraft" job submit --group juno --array "1-$tasks" --wait -- sleep "$each" | tail -n 3
    awk -v took=$(($(milliseconds) - began)) -v ideal=$((waves * each)) -v what="$tasks tasks of $each s on $cpus CPUs" \
        'BEGIN { printf "%s: %.1f s, %.2f times the ideal of %d s\n", what, took / 1000, took / 1000 / ideal, ideal }'
done
