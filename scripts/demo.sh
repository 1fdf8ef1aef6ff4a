#!/usr/bin/env bash
# In a private pool one group fills the cloud, and another takes its guarantee back: demo.sh UPDRAFT [openstack]
# With STAY=1 it then goes on submitting jobs until Ctrl-C, for people to play with.
set -euo pipefail
umask 022
# shellcheck source=tests/lab/common.sh
source "$(dirname "$0")/../tests/lab/common.sh"

updraft=$(realpath "$1")
kind=${2:-local}
[[ $kind == local || $kind == openstack ]] || die "CLOUD is local or openstack, not $kind"
say() { printf '\n== %s\n' "$*"; }

# Nothing may lead the tools to a pool or a cloud that the user already has.
unset CONDOR_CONFIG "${!_CONDOR_@}" "${!_condor_@}" "${!OS_@}"
if master=$(PATH=$PATH:/usr/sbin command -v condor_master); then
    CONDOR_PREFIX=$(dirname "$(dirname "$(realpath "$master")")")
    export CONDOR_PREFIX
else
    say "HTCondor is not on PATH, so Debian's is unpacked into $cache"
    { command -v apt-get >/dev/null && unpack_condor trixie; } ||
        die "The demo needs HTCondor 23.9 or later. Install it (https://htcondor.org/downloads/htcondor), and run this again."
fi

LAB_DIR=$(mktemp -d /tmp/updraft-demo.XXXXXX)
CONDOR_PORT=$(free_port 2)
export LAB_DIR CONDOR_PORT UPDRAFT_CONFIG=$LAB_DIR/updraft.toml
chmod 755 "$LAB_DIR"

clean_up() {
    trap '' INT TERM
    say "Cleaning up"
    if [[ ${broker:-} ]]; then kill "$broker" 2>/dev/null && wait "$broker" || true; fi
    stop_local_workers
    stop_cloud
    "$lab/condor.sh" down
    rm -rf "$LAB_DIR"
}
trap clean_up EXIT
trap 'exit 130' INT TERM

if [[ $kind == openstack ]]; then
    say "Starting a real OpenStack on loopback (minutes the first time, then half a minute)"
    start_cloud
    site="kind = \"openstack\"
image = \"tiny\"
network = \"private\"
flavors = [\"c2\", \"c4\"]
close_metadata = false
condor_config = '''$(<"$lab/guest.conf")'''"
else
    site='kind = "local"
flavors = [{ name = "small", cpus = 2, memory = "4GiB" }, { name = "large", cpus = 4, memory = "8GiB" }]'
fi

# HTCondor takes no job from root.
if ((EUID == 0)); then user=bin as_user=(runuser -u bin --); else user=$(id -un) as_user=(); fi
cat >"$UPDRAFT_CONFIG" <<EOF
listen = "127.0.0.1:$((CONDOR_PORT + 1))"

[site.demo]
limit = { cpus = 8 }
$site

[defaults]
idle_grace = "5s"
min_runtime = "5s"

[group.juno]
members = ["$user"]
guarantee = { cpus = 2 }
limit = { cpus = 8 }

[group.lhaaso]
members = ["$user"]
guarantee = { cpus = 4 }
limit = { cpus = 6 }
EOF

say "Starting a private HTCondor pool with updraft's hook, and the broker"
"$updraft" hook render --out "$LAB_DIR/hook" >/dev/null
printf 'include : %s\n' "$LAB_DIR"/hook/{schedd,collector}.conf >"$LAB_DIR/hook.conf"
"$lab/condor.sh" up "$LAB_DIR/hook.conf"
eval "$("$lab/condor.sh" env)"
"$updraft" serve 2>"$LAB_DIR/updraft.log" &
broker=$!
until link=$("$updraft" web 2>/dev/null); do
    kill -0 $broker 2>/dev/null || die "the broker stopped: $(<"$LAB_DIR/updraft.log")"
    sleep 0.2
done
say "Watch it in a browser: $link"

install -d -o "$user" "$LAB_DIR/jobs"
submit() { # group count cpus seconds
    (cd "$LAB_DIR/jobs" && "${as_user[@]}" condor_submit -terse - >/dev/null) <<EOF
executable = /bin/sleep
arguments = $4
transfer_executable = false
accounting_group = $1
request_cpus = $3
request_memory = 1GB
request_disk = 1MB
queue $2
EOF
}
seen=
show_until() { # a condition on $status, $running and $done
    while :; do
        kill -0 $broker 2>/dev/null || die "the broker stopped: $(<"$LAB_DIR/updraft.log")"
        ((SECONDS < 1200)) || die "the demo did not finish: $(<"$LAB_DIR/updraft.log")"
        done=$(condor_history -constraint 'JobStatus == 4' -af ProcId 2>/dev/null | wc -l)
        running=$(condor_q -allusers -constraint 'JobStatus == 2' -af ProcId | wc -l)
        status=$("$updraft" status 2>/dev/null | sed 1d) || true
        # Ages change every second, and are no news.
        news=$running$done$(sed -E 's/ [0-9]+[ms]\b//g' <<<"$status" | tr -s ' ')
        if [[ $news != "$seen" && $status == *STATE* ]]; then
            say "$running jobs running, $done of 10 done"
            awk -v RS= -v ORS='\n\n' '!/^SITE/' <<<"$status"
        fi
        seen=$news
        if "$@"; then return; fi
        sleep 1
    done
}
is_full() { ((running + done >= 8)); }
is_over() { ((done == 10)) && [[ $status != *STATE* ]]; }

say "JUNO submits eight jobs. LHAASO has none, so JUNO borrows its guarantee and fills the cloud"
submit juno 8 1 30
show_until is_full
say "LHAASO arrives with two jobs. Four of JUNO's are held, released, and run again later"
submit lhaaso 2 2 10
show_until is_over

say "Every job has finished under its own id, and the workers have gone"
condor_history -af:jh UpdraftGroup NumHolds NumJobStarts LastRemoteHost | { read -r header && echo "$header" && sort; }

[[ ${STAY:-} ]] || { say "With \`make demo STAY=1\` it stays up for you to play with"; exit; }
say "It stays up until Ctrl-C. The page: $link"
echo "The commands: eval \"\$(LAB_DIR=$LAB_DIR CONDOR_PREFIX=$CONDOR_PREFIX $lab/condor.sh env)\"; $updraft -c $UPDRAFT_CONFIG status"
queued() { condor_q -allusers -constraint "UpdraftGroup == \"$1\"" -af ProcId | wc -l; }
while kill -0 $broker; do
    (($(queued juno) > 2)) || submit juno $((4 + RANDOM % 9)) 1 $((45 + RANDOM % 60))
    (($(queued lhaaso) > 0 || RANDOM % 4)) || submit lhaaso $((1 + RANDOM % 4)) 2 $((20 + RANDOM % 30))
    sleep 10
done
