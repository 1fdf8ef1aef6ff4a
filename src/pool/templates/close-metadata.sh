#!/bin/sh
# The metadata service hands the user-data, with the worker's token, to whoever asks. These routing
# rules leave it to root's own processes. `protocol kernel` keeps systemd-networkd from removing them.
set -eu

close() {
    for priority in 100 101; do ip "$1" rule del priority $priority to "$2" 2>/dev/null || true; done
    ip "$1" rule add priority 100 to "$2" iif lo uidrange 0-0 lookup main protocol kernel
    ip "$1" rule add priority 101 to "$2" prohibit protocol kernel
}

close -4 169.254.169.254
[ ! -e /proc/net/if_inet6 ] || close -6 fe80::a9fe:a9fe
