#!/usr/bin/env bash
# Races each contender on each workload, on real HTCondor and Nova: run.sh UPDRAFT [SUITE]
# It needs root. A run takes two to four minutes.
#
#   ROUNDS       default 3
#   WORKLOADS    names in workloads/ (default: all)
#   CONTENDERS   of: updraft, defaults (updraft with no setting), remote (updraft with no sight of the schedd's
#                files), oracle, and tardis:PROFILE (default: those, with the profiles tuned, eager and gentle)
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=benches/common.sh
source "$here/../common.sh"

[[ -x $cache/race/bin/pip ]] || python3 -m venv "$cache/race"
"$cache/race/bin/pip" install -q --disable-pip-version-check -r "$here/tardis/requirements.txt"
start_cloud
python=$LAB_CLOUD_DIR/openstack/venv/bin/python
export UPDRAFT=$updraft TARDIS_PYTHON=$cache/race/bin/python PYTHONDONTWRITEBYTECODE=1
printf 'MAX_EVENT_LOG = 0\nEVENT_LOG_MAX_ROTATIONS = 0\n' >"$work/pool.conf"

for _ in $(seq "${ROUNDS:-3}"); do
    for workload in ${WORKLOADS:-burst mixed trickle waves short}; do
        for contender in ${CONTENDERS:-updraft defaults remote oracle tardis:tuned tardis:eager tardis:gentle}; do
            case $contender in
            updraft) command=("$here/updraft") ;;
            defaults) command=(env IDLE_GRACE=auto "$here/updraft") ;;
            remote) command=(env _CONDOR_JOB_QUEUE_LOG=/dev/null/none "$here/updraft") ;;
            oracle) command=("$python" "$here/oracle.py") ;;
            tardis:*) command=("$here/tardis/contender.sh" "${contender#*:}") ;;
            *) die "there is no contender $contender" ;;
            esac
            "$lab/condor.sh" up "$work/pool.conf" {cloud_lock}>&-
            figures=$("$python" "$here/race.py" "$here/workloads/$workload.json" -- "${command[@]}" 2>"$work/log" {cloud_lock}>&-) ||
                die "$(tail -30 "$work/log")"
            echo "$workload $contender $figures" | tee -a "$work/figures"
            "$lab/condor.sh" down
            rm -rf "$LAB_DIR"
        done
    done
done
"$python" "$here/summary.py" <"$work/figures"
