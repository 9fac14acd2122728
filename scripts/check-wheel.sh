#!/usr/bin/env bash
# Builds the wheel, installs it apart from the checkout, and trains with it in another folder.
# The dependencies and build tools are those of .venv (see: setup.sh lint), or of the Python given as the argument.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=${1:-$root/.venv/bin/python}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH
packages='import sysconfig; print(sysconfig.get_path("purelib"))'

# A build/ or an egg-info left in the checkout could supply a file that pyproject.toml forgets.
mkdir "$work/source" "$work/elsewhere"
(cd "$root" && cp -R pyproject.toml MANIFEST.in README.md LICENSE constraints.txt torchmlpr conf docs scripts tests "$work/source")
build() { "$python" -m build --no-isolation "$@" "$work/source" >"$work/log" 2>&1 || { cat "$work/log" && false; }; }
build --outdir "$work/from-sdist"
build --outdir "$work/direct" --wheel
for way in from-sdist direct; do "$python" -m zipfile --extract "$work/$way"/*.whl "$work/$way/files"; done
diff -r "$work/from-sdist/files" "$work/direct/files"
diff -r -x __pycache__ -x conf "$root/torchmlpr" "$work/direct/files/torchmlpr"
diff -r "$root/conf" "$work/direct/files/torchmlpr/conf"

# A .pth file lends the dependencies without running the editable install's hook, which would fill any gap in the wheel.
"$python" -m venv --without-pip "$work/venv"
"$python" -m pip --python "$work/venv/bin/python" install --quiet --no-deps --no-index "$work"/direct/*.whl
"$python" -c "$packages" >"$("$work/venv/bin/python" -c "$packages")/dependencies.pth"

cd "$work/elsewhere"
"$work/venv/bin/python" - <<'PYTHON'
import sys
from pathlib import Path

import torchmlpr
from torchmlpr.app.cli import config_folder

for found in (Path(torchmlpr.__file__), config_folder()):
    if not found.resolve().is_relative_to(Path(sys.prefix).resolve()):
        sys.exit(f"{found} is not the wheel's copy.")
PYTHON
"$work/venv/bin/torchmlpr" train experiment=co2 trainer.max_steps=2 out=run # the tests fit it to the end
test -s run/model.safetensors -a -s run/report.html
echo "The wheel of $("$work/venv/bin/torchmlpr" --version) works, and the sdist builds the same one."
