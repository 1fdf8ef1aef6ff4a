# shellcheck shell=sh disable=SC2154 # the broker sets updraft_*, and defines the job's steps in job.sh
# Runs one task. Making a link is atomic, also on NFS: whoever makes N.claim decides whether task N starts, and
# whoever makes N.end says how it ended. The exit status is always 0, as schedulers give meanings to others.
cd "$updraft_batch" || exit 0
UPDRAFT_TASK_ID=$(sed -n "$((updraft_index + 1))p" tasks)
ln -s started "$UPDRAFT_TASK_ID.claim" 2>/dev/null || exit 0
updraft_job=${updraft_batch%/batches/*}
updraft_task=$updraft_job/tasks/$UPDRAFT_TASK_ID

finish() {
    ln -s "$1" "$updraft_batch/$UPDRAFT_TASK_ID.end"
    exit 0
}

prepare() {
    rm -rf "$updraft_task" && mkdir -p "$updraft_task/work" "$updraft_task/out" && cd "$updraft_task/work" &&
        cp -Rs "$updraft_job/inputs/." . && stage_in 2>../stderr
}

# It counts its own sleeps, so that the time for which a task is suspended does not count.
enforce_limit() {
    left=$updraft_limit
    while [ "$left" -gt 0 ]; do
        step=$((left > 10 ? 10 : left))
        sleep $step
        left=$((left - step))
        kill -0 $$ || return
    done
    : >../late
    kill -TERM "$(cat ../pid)" && sleep 10 && kill -KILL "$(cat ../pid)"
}

keep() { # a name, or else a pattern
    if [ -e "./$1" ]; then
        set -- "./$1"
    else
        IFS=
        # shellcheck disable=SC2086 # it is to be expanded
        set -- ./$1
        unset IFS
    fi
    cp -RL --parents "$@" ../out
}

to_gfarm() { # directory
    (cd ../out && find . -type d -exec sh -ec 'for it; do gfmkdir -p "$0/$it"; done' "$1" {} + &&
        find . -type f -exec sh -ec 'for it; do gfreg "$it" "$0/$it"; done' "$1" {} +)
}

# shellcheck source=/dev/null
. ./job.sh
prepare || finish inputs
enforce_limit >/dev/null 2>&1 &
updraft_timer=$!
(sh -c 'echo $PPID' >../pid && export UPDRAFT_TASK_ID && start) </dev/null >../stdout 2>>../stderr
updraft_code=$?
kill "$updraft_timer" 2>/dev/null
stage_out 2>>../stderr || [ $updraft_code != 0 ] || updraft_code=outputs
[ ! -e ../late ] || updraft_code=late
[ $updraft_code != 0 ] || { cd .. && rm -rf work; }
finish $updraft_code
