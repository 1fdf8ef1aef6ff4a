#!/usr/bin/env bash
# A real Globus GRAM5 gatekeeper (fork job manager) on loopback, with a throwaway CA (Debian 12, as root).
#   gram.sh install | up | down | env         use: eval "$(gram.sh env)"
# Jobs run as the local user LAB_GRAM_USER. It listens at LAB_GRAM_PORT.
set -euo pipefail

port=${LAB_GRAM_PORT:-17660}
dir=${LAB_DIR:-${TMPDIR:-/tmp}/updraft-lab}/gram
user=${LAB_GRAM_USER:-}
settings=(
    GLOBUS_USAGE_OPTOUT=1 GLOBUS_HOSTNAME=localhost
    "X509_CERT_DIR=$dir/certificates" "X509_USER_PROXY=$dir/proxy.pem"
    "X509_USER_CERT=$dir/user.pem" "X509_USER_KEY=$dir/user.key"
    "GRAM_CONTACT=localhost:$port/jobmanager:/O=Lab/CN=localhost"
)
export "${settings[@]}"

install_packages() {
    [[ -e /etc/grid-services/available/jobmanager-fork-poll ]] && return
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=900 install -y \
        --no-install-recommends globus-gram-job-manager globus-gram-job-manager-fork-setup-poll openssl
}

# issue FILE COMMON_NAME
issue() {
    openssl req -x509 -CA ca.pem -CAkey ca.key -newkey rsa:2048 -noenc -days 30 \
        -subj "/O=Lab/CN=$2" -addext basicConstraints=critical,CA:false \
        -addext keyUsage=critical,digitalSignature,keyEncipherment -keyout "$1.key" -out "$1.pem"
}

create_credentials() {
    local hash
    openssl req -x509 -newkey rsa:2048 -noenc -days 30 -subj /O=Lab/CN=CA -keyout ca.key -out ca.pem
    hash=$(openssl x509 -hash -noout -in ca.pem)
    cp ca.pem "certificates/$hash.0"
    printf '%s\n' "access_id_CA X509 '/O=Lab/CN=CA'" "pos_rights globus CA:sign" \
        "cond_subjects globus '\"/O=Lab/*\"'" >"certificates/$hash.signing_policy"
    issue host localhost
    issue user Alice
    echo "\"/O=Lab/CN=Alice\" $user" >grid-mapfile
    grid-proxy-init -q
}

# Prints the pids of the gatekeeper and of the job managers that it has started.
pids() {
    local pid
    for pid in $(cat "$dir/gatekeeper.pid" "$dir/state/pids" 2>/dev/null || true); do
        if grep -qsa "$dir" "/proc/$pid/cmdline"; then echo "$pid"; fi
    done
}

up() {
    [[ -n $(pids) ]] && return
    rm -rf "$dir"
    mkdir -p "$dir"/{certificates,services}
    install -d -o "$user" "$dir/state"
    cc -shared -fPIC -o "$dir/loopback.so" "$(dirname "$0")/loopback.c"
    cd "$dir"
    create_credentials >setup.log 2>&1
    cat >job-manager <<SH
#!/bin/sh
echo \$\$ >>$dir/state/pids
export GLOBUS_USAGE_OPTOUT=1 GLOBUS_HOSTNAME=localhost LD_PRELOAD=$dir/loopback.so
exec /usr/sbin/globus-job-manager -type fork -state-file-dir $dir/state -globus-job-dir $dir/state \\
    -log-pattern $dir/state/log -x509-cert-dir $dir/certificates
SH
    chmod +x job-manager
    echo "stderr_log,local_cred - $dir/job-manager job-manager" >services/jobmanager
    env -u X509_USER_PROXY LD_PRELOAD="$dir/loopback.so" globus-gatekeeper -port "$port" \
        -pidfile "$dir/gatekeeper.pid" -logfile "$dir/gatekeeper.log" -grid_services "$dir/services" \
        -gridmap "$dir/grid-mapfile" -x509_cert_dir "$dir/certificates" \
        -x509_user_cert "$dir/host.pem" -x509_user_key "$dir/host.key" </dev/null >>setup.log 2>&1
    globusrun -a -r "$GRAM_CONTACT" >>setup.log
}

case ${1:-} in
install) install_packages ;;
up) up ;;
down) pids | xargs -r kill ;;
env) printf 'export %q\n' "${settings[@]}" ;;
*) echo "usage: $0 install|up|down|env" >&2; exit 2 ;;
esac
