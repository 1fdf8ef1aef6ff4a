#!/usr/bin/env bash
# What the hook costs with 200 groups and 20,000 users: hook.sh UPDRAFT [SUITE]
# It needs root, for a mount namespace with that many accounts.
set -euo pipefail
# shellcheck source=benches/common.sh
source "$(dirname "$0")/common.sh"

rounds=${ROUNDS:-15}
condor_version | head -1

# Each user has one group as its primary one, and is listed in the next.
awk -v work="$work" 'BEGIN {
    for (g = 0; g < 200; g++) {
        listed = ""
        for (u = 0; u < 100; u++) {
            print "u" g "_" u ":x:" 100000 + 100 * g + u ":" 50000 + g "::/:/bin/false" >(work "/passwd")
            listed = listed (u ? "," : "") "u" (g + 1) % 200 "_" u
        }
        print "unix" g ":x:" 50000 + g ":" listed >(work "/group")
        printf "[group.g%d]\nmembers = [\"@unix%d\"%s]\nmachines = [\"g%d-*\"]\n", g, g, (g > 196 ? ", \"bin\"" : ""), g >(work "/hook.toml")
        printf "accounting_groups = [\"group_%d\"]\n", g >(work "/hook.toml")
    }
}'
{ cat "$work/hook.toml" && printf '[site.s]\nkind = "openstack"\nimage = "i"\nflavors = ["f"]\n'; } >"$work/sites.toml"

render() { # policy; prints milliseconds
    # shellcheck disable=SC2016 # expanded by the inner shell
    unshare -m bash -ec 'mount --bind "$1/passwd" /etc/passwd; mount --bind "$1/group" /etc/group; rm -rf "$1/$3"
        began=$(date +%s%N); "$2" hook render -c "$1/$3.toml" --out "$1/$3" >/dev/null
        echo $((($(date +%s%N) - began) / 1000000))' - "$work" "$updraft" "$1"
}
render sites >/dev/null
echo "render: $(for _ in $(seq "$rounds"); do render hook; done | median) ms, $(grep -c '^\* ' "$work/hook/users.map") users"

submit() { # policy or none, submit line; prints the schedd's CPU in milliseconds
    if [[ $1 == none ]]; then : >"$work/pool.conf"; else echo "include : $work/$1/schedd.conf" >"$work/pool.conf"; fi
    "$lab/condor.sh" up "$work/pool.conf"
    local schedd before after
    schedd=$(pgrep -P "$(<"$LAB_DIR/cm/pid")" -x condor_schedd)
    read -r before _ <"/proc/$schedd/schedstat"
    printf 'executable = /bin/true\ninitialdir = /tmp\narguments = %s\n%s\nqueue 5000\n' "\$(Process)" "$2" |
        runuser -u bin -- condor_submit -terse - >/dev/null
    read -r after _ <"/proc/$schedd/schedstat"
    "$lab/condor.sh" stop cm KILL
    rm -rf "$LAB_DIR"
    echo $(((after - before) / 1000000))
}
# What any transform costs: this one sets two constants.
mkdir "$work/floor"
printf 'JOB_TRANSFORM_NAMES = F\nJOB_TRANSFORM_F @=end\nSET A "a"\nSET B "b"\n@end\n' >"$work/floor/schedd.conf"
lines=('' 'accounting_group = g199' 'accounting_group = group_199.prod')
for _ in $(seq "$rounds"); do
    submit none '' >>"$work/none.ms"
    submit floor '' >>"$work/floor.0.ms"
    for policy in hook sites; do
        for index in "${!lines[@]}"; do submit $policy "${lines[index]}" >>"$work/$policy.$index.ms"; done
    done
done
plain=$(median <"$work/none.ms")
echo "schedd CPU for 5,000 jobs, with no hook: $plain ms"
for policy in floor hook sites; do
    for index in "${!lines[@]}"; do
        [[ -f $work/$policy.$index.ms ]] || continue
        took=$(median <"$work/$policy.$index.ms")
        printf '  %-6s %-35s %5d ms  %+d%%\n' $policy "${lines[index]:-plain jobs}" "$took" $((100 * (took - plain) / plain))
    done
done
