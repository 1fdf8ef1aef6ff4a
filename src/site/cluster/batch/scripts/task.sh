# shellcheck shell=sh disable=SC2154,SC2329 # the broker sets updraft_*, and writes job.sh, whose steps call these
# Runs one task. Making a link is atomic, also on NFS: whoever makes N.claim decides whether task N starts, and
# whoever makes N.end says how it ended. The exit status is always 0, as schedulers give meanings to others.
cd "$updraft_batch" || exit 0
UPDRAFT_TASK_ID=$(sed -n "$((updraft_index + 1))p" tasks)
[ -n "$UPDRAFT_TASK_ID" ] || exit 0
ln -s started "$UPDRAFT_TASK_ID.claim" 2>/dev/null || exit 0
updraft_job=${updraft_batch%/batches/*}
updraft_task=$updraft_job/tasks/$UPDRAFT_TASK_ID

finish() {
    ln -s "$1" "$updraft_batch/$UPDRAFT_TASK_ID.end"
    dismiss "$updraft_beat"
    exit 0
}

remove() { [ ! -e "$1" ] || { chmod -R u+w "$1"; rm -rf "$1"; }; }

prepare() {
    remove "$updraft_task" && mkdir -p "$updraft_task/work" "$updraft_task/out" && cd "$updraft_task/work" &&
        cp -Rs "$updraft_job/inputs/." . && stage_in 2>../stderr
}

family() {
    echo "$1"
    for child in $(pgrep -P "$1"); do family "$child"; done
}

# shellcheck disable=SC2046 # they are numbers
stop() { kill -KILL $(family "$1") 2>/dev/null; }

# Ends one of this script's own loops, and its sleep. pgrep reads every process, and would cost more than a short task.
dismiss() {
    children=
    read -r children <"/proc/$1/task/$1/children"
    # shellcheck disable=SC2086 # they are numbers
    kill -KILL "$1" $children
} 2>/dev/null

# Shows that the task lives, whatever a scheduler's list says.
beat() {
    while kill -0 $$; do
        touch "$updraft_batch/$UPDRAFT_TASK_ID.beat"
        sleep 10
        # The broker has given it up.
        [ ! -L "$updraft_batch/$UPDRAFT_TASK_ID.end" ] || stop "$(cat "$updraft_task/pid")"
    done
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
    # shellcheck disable=SC2046 # they are numbers
    set -- $(family "$(cat ../pid)")
    kill -TERM "$@"
    for _ in 1 2 3 4 5 6 7 8 9 10; do
        ps -p "$*" || return
        sleep 1
    done
    kill -KILL "$@"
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
    (cd ../out && find . -type d -exec sh -ec 'for it; do gfmkdir -p "$0${it#.}"; done' "$1" {} + &&
        find . -type f -exec sh -ec 'for it; do gfreg "$it" "$0${it#.}"; done' "$1" {} +)
}

# shellcheck source=/dev/null
. ./job.sh
# A job may signal its own process group.
trap : TERM
beat >/dev/null 2>&1 &
updraft_beat=$!
prepare || finish inputs
enforce_limit >/dev/null 2>&1 &
updraft_timer=$!
(sh -c 'echo $PPID' >../pid && export UPDRAFT_TASK_ID && start) </dev/null >../stdout 2>>../stderr
updraft_code=$?
if [ -e ../late ]; then wait "$updraft_timer"; else dismiss "$updraft_timer"; fi
stage_out 2>>../stderr || [ $updraft_code != 0 ] || updraft_code=outputs
[ ! -e ../late ] || updraft_code=late
[ $updraft_code != 0 ] || { cd .. && remove work; }
finish $updraft_code
