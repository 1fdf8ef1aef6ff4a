#!/bin/sh
# Before either package is removed. The database stays, and so do the workers and the hook.
set -e
case $1 in
remove | 0) [ ! -d /run/systemd/system ] || systemctl disable --now updraft.service updraft-hook.timer ;;
esac
