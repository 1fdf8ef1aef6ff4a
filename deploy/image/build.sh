#!/usr/bin/env bash
# Builds a worker's image, of Debian with HTCondor and cloud-init: build.sh FILE.qcow2 [PACKAGE...]
# It needs root on x86-64, debootstrap, e2fsprogs, fdisk and qemu-utils. The image boots by BIOS, and has no password or key.
#
#   SUITE           default trixie, which has HTCondor 23.9
#   DEBIAN_MIRROR   default: debootstrap's own
#   DATA_SOURCES    where cloud-init looks for the user-data (default "ConfigDrive, OpenStack")
set -euo pipefail
umask 022

[[ ${1:-} == *.qcow2 && $EUID == 0 ]] || { echo "usage, as root: build.sh FILE.qcow2 [PACKAGE...]" >&2; exit 2; }
for tool in debootstrap mke2fs sfdisk qemu-img; do
    command -v $tool >/dev/null || { echo "$tool is missing" >&2; exit 1; }
done
image=$1
work=$(mktemp -d /var/tmp/updraft-image.XXXXXX)
trap 'rm -rf --one-file-system "$work"' EXIT
root=$work/root

# Its mounts and any daemon that a package starts end with it.
isolated() { unshare --mount --pid --fork "$@"; }
inside() { isolated --mount-proc="$root/proc" chroot "$root" env DEBIAN_FRONTEND=noninteractive LC_ALL=C.UTF-8 "$@"; }

isolated --mount-proc debootstrap --variant=minbase "${SUITE:-trixie}" "$root" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"}
printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$root/usr/sbin/policy-rc.d"
inside apt-get install -y --no-install-recommends -o Dpkg::Options::=--force-unsafe-io \
    linux-image-cloud-amd64 grub-pc-bin systemd-sysv systemd-resolved systemd-timesyncd udev dbus e2fsprogs iproute2 \
    cloud-init cloud-guest-utils netplan.io ca-certificates condor "${@:2}"
inside apt-get clean
inside systemctl enable systemd-networkd condor

echo "datasource_list: [ ${DATA_SOURCES:-ConfigDrive, OpenStack} ]" >"$root/etc/cloud/cloud.cfg.d/99-updraft.cfg"
echo 'LABEL=root / ext4 defaults 0 1' >"$root/etc/fstab"
# Each VM must make its own identity, and none may hold a key that the package made.
rm -rf "$root"/{usr/sbin/policy-rc.d,etc/hostname,var/lib/dbus/machine-id,etc/condor/{passwords,tokens}.d/*,var/lib/apt/lists/*}
: >"$root/etc/machine-id"

# Nova's console is the serial port.
mkdir -p "$root/boot/grub"
printf '%s\n' 'linux /vmlinuz root=LABEL=root ro console=ttyS0' 'initrd /initrd.img' boot >"$root/boot/grub/grub.cfg"
inside grub-mkimage -O i386-pc -o /boot/grub/core.img -p '(hd0,msdos1)/boot/grub' biosdisk part_msdos ext2 normal linux

# cloud-init grows the partition to the flavor's disk.
truncate -s "$(($(du -sm "$root" | cut -f1) * 5 / 4 + 300))M" "$work/disk"
echo 'start=2048, type=83, bootable' | sfdisk -q "$work/disk"
mke2fs -q -t ext4 -L root -d "$root" -E offset=1048576 "$work/disk" "$(($(stat -c %s "$work/disk") / 1024 - 1024))k"
dd if="$root/usr/lib/grub/i386-pc/boot.img" of="$work/disk" bs=440 count=1 conv=notrunc status=none
dd if="$root/boot/grub/core.img" of="$work/disk" bs=512 seek=1 conv=notrunc status=none
qemu-img convert -O qcow2 "$work/disk" "$image"
