#!/usr/bin/env bash
# Installs the linters and runs them: lint.sh SHELL_SCRIPT...
set -euo pipefail
# shellcheck source=tests/lab/common.sh
source "$(dirname "$0")/../tests/lab/common.sh"

install_tools

cargo fmt --check
cargo clippy --locked --all-targets -- -D warnings
"$tools/bin/shellcheck" -x "$@"
"$tools/bin/ruff" check --no-cache .
# The lab's Python is test code. The race's libraries are installed only where it runs.
"$tools/bin/mypy" --strict --ignore-missing-imports --disable-error-code import-untyped --cache-dir /dev/null benches/race
