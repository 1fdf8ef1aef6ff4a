#!/usr/bin/env bash
# Real clusters on loopback, and an sshd in front of them. It needs root, and keeps its state in LAB_DIR.
#
#   clusters.sh install
#   clusters.sh up KIND CPUS    start slurm, gridengine, htcondor or gram, or Slurm behind stand-ins for pbs or
#                               lsf, and print the keys of its site. A gatekeeper's jobs run as LAB_GRAM_USER.
#   clusters.sh sshd            start an sshd that lets any account in with one key, and print the keys for that
#   clusters.sh halt | resume   stop and start Slurm's controller
#   clusters.sh down
set -euo pipefail
umask 022
# shellcheck source=tests/lab/common.sh
source "$(dirname "$0")/common.sh"
ssh=${LAB_DIR:-}/ssh

# Their daemons would keep a pipe open.
quietly() { "$@" </dev/null >>"$LAB_DIR/clusters.log" 2>&1 || die "$* failed: $(tail "$LAB_DIR/clusters.log")"; }
other_pool() { LAB_DIR=$LAB_DIR/htcondor "$lab/condor.sh" "$@"; }

up() {
    local port name path=$CONDOR_PREFIX/bin:/usr/bin:/bin
    port=$(free_port 20)
    echo "kind = '$1'"
    case $1 in
    slurm | pbs | lsf)
        LAB_SLURM_PORT=$port LAB_SLURM_CPUS=$2 quietly "$lab/slurm.sh" up
        echo "environment.SLURM_CONF = '$LAB_DIR/slurm/slurm.conf'"
        if [[ $1 != slurm ]]; then
            install -D "$lab/standins.py" "$LAB_DIR/standins/all"
            for name in $("$LAB_DIR/standins/all"); do ln -sf all "$LAB_DIR/standins/$name"; done
            path=$LAB_DIR/standins:$path
        fi
        ;;
    gridengine)
        export LAB_SGE_PORT=$port
        LAB_SGE_CPUS=$2 quietly "$lab/gridengine.sh" up
        echo "$port" >"$LAB_DIR/gridengine.port"
        # Debian's wrappers in /usr/bin run a C preprocessor for each command.
        path=/usr/lib/gridengine:$path
        "$lab/gridengine.sh" env | cut -d' ' -f2- | tr ' ' '\n' | sed -E "s/(.*)=(.*)/environment.\1 = '\2'/"
        ;;
    htcondor)
        export CONDOR_PORT=$port
        printf '%s\n' 'FILESYSTEM_DOMAIN = lab' 'UPDATE_INTERVAL = 2' >"$LAB_DIR/htcondor.conf"
        quietly other_pool up "$LAB_DIR/htcondor.conf"
        quietly other_pool worker node1 "$2" 16000 "$LAB_DIR/htcondor.conf"
        echo "environment.CONDOR_CONFIG = '$LAB_DIR/htcondor/cm/condor_config'"
        ;;
    gram)
        export LAB_GRAM_PORT=$port
        quietly "$lab/gram.sh" up
        "$lab/gram.sh" env >"$LAB_DIR/gram.env"
        printf '%s\n' "contact = 'localhost:$port/jobmanager:/O=Lab/CN=localhost'" "limit.cpus = $2"
        ;;
    *) die "there is no cluster of the kind $1" ;;
    esac
    echo "environment.PATH = '$path'"
}

start_sshd() {
    local port name
    port=$(free_port 1)
    mkdir -p "$ssh" /run/sshd
    for name in host key; do ssh-keygen -q -t ed25519 -N '' -f "$ssh/$name"; done
    printf '%s\n' "ListenAddress 127.0.0.1:$port" "HostKey $ssh/host" "PidFile $ssh/pid" "AuthorizedKeysFile $ssh/key.pub" \
        'StrictModes no' 'UsePAM yes' 'AuthenticationMethods publickey' 'PermitRootLogin prohibit-password' >"$ssh/sshd_config"
    echo "[127.0.0.1]:$port $(<"$ssh/host.pub")" >"$ssh/known_hosts"
    # The post-quantum exchange takes a fifth of a second of a core.
    printf '%s\n' "Port $port" "IdentityFile $ssh/key" "UserKnownHostsFile $ssh/known_hosts" \
        'KexAlgorithms curve25519-sha256' >"$ssh/config"
    quietly /usr/sbin/sshd -f "$ssh/sshd_config" -E "$ssh/log"
    until [[ -s $ssh/pid ]]; do sleep 0.1; done
    printf '%s\n' "ssh = '127.0.0.1'" "ssh_config = '$ssh/config'"
}

down() {
    [[ ! -s $ssh/pid ]] || kill "$(<"$ssh/pid")"
    [[ ! -d $LAB_DIR/slurm ]] || "$lab/slurm.sh" down
    [[ ! -e $LAB_DIR/gridengine.port ]] || LAB_SGE_PORT=$(<"$LAB_DIR/gridengine.port") "$lab/gridengine.sh" down
    [[ ! -d $LAB_DIR/gram ]] || "$lab/gram.sh" down
    [[ ! -d $LAB_DIR/htcondor ]] || other_pool down
}

case ${1:-} in
install) "$lab/slurm.sh" install && "$lab/gridengine.sh" install && "$lab/gram.sh" install &&
    install_packages openssh-server openssh-client ;;
up) up "$2" "$3" ;;
sshd) start_sshd ;;
halt | resume) quietly "$lab/slurm.sh" "$1" ;;
down) down ;;
*) die "usage: $0 install|up KIND CPUS|sshd|halt|resume|down" ;;
esac
