#!/usr/bin/env bash
# Runs a command beside a fresh OpenStack, with HTCondor, Prometheus, Gfarm, the clusters and Chromium on PATH: run.sh SUITE COMMAND...
# SUITE is the Debian suite to take HTCondor from: trixie has 23.9 and sid has 25.
set -euo pipefail
# shellcheck source=tests/lab/common.sh
source "$(dirname "$0")/common.sh"

trap stop_cloud EXIT
"$lab/install.sh" "$1" >&2
unpack_condor "$1"
install_tools
unpack_prometheus
start_cloud
export RUCIO_VENV=$cache/rucio-venv
SCHEMATHESIS=$tools/bin/schemathesis PATH=$CONDOR_PREFIX/bin:$CONDOR_PREFIX/sbin:$PATH "${@:2}" {cloud_lock}>&-
