#!/bin/sh
# Turns an image that has HTCondor into an updraft worker. It runs once, as root.
set -eu
umask 022
etc=/etc/condor

# A worker that cannot start powers off, so the broker reads its console and replaces it at once.
trap '[ $? = 0 ] || { echo "updraft: the boot script failed"; poweroff; }' EXIT

put() { # path mode text
    mkdir -p "$(dirname "$etc/$1")"
    (umask 077 && printf %s "$3" >"$etc/$1")
    chmod "$2" "$etc/$1"
}

# @PREPARE@

master=$(command -v condor_master) || { echo "updraft: this image has no condor_master"; exit 1; }
[ -e $etc/condor_config ] || put condor_config 644 "RELEASE_DIR = ${master%/*/*}
LOCAL_DIR = /var/lib/condor
LOCAL_CONFIG_DIR = $etc/config.d
"

# @FILES@

chmod 700 $etc/tokens.d
owner=$(condor_config_val CONDOR_IDS 2>/dev/null | tr . :)
for knob in LOG LOCK RUN SPOOL EXECUTE; do
    directory=$(condor_config_val $knob)
    [ -d "$directory" ] || { mkdir -p "$directory" && chown "${owner:-condor:}" "$directory"; }
done

# Only for the console: it names the cause when the collector is out of reach or refuses the token.
timeout 20 condor_ping -type collector ADVERTISE_STARTD 2>&1 || true

# The master exits when the startd has long been unclaimed, and the power-off follows from that.
if systemctl cat condor.service >/dev/null 2>&1; then
    mkdir -p /etc/systemd/system/condor.service.d
    {
        echo '[Service]'
        [ ! -e $etc/updraft/close-metadata ] || echo "ExecStartPre=$etc/updraft/close-metadata"
        echo 'ExecStopPost=-/usr/bin/systemd-run --on-active=2min /bin/sh -c "systemctl -q is-active condor || poweroff"'
    } >/etc/systemd/system/condor.service.d/updraft.conf
    systemctl daemon-reload
    systemctl restart condor.service
else
    setsid sh -c 'condor_master -f; echo "updraft: HTCondor has exited"; poweroff' </dev/null &
fi
echo "updraft: HTCondor is starting"
