#!/usr/bin/env bash
# Runs a torchmlpr command, installing what it needs first: scripts/run.sh train experiment=co2
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
"$root/scripts/setup.sh"
exec "$root/.venv/bin/torchmlpr" "$@"
