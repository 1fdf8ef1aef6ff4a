#!/usr/bin/env bash
# Gives the broker's account what it needs of HTCondor on this host: grant.sh [ACCOUNT]
# Run it as root on the central manager and on each schedd, before the hook is installed there. It can be repeated.
set -euo pipefail
umask 022

die() { echo "grant.sh: $*" >&2; exit 1; }
has() { condor_config_val DAEMON_LIST | grep -iw "$1" >/dev/null; }
is_old() { [[ $(condor_version) == *'Version: 23.'* ]]; }
as_broker() { (cd / && runuser -u "$account" -- "$@"); }

account=${1:-updraft}
((EUID == 0)) || die "run this as root"
[[ $account =~ ^[a-z_][a-z0-9_-]*$ ]] || die "usage: grant.sh [ACCOUNT]"
home=$(getent passwd "$account" | cut -d: -f6) || die "there is no account $account; the package makes it"
has COLLECTOR || has SCHEDD || die "this host has neither a collector nor a schedd"

directories=$(condor_config_val LOCAL_CONFIG_DIR)
file=${directories##*[, ]}/90-updraft-broker.conf
sed "s/@ACCOUNT@/$account/" "$(dirname "$0")/broker.conf" >"$file"
# As get_htcondor sets 23.9 up, root signs in with the daemons' token, and then cannot restamp jobs for the hook.
if is_old && [[ $(condor_config_val SEC_DEFAULT_AUTHENTICATION_METHODS) == 'IDTOKENS, FS' ]]; then
    echo 'SCHEDD.SEC_DEFAULT_AUTHENTICATION_METHODS = FS, IDTOKENS' >>"$file"
fi
echo "wrote $file"

if has COLLECTOR; then
    # Workers' tokens get a key of their own, which no other host has, and which can be replaced alone.
    key=$(condor_config_val SEC_PASSWORD_DIRECTORY)/updraft
    [[ -s $key ]] || (umask 077 && head -c 48 /dev/urandom | base64 >"$key")
    token=$(condor_token_create -identity "$account@$(condor_config_val UID_DOMAIN)")
    # The account writes its own files, so that no link in its home can lead root astray.
    put() { as_broker install -Dm600 /dev/null "$home/.condor/$1" && as_broker tee "$home/.condor/$1" >/dev/null; }
    put passwords.d/updraft <"$key"
    put tokens.d/broker <<<"$token"
    put user_config <<EOF
SEC_CLIENT_AUTHENTICATION_METHODS = IDTOKENS
SEC_PASSWORD_DIRECTORY = $home/.condor/passwords.d
SEC_TOKEN_ISSUER_KEY = updraft
TRUST_DOMAIN = $(condor_config_val TRUST_DOMAIN)
EOF
    echo "wrote $home/.condor, with the broker's token and the workers' key"
fi
condor_reconfig >/dev/null

# A schedd takes no order from a user that it has no record of. Before version 24, only a job makes one.
if has SCHEDD && ! condor_qusers -af User | grep "^$account@" >/dev/null; then
    if is_old; then
        # The schedd takes in its new configuration a moment later.
        until jobs=$(as_broker condor_submit -terse executable=/bin/true hold=true -queue 1); do
            ((SECONDS < 30)) || die "the schedd takes no job from $account"
            sleep 2
        done
        as_broker condor_rm "${jobs%% *}" >/dev/null
    else
        condor_qusers -add "$account@$(condor_config_val UID_DOMAIN)" >/dev/null
    fi
    echo "the schedd now knows $account"
fi
