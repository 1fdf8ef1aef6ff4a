#!/usr/bin/env bash
# Installs what is missing of the lab, and starts nothing: install.sh SUITE
set -euo pipefail
# shellcheck source=tests/lab/common.sh
source "$(dirname "$0")/common.sh"

((EUID == 0)) || die "the lab needs root"
unpack_condor "$1"
install_packages chromium chromium-driver ncbi-blast+
unpack_prometheus
LAB_DIR=$cache/cloud flock "$cache/cloud.lock" "$lab/openstack.sh" install
RUCIO_VENV=$cache/rucio-venv "$lab/rucio.sh" install
for service in postgres gfarm clusters; do "$lab/$service.sh" install; done
