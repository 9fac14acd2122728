#!/usr/bin/env bash
# Makes .venv if it is missing, and installs the project in it with the given extras, as in: setup.sh test,lint
# It does nothing when that is already done. PYTHON names the interpreter to use.
set -euo pipefail
cd "$(dirname "$0")/.."
extras=${1:-}
stamp=".venv/installed-${extras:-base}"
wanted="$PWD $(cat pyproject.toml constraints.txt | cksum)"
[[ -f $stamp && $(<"$stamp") == "$wanted" ]] && exit 0

if [[ ! -x .venv/bin/pip ]]; then
  python=${PYTHON:-python3}
  if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "torchmlpr needs Python 3.11 or newer. Name one with PYTHON=python3.12 $0" >&2
    exit 1
  fi
  "$python" -m venv .venv
fi
echo "Installing into .venv; the first time takes a few minutes." >&2
.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable ".${extras:+[$extras]}" >&2
echo "$wanted" >"$stamp"
