#!/usr/bin/env bash
# A bad day on real HTCondor, Nova and PostgreSQL: soak.sh UPDRAFT [SUITE]
# Two brokers share the database. Demand changes all the time, the leader is killed again and again, and the
# collector, the schedd and PostgreSQL are each killed twice. It fails unless every job then completes, none stays
# held and no server is left. It needs root.
#
#   SOAK_SECONDS   how long the bad day is (default 600)
set -euo pipefail
# shellcheck source=benches/common.sh
source "$(dirname "$0")/common.sh"

length=${SOAK_SECONDS:-600}
POSTGRES_PORT=$(free_port 3)
export POSTGRES_PORT
declare -A pids
finish() {
    kill -KILL "${pids[@]}" 2>/dev/null || true
    "$lab/postgres.sh" crash
}
start_cloud
"$lab/postgres.sh" install
"$lab/postgres.sh" up {cloud_lock}>&-

port() { echo $((POSTGRES_PORT + $1)); }
for index in 1 2; do
    cat >"$LAB_DIR/$index.toml" <<EOT
name = "soak"
listen = "127.0.0.1:$(port $index)"
socket = "$index.sock"
database = "$("$lab/postgres.sh" url)"
$(lab_site '"c2", "c4"' 16)
[defaults]
min_runtime = "0s"
idle_grace = "2s"
[group.low]
members = ["bin"]
[group.high]
members = ["sys"]
priority = 1
EOT
done
UPDRAFT_CONFIG=$LAB_DIR/1.toml
printf 'MASTER_BACKOFF_CONSTANT = 2\n' >"$work/pool.conf"
"$lab/condor.sh" up "$work/pool.conf" {cloud_lock}>&-
"$updraft" hook install --yes >/dev/null

# As a service manager would.
keep_brokers_up() {
    for index in 1 2; do
        kill -0 "${pids[$index]:-}" 2>/dev/null && continue
        "$updraft" serve -c "$LAB_DIR/$index.toml" 2>>"$LAB_DIR/updraft.log" {cloud_lock}>&- &
        pids[$index]=$!
        disown
    done
}
leader() {
    for index in 1 2; do
        if curl -sf --noproxy '*' -m 2 -o /dev/null "http://127.0.0.1:$(port $index)/leader"; then echo $index && return; fi
    done
}
submit() { # user, jobs, CPUs, longest seconds
    printf 'executable = /bin/sleep\ntransfer_executable = false\nshould_transfer_files = yes\ninitialdir = /tmp\n%s\n' \
        "arguments = \$RANDOM_INTEGER(5, $4)"$'\n'"request_cpus = $3"$'\nrequest_memory = 100\nrequest_disk = 1M\n'"queue $2" |
        (cd / && runuser -u "$1" -- condor_submit -terse - 2>/dev/null) |
        awk -F '[. ]' '{ for (job = $2; job <= $NF; job++) print $1 "." job }' >>"$work/submitted"
}
restart() {
    if [[ $1 == postgres ]]; then
        "$lab/postgres.sh" crash && "$lab/postgres.sh" up {cloud_lock}>&-
    else
        kill -KILL "$(pgrep -P "$(<"$LAB_DIR/cm/pid")" -f "condor_$1")"
    fi
}

RANDOM=1 SECONDS=0 kills=0 next_submit=0 next_kill=10 killed_at=''
services=(collector schedd postgres collector schedd postgres) restarts=0
while ((SECONDS < length)); do
    keep_brokers_up
    if ((SECONDS >= next_submit)); then
        if ((RANDOM % 3)); then submit bin $((2 + RANDOM % 10)) 1 90; else submit sys $((1 + RANDOM % 3)) 4 30; fi || true
        next_submit=$((SECONDS + 5 + RANDOM % 35))
    fi
    index=$(leader)
    if [[ $index && $killed_at ]]; then
        echo $(($(milliseconds) - killed_at)) >>"$work/takeovers"
        killed_at='' next_kill=$((SECONDS + 2 + RANDOM % 16))
    elif [[ $index ]] && ((restarts < 6 && SECONDS > (restarts + 1) * length / 7)); then
        restart "${services[restarts++]}"
    elif [[ $index ]] && ((SECONDS >= next_kill)); then
        kill -KILL "${pids[$index]}"
        killed_at=$(milliseconds) kills=$((kills + 1))
    fi
    sleep 0.2
done

servers() { "$LAB_CLOUD_DIR"/openstack/venv/bin/python -c 'import openstack; print(len(list(openstack.connect().compute.servers(details=False))))'; }
is_at_rest() { [[ -z $(condor_q -allusers -af ProcId || echo down) && $(servers) == 0 ]]; }
until is_at_rest || ((SECONDS > length + 1200)); do
    keep_brokers_up
    sleep 5
done
# By their ids, since a schedd that is killed may record a job twice, or take one without saying so.
condor_history -constraint 'JobStatus == 4 && ExitCode == 0' -format %d. ClusterId -format '%d\n' ProcId >"$work/completed"
submitted=$(wc -l <"$work/submitted") completed=$(grep -cxFf "$work/completed" "$work/submitted" || true)
echo "the history has $(wc -l <"$work/completed") records of $(sort -u "$work/completed" | wc -l) jobs"
held=$(condor_q -allusers -constraint 'JobStatus == 5' -af ProcId | wc -l)
count() { grep -c "$1" "$LAB_DIR/updraft.log" || true; }
condor_version | head -1
echo "the leader was killed $kills times; a takeover took $(median <"$work/takeovers") ms, and at most $(sort -n "$work/takeovers" | tail -1) ms"
echo "$restarts services restarted, $(count ' creating ') workers booted, $(count ' evicting ') jobs evicted"
echo "$completed of $submitted jobs completed, $held held, $(servers) servers left, at rest $((SECONDS - length)) s after the last fault"
((submitted > 0 && completed == submitted && held == 0 && $(servers) == 0 && kills >= length / 20)) || { tail -100 "$LAB_DIR/updraft.log" && exit 1; }
