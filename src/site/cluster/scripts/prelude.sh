# shellcheck shell=sh
set -e
fail() { echo "$*" >&2; exit 1; }
put() { # bytes, path; takes the next file from the broker
    head -c "$1" <&3 >"./$2"
    [ "$(wc -c <"./$2")" -eq "$1" ] || fail "$2 was cut short"
}
