#!/usr/bin/env bash
# Runs a command with a worker's image, in a network of its own that reaches nothing: guest.sh SUITE COMMAND...
# The image is built once, and again when its recipe changes. It needs root.
set -euo pipefail
# shellcheck source=tests/lab/common.sh
source "$(dirname "$0")/common.sh"

unpack_condor "$1"
install_packages debootstrap fdisk genisoimage iproute2 qemu-system-x86 qemu-utils
recipe=$lab/../../deploy/image/build.sh
export GUEST_IMAGE=$cache/worker.qcow2 GUEST_GATEWAY=192.0.2.1
if [[ ! $GUEST_IMAGE -nt $recipe ]]; then
    DEBIAN_MIRROR=$(debian_mirror) DATA_SOURCES=ConfigDrive "$recipe" "$cache/unfinished.qcow2" >&2
    mv "$cache/unfinished.qcow2" "$GUEST_IMAGE"
fi
# shellcheck disable=SC2016 # expanded by the inner shell
PATH=$CONDOR_PREFIX/bin:$CONDOR_PREFIX/sbin:$PATH unshare --net \
    sh -c 'ip link set lo up && ip address add "$GUEST_GATEWAY/32" dev lo && exec "$@"' sh "${@:2}"
