"""Writing a run's figures, and the self-contained page that shows them."""

import base64
import io
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from torchmlpr import __version__
from torchmlpr.core.files import write_atomically
from torchmlpr.plots.picture import Picture

_DPI = 130
_SCREEN_DPI = 96


def save_figure(out: Path, name: str, figure: Figure) -> tuple[Path, bytes]:
    with warnings.catch_warnings(action="ignore"):  # of letters that the font lacks
        figure.savefig(png := io.BytesIO(), format="png", dpi=_DPI)
    write_atomically(path := out / "figures" / f"{name}.png", png.getvalue())
    return path, png.getvalue()


def write_page(
    out: Path, template: str, pictures: Iterable[Picture], file: str = "report.html", /, **values: Any
) -> None:
    """Save each picture in `figures/`, and render a template that extends page.html as `file`."""
    embedded = []
    with warnings.catch_warnings(action="ignore"):  # of notes that were already shown
        for picture in pictures:
            _, png = save_figure(out, picture.name, picture.figure)
            width = round(picture.figure.get_figwidth() * _SCREEN_DPI)
            embedded.append(vars(picture) | {"figure": None, "width": width, "png": base64.b64encode(png).decode()})
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    html = templates.get_template(template).render(pictures=embedded, version=__version__, **values)
    write_atomically(out / file, html.encode())


@contextmanager
def results_are_saved() -> Iterator[None]:
    """Once the results are on disk, a failure to draw them is only a warning."""
    try:
        yield
    except Exception as error:
        print(f"Warning: the results are saved, but the report could not be made: {error}", file=sys.stderr)
