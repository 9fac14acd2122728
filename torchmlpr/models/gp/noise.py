"""The second function of `noise="varying"`."""

import torch
from torch import Tensor

from torchmlpr.core.parameters import Parametrized, slots
from torchmlpr.core.stored import stored
from torchmlpr.data.columns import Columns
from torchmlpr.kernels import Matern
from torchmlpr.kernels.start import Start

_VARIANCE = 1.0  # of g at first: the noise's standard deviation then varies by a factor of about 3 over x


class NoiseFunction(Parametrized):
    """The noise has the variance `noise_variance` · exp(g(x)), where g is a Gaussian process with this `kernel`.

    Unless it `is_used`, g is 0 and its hyperparameters are held.
    """

    _stored = stored("is_used")

    def __init__(self) -> None:
        super().__init__()
        self.kernel, self.is_used = Matern(), True

    def use(self, is_used: bool) -> None:
        self.is_used = is_used
        for slot in slots(self):
            slot.hold_by_default(not is_used)

    def start(self, x: Tensor, columns: Columns, *, reset: bool) -> None:
        self.kernel._start(Start(x, columns, torch.zeros_like(x[:, 0]), _VARIANCE, reset))
        self.use(self.is_used)
