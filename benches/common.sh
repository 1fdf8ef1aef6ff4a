# shellcheck shell=bash
# What the benchmarks share. Each takes UPDRAFT [SUITE], and gets a directory, $work, with a pool's
# environment. On exit `finish` is called, and the pool, its workers and any cloud are stopped.
umask 022
# shellcheck source=tests/lab/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../tests/lab/common.sh"

updraft=$(realpath "$1")
unpack_condor "${2:-sid}"
work=$(mktemp -d /tmp/updraft-bench.XXXXXX)
chmod 755 "$work"
CONDOR_PORT=$(free_port 2)
export CONDOR_PORT LAB_DIR=$work/pool UPDRAFT_CONFIG=$work/pool/updraft.toml
mkdir "$LAB_DIR"
finish() { kill "${broker:-}" 2>/dev/null || true; }
trap 'finish; stop_local_workers; "$lab/condor.sh" down; stop_cloud; rm -rf "$work"' EXIT
eval "$("$lab/condor.sh" env)"

serve() {
    "$updraft" serve 2>"$LAB_DIR/updraft.log" &
    broker=$!
}

lab_site() { # flavors, as in TOML; CPUs
    cat <<EOT
[site.lab]
kind = "openstack"
image = "tiny"
network = "private"
flavors = [$1]
limit = { cpus = $2 }
join_timeout = "2m"
close_metadata = false
condor_config = '''$(<"$lab/guest.conf")'''
EOT
}

submit_as() { (cd / && runuser -u "$1" -- condor_submit -terse - >/dev/null); } # user; the description is on stdin
milliseconds() { echo $(($(date +%s%N) / 1000000)); }
median() { sort -n | awk '{ all[NR] = $1 } END { print all[int((NR + 1) / 2)] }'; }
