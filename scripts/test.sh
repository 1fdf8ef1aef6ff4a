#!/usr/bin/env bash
# Runs the linters, the unit tests and the end-to-end tests' command: test.sh COMMAND...
# Each step that mostly waits is paired with one that computes.
set -euo pipefail

together() { # two commands; fails if either does, once both have ended
    local first status=0
    "$1" &
    first=$!
    "$2" || status=$?
    wait "$first" && return "$status"
}

install_lab() { tests/lab/install.sh sid; }
build() {
    make lint && cargo test --locked --lib --test e2e --no-run && cargo test --locked --lib -- --skip sim:: --skip plan::
}
# These read no clock, so it does them no harm to get only the CPU that is left.
clockless() { nice -n 19 cargo test --locked --quiet --lib -- sim:: plan::; }
end_to_end() { tests/lab/run.sh sid "${command[@]}"; }

command=("$@")
together install_lab build
together clockless end_to_end
