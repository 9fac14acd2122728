#!/usr/bin/env bash
# Runs the tests on several cores, installing what they need first. Arguments go to pytest; -n 0 keeps to one process.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh test
# Workers with a thread for every core would wait on each other. A file stays with one worker, and so do its fixtures.
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-1}
# Many tests start Python afresh, which would compile the package each time where PYTHONDONTWRITEBYTECODE is set.
.venv/bin/python -m compileall -q torchmlpr
exec .venv/bin/python -m pytest --numprocesses auto --maxprocesses 8 --dist loadfile "$@"
