# shellcheck shell=bash
# Sourced by the scripts that use the lab: where its installs are kept, and how to get them.
#
#   UPDRAFT_CACHE   installs, kept between runs; every user must be able to read it

lab=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=${UPDRAFT_CACHE:-/var/tmp/updraft-cache-$EUID}

die() { echo "$*" >&2; exit 1; }

# Handed out in turn, as a port that nothing listens on may be one that a service is about to take.
free_port() ( # how many in a row; below the range that the kernel hands out
    open_cache
    exec 9>>"$cache/next-port"
    flock 9
    next=$(<"$cache/next-port")
    while first=$((${next:-20000} + $1 > 25000 ? 20000 : ${next:-20000})); do
        next=$((first + $1))
        for ((port = first; port < next; port++)); do
            if (: <>"/dev/tcp/127.0.0.1/$port") 2>/dev/null; then continue 2; fi
        done
        echo $next >"$cache/next-port"
        echo $first
        return
    done
)

open_cache() {
    (umask 022 && mkdir -p "$cache")
    [[ -O $cache && ! -L $cache ]] || die "$cache belongs to another user: set UPDRAFT_CACHE"
}

unpack_condor() { # Debian suite; exports CONDOR_PREFIX
    open_cache
    export CONDOR_PREFIX=$cache/htcondor-$1
    CONDOR_SUITE=$1 flock "$cache/htcondor.lock" "$lab/condor.sh" install >&2
}

# The cloud's install and its state share a directory, so one run has it at a time.
start_cloud() { # exports OS_CLIENT_CONFIG_FILE, OS_CLOUD and LAB_CLOUD_DIR
    ((EUID == 0)) || die "the lab's OpenStack needs root, as its guests run in namespaces"
    open_cache
    exec {cloud_lock}>"$cache/cloud.lock"
    flock -n $cloud_lock || { echo "waiting for another run to finish with the lab's cloud" >&2 && flock $cloud_lock; }
    OPENSTACK_PORT=$(free_port 5)
    export OPENSTACK_PORT LAB_CLOUD_DIR=$cache/cloud LAB_GUEST_PATH=$CONDOR_PREFIX/bin:$CONDOR_PREFIX/sbin
    cloud install >&2
    cloud up >&2
    eval "$(cloud env)"
}

cloud() { LAB_DIR=$LAB_CLOUD_DIR "$lab/openstack.sh" "$@" {cloud_lock}>&-; }

stop_cloud() { [[ -z ${cloud_lock:-} || -z ${LAB_CLOUD_DIR:-} ]] || cloud down; }

# Local workers outlive their broker, as VMs do. Its database is in LAB_DIR.
stop_local_workers() {
    local file pid
    for file in "$LAB_DIR"/workers/*/*/pid; do
        { [[ -f $file ]] && pid=$(<"$file") && kill -QUIT "$pid" 2>/dev/null; } || continue
        while grep -qs "$LAB_DIR" "/proc/$pid/environ"; do sleep 0.2; done
    done
}

install_tools() { # the linters and schemathesis, into $tools
    open_cache
    tools=$cache/tools
    [[ -x $tools/bin/pip ]] || python3 -m venv "$tools"
    "$tools/bin/pip" install -q --disable-pip-version-check -r "$lab/tools.txt"
}

debian_mirror() {
    # shellcheck disable=SC2016 # $(REPO_URI) is apt's syntax
    echo "${DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | awk '/\/debian\/$/ && !seen++')}"
}

install_packages() { # those of them that are missing
    local name missing=() get=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=900)
    for name; do
        [[ $(dpkg-query -Wf '${Status}' "$name" 2>/dev/null) == *' installed' ]] || missing+=("$name")
    done
    ((${#missing[@]} == 0)) || { "${get[@]}" update && "${get[@]}" install -y --no-install-recommends "${missing[@]}"; } >&2
}

unpack_prometheus() { # installing its package would start a server; adds it to PATH
    open_cache
    if [[ ! -x $cache/prometheus/usr/bin/promtool ]]; then
        apt-get -qq update
        (cd "$cache" && apt-get -qq download prometheus && dpkg-deb -x prometheus_*.deb prometheus && rm prometheus_*.deb)
    fi >&2
    PATH=$cache/prometheus/usr/bin:$PATH
}
