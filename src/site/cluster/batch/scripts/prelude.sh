# shellcheck shell=sh
set -e
# An account's own defaults must hide none of its jobs.
unset SQUEUE_ACCOUNT SQUEUE_NAMES SQUEUE_PARTITION SQUEUE_QOS SQUEUE_STATES SQUEUE_USERS SINFO_PARTITION
fail() { echo "$*" >&2; exit 1; }
put() { # bytes, path; takes the next file from the broker
    head -c "$1" <&3 >"./$2"
    [ "$(wc -c <"./$2")" -eq "$1" ] || fail "$2 was cut short"
}
