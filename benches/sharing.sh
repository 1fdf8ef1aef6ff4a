#!/usr/bin/env bash
# Fixed partitions against borrowing and preemption, on a trace: sharing.sh UPDRAFT TRACE.swf.xz [CPUS]
# Each group's partition, or guarantee, is its share of the work, and at least one worker of 2 CPUs. It replays the
# three policies on a cloud of CPUS (default 140), and then finds the smallest cloud on which each has a p95 wait as
# short as the partitions' there.
set -euo pipefail

updraft=$1 trace=$2 reference=${3:-140}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
xzcat -f "$trace" | awk '!/^;/ && $4 > 0 { sum[$13] += $4 * ($8 > 0 ? $8 : $5) } END { for (g in sum) print g, sum[g] }' | sort -k2 -g >"$work/shares"

# The least work first, so that the largest group gets what the rounding leaves.
policy() { # name, CPUs
    printf '[site.s]\nkind = "openstack"\nimage = "i"\nflavors = ["c2"]\nlimit = { cpus = %d }\n' "$2"
    awk -v policy="$1" -v left=$(($2 / 2)) 'NR == FNR { rest += $2; next } {
        own = int(left * $2 / rest + 0.5); own = own < 1 ? 1 : own; left -= own; rest -= $2
        printf "[group.g%s]\n%s = { cpus = %d }\n", $1, policy == "partitions" ? "limit" : "guarantee", 2 * own
        if (policy == "borrowing") print "preemption = \"fence\""
    }' "$work/shares" "$work/shares"
}
replay() { # name, CPUs; prints a row
    policy "$1" "$2" >"$work/$1.toml"
    local began=$SECONDS
    "$updraft" simulate -c "$work/$1.toml" "$trace" --flavor c2=2,4GiB --map other=none --json | python3 -c '
import json, sys
report = json.load(sys.stdin)["policies"][0]
total = report["all"]
print(sys.argv[1], report["cloud_cpus"], *(round(total[key]) for key in ("p95_wait", "mean_wait", "evictions", "lost_core_hours", "idle_core_hours")),
      *(f"{part:.1%}" for part in (report["cloud_utilisation"], total["utilisation"])), end=" ")' "$1"
    echo $((SECONDS - began))
}
smallest() { # name, p95
    local low=$(($(wc -l <"$work/shares") - 1)) high=$((reference / 2)) row best=''
    while ((high - low > 1)); do
        row=$(replay "$1" $((2 * ((low + high) / 2))))
        if (($(cut -d' ' -f3 <<<"$row") <= $2)); then high=$(((low + high) / 2)) best=$row; else low=$(((low + high) / 2)); fi
    done
    echo "${best:-$1 needs $reference or more}"
}

echo "policy cpus p95_s mean_s evictions lost_core_h idle_core_h of_cloud of_workers took_s"
for name in partitions borrowing preemption; do replay $name "$reference"; done | tee "$work/rows"
target=$(awk 'NR == 1 { print $3 }' "$work/rows")
smallest borrowing "$target" &
smallest preemption "$target"
wait $!
