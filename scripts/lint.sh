#!/usr/bin/env bash
# Installs the linters and runs them: lint.sh SHELL_SCRIPT...
set -euo pipefail
# shellcheck source=tests/lab/common.sh
source "$(dirname "$0")/../tests/lab/common.sh"

install_tools

cargo fmt --check
cargo clippy --locked --all-targets -- -D warnings
"$tools/bin/shellcheck" -x "$@"
# The only Python is the lab's, which is test code and so needs no mypy.
"$tools/bin/ruff" check --no-cache .
