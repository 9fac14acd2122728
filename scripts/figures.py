"""Redraw the pictures of docs/studies.md: python scripts/figures.py [FOLDER of a run of study=all]"""

import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).resolve().parent.parent
SHOWN = {
    "baselines": "orders",
    "peeking": "scores",
    "error-bars": "trials",
    "online": "stream",
    "normal": "histogram",
    "clt": "tails",
    "covariance": "roots",
    "linear-posterior": "lines",
    "estimators": "paths",
    "gp-prior": "draws",
    "gp-posterior": "posterior",
    "spiral": "gplvm",
    "occam": "evidence",
}


def copy_pictures(run: Path) -> None:
    for study, figure in SHOWN.items():
        picture = Image.open(run / study / "figures" / f"{figure}.png").convert("RGB")
        # A palette makes the files several times smaller. This method keeps rare colours, such as a thin line's.
        small = picture.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
        small.save(ROOT / "docs" / "figures" / f"{study}.png", optimize=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        copy_pictures(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([sys.executable, ROOT / "scripts" / "study.py", "study=all", f"out={folder}"], check=True)
            copy_pictures(Path(folder))
