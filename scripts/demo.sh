#!/usr/bin/env bash
# Two groups' jobs bring up workers in a private pool, run, and the workers go: demo.sh UPDRAFT [openstack]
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
    # Local workers outlive the broker, as VMs do.
    local file pid
    for file in "$LAB_DIR"/workers/*/*/pid; do
        { [[ -f $file ]] && pid=$(<"$file") && kill -QUIT "$pid" 2>/dev/null; } || continue
        while grep -qs "$LAB_DIR" "/proc/$pid/environ"; do sleep 0.2; done
    done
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
limit = { cpus = 12 }
$site

[defaults]
idle_grace = "5s"

[group.juno]
members = ["$user"]

[group.lhaaso]
members = ["$user"]
limit = { cpus = 4 }
EOF

say "Starting a private HTCondor pool with updraft's hook, and the broker"
"$updraft" hook render --out "$LAB_DIR/hook" >/dev/null
printf 'include : %s\n' "$LAB_DIR"/hook/{schedd,collector}.conf >"$LAB_DIR/hook.conf"
"$lab/condor.sh" up "$LAB_DIR/hook.conf"
eval "$("$lab/condor.sh" env)"
"$updraft" serve 2>"$LAB_DIR/updraft.log" &
broker=$!

install -d -o "$user" "$LAB_DIR/jobs"
submit() { # group count cpus
    (cd "$LAB_DIR/jobs" && "${as_user[@]}" condor_submit -terse - >/dev/null) <<EOF
executable = /bin/sleep
arguments = 10
transfer_executable = false
accounting_group = $1
request_cpus = $3
request_memory = 1GB
request_disk = 1MB
queue $2
EOF
}
say "juno submits six 1-core jobs, and lhaaso two 4-core jobs, with a limit of 4 CPUs"
submit juno 6 1
submit lhaaso 2 4

seen=
while :; do
    kill -0 $broker 2>/dev/null || die "the broker stopped: $(<"$LAB_DIR/updraft.log")"
    ((SECONDS < 1200)) || die "the demo did not finish: $(<"$LAB_DIR/updraft.log")"
    done=$(condor_history -constraint 'JobStatus == 4' -af ProcId 2>/dev/null | wc -l)
    status=$("$updraft" status 2>/dev/null | sed 1d) || true
    # Ages change every second, and are no news.
    news=$done$(sed -E 's/ [0-9]+[ms]\b//g' <<<"$status" | tr -s ' ')
    if [[ $news != "$seen" && $status == *@(WAITING|STATE)* ]]; then
        say "$done of 8 jobs done"
        # Only the tables of waiting jobs and of workers.
        awk -v RS= '/WAITING|STATE/' <<<"$status"
    fi
    seen=$news
    ((done < 8)) || [[ $status == *STATE* ]] || break
    sleep 1
done

say "Every job has run on its own group's workers, and the workers have gone"
condor_history -af:jh UpdraftGroup RequestCpus NumJobStarts LastRemoteHost | { read -r header && echo "$header" && sort; }
