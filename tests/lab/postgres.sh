#!/usr/bin/env bash
# A real PostgreSQL on loopback, from Debian's package.
#
#   postgres.sh install   install the package, unless a server is there (root only)
#   postgres.sh up        start it, with a user and a database called updraft
#   postgres.sh crash     end it at once, as a power cut would; `up` recovers it
#   postgres.sh down      stop it
#   postgres.sh sql TEXT  run a statement as its superuser
#   postgres.sh url       print the URL of the database, with the password
#
#   LAB_DIR         all state
#   POSTGRES_PORT   default 15432
set -euo pipefail

home=$(realpath -m "${LAB_DIR:-${TMPDIR:-/tmp}/updraft-lab}")/postgres
port=${POSTGRES_PORT:-15432}

programs() { find /usr/lib/postgresql -name pg_ctl -printf '%h\n' 2>/dev/null | sort -V | tail -1; }

# The server refuses to run as root.
as_owner() {
    local program
    program=$(programs)/$1
    if ((EUID == 0)); then (cd / && runuser -u daemon -- "$program" "${@:2}"); else "$program" "${@:2}"; fi
}

cmd_install() {
    [[ -z $(programs) ]] || return 0
    local get=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=900 install -y --no-install-recommends)
    "${get[@]}" postgresql-common
    # Otherwise the package starts a server of its own.
    mkdir -p /etc/postgresql-common/createcluster.d
    echo 'create_main_cluster = false' >/etc/postgresql-common/createcluster.d/updraft-lab.conf
    "${get[@]}" postgresql
    rm /etc/postgresql-common/createcluster.d/updraft-lab.conf
}

cmd_sql() { as_owner psql -qAt -v ON_ERROR_STOP=1 -h "$home" -p "$port" -U postgres -d "${PGDATABASE:-updraft}" <<<"$1"; }

cmd_up() {
    local is_new=
    if [[ ! -d $home ]]; then
        is_new=yes
        mkdir -p "$home"
        ((EUID != 0)) || chown daemon: "$home"
        as_owner initdb -D "$home/data" -U postgres -E UTF8 --no-locale --no-sync --auth-local=trust --auth-host=scram-sha-256 >/dev/null
        (umask 077 && od -An -N16 -tx1 /dev/urandom | tr -d ' \n' >"$home/password")
    fi
    as_owner pg_ctl -sw -t 120 -D "$home/data" -l "$home/log" -o "-p $port -k $home -h 127.0.0.1 -c shared_buffers=16MB" start
    [[ -z $is_new ]] || PGDATABASE=postgres cmd_sql "CREATE USER updraft PASSWORD '$(<"$home/password")'; CREATE DATABASE updraft OWNER updraft;"
}

stop() { [[ ! -f $home/data/postmaster.pid ]] || as_owner pg_ctl -sw -D "$home/data" -m "$1" stop; }
cmd_crash() { stop immediate; }
cmd_down() { stop fast; }
cmd_url() { echo "postgres://updraft:$(<"$home/password")@127.0.0.1:$port/updraft"; }

case ${1:-} in
install | up | crash | down | sql | url) "cmd_$1" "${@:2}" ;;
*) sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2 ;;
esac
