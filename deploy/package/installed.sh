#!/bin/sh
# After either package is installed or upgraded. It enables nothing, as most hosts need only the hook.
set -e
systemd-sysusers /usr/lib/sysusers.d/updraft.conf
systemd-tmpfiles --create /usr/lib/tmpfiles.d/updraft.conf
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl try-restart updraft.service || true
fi
