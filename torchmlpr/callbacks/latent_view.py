"""What TensorBoard shows of a latent model: its points as they move, and the projector."""

from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg

from torchmlpr.callbacks.event_log import EventLog
from torchmlpr.data.cells import as_text, tidy
from torchmlpr.models.latent.base import LatentModel
from torchmlpr.plots.latent import checked_labels, positions, scatter
from torchmlpr.plots.style import panels

_MARGIN = 1.5  # room to grow, so that the axes seldom change


class LatentView:
    """One figure for all steps. Its axes and legend are drawn once, which leaves a tenth of the work."""

    def __init__(self, model: LatentModel, labels: Any) -> None:
        self._model, self._labels = model, checked_labels(labels, model.table.height)
        figure, (self._axes,) = panels(size=(5.2, 3.7))
        self._canvas, self._layers = FigureCanvasAgg(figure), scatter(self._axes, model, labels)
        self._background, self._reach = None, 0.0
        for artist, _ in self._layers:
            artist.set_animated(True)

    def picture(self) -> Any:
        points, flat = positions(self._model), self._model.n_components == 1
        reach = float(np.abs(points[:, 0] if flat else points).max()) or 1.0
        if not self._reach / _MARGIN**2 < reach <= self._reach:
            self._reach = _MARGIN * reach
            self._axes.set(xlim=(-self._reach, self._reach), ylim=None if flat else (-self._reach, self._reach))
            self._canvas.draw()
            self._background = self._canvas.copy_from_bbox(self._canvas.figure.bbox)
        self._canvas.restore_region(self._background)
        for artist, rows in self._layers:
            artist.set_offsets(points[rows])
            self._axes.draw_artist(artist)
        return np.array(self._canvas.buffer_rgba())[..., :3]

    def project(self, log: EventLog, tag: str, step: int) -> None:
        """The projector reads a label from each line of a file, so none may be blank or hold a line break or tab."""
        labels = None if self._labels is None else [tidy(text) or "(empty)" for text in as_text(self._labels)]
        z = self._model.latent.cpu().numpy()
        z = np.pad(z, [(0, 0), (0, max(3 - z.shape[1], 0))])  # it opens in three dimensions, and is blank with fewer
        log.add_points(z, labels, tag, step)
