#!/usr/bin/env bash
# How long the CLI's commands take with few and with many open requests: api.sh UPDRAFT [SUITE]
set -euo pipefail
# shellcheck source=benches/common.sh
source "$(dirname "$0")/common.sh"

cat >"$UPDRAFT_CONFIG" <<EOT
listen = "127.0.0.1:$((CONDOR_PORT + 1))"
[site.here]
kind = "local"
flavors = [{ name = "f", cpus = 8, memory = "16GiB" }]
limit = { cpus = 800 }
$(printf '[group.g%d]\n' {0..19})
EOT
"$lab/condor.sh" up
serve
until "$updraft" site list 2>/dev/null | grep FLAVOR >/dev/null; do
    kill -0 $broker
    sleep 0.2
done
"$updraft" pause >/dev/null

filed=0
for open in 20 2000; do
    for (( ; filed < open; filed++)); do
        "$updraft" request add --group "g$((filed % 20))" --cpus 400 --for 1h >/dev/null
    done
    for command in "request add --group g0 --cpus 400 --for 1h" "request list" "why g0" status usage events; do
        for _ in {1..9}; do
            start=${EPOCHREALTIME/[.,]/}
            # shellcheck disable=SC2086 # its words
            "$updraft" $command >/dev/null
            echo $(((${EPOCHREALTIME/[.,]/} - start) / 1000))
        done | median | sed "s/.*/$open requests: & ms for $command/"
    done
done
