#!/usr/bin/env bash
# The whole daemon with 10,000 workers and 100,000 requests: fleet.sh UPDRAFT FLEET [SUITE]
# FLEET is the example of that name, which does the measuring.
set -euo pipefail
fleet=$(realpath "$2")
set -- "$1" "${@:3}"
# shellcheck source=benches/common.sh
source "$(dirname "$0")/common.sh"

# The workers' ads are made up, so there is no use in matching them, and no token behind them.
printf 'NEGOTIATOR_INTERVAL = 3600\nNEGOTIATOR_CYCLE_DELAY = 3600\n' >"$work/pool.conf"
"$lab/condor.sh" up "$work/pool.conf"
"$fleet" "$updraft" $((CONDOR_PORT + 1))
