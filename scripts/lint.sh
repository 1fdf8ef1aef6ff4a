#!/usr/bin/env bash
# Installs what the linters and the tests need, and runs the linters: lint.sh SHELL_SCRIPT...
set -euo pipefail
# shellcheck source=tests/lab/common.sh
source "$(dirname "$0")/../tests/lab/common.sh"

open_cache
tools=$cache/linters
[[ -x $tools/bin/pip ]] || python3 -m venv "$tools"
"$tools/bin/pip" install -q --disable-pip-version-check -r "$lab/linters.txt"

cargo fmt --check
cargo clippy --locked --all-targets -- -D warnings
"$tools/bin/shellcheck" -x "$@"
# The only Python is the lab's, which is test code and so needs no mypy.
"$tools/bin/ruff" check --no-cache .
