"""The base of modules whose whole state is a few tensors that are worked out from the data."""

import torch

from torchmlpr.core.parameters import Parametrized


class Estimated(Parametrized):
    """Each attribute that a subclass annotates as a `Tensor` is a buffer, which is empty at first."""

    def __init__(self) -> None:
        super().__init__()
        for name, kind in type(self).__annotations__.items():
            if kind is torch.Tensor:
                self.register_buffer(name, torch.zeros(0, dtype=torch.float64))
