"""Laplace's approximation: a Gaussian at a mode of a posterior, in coordinates whose prior is standard normal."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

_SAME_MODE = 1.5  # deviations apart
_LEAST_CURVATURE = 0.1  # the prior alone gives about 1


def log_standard_normal(u: Tensor) -> Tensor:
    return -0.5 * (u.square().sum(-1) + u.shape[-1] * math.log(2 * math.pi))


@dataclass(frozen=True)
class Mode:
    location: Tensor  # (d,)
    root: Tensor  # (d, d), lower triangular, of the inverse curvature
    log_joint: float

    @classmethod
    def at(cls, location: Tensor, curvature: Tensor, log_joint: float, least: float = _LEAST_CURVATURE) -> "Mode":
        """`curvature` is the Hessian of minus the log joint density. No direction is given less than `least`."""
        values, vectors = torch.linalg.eigh((curvature + curvature.T) / 2)
        upper = torch.linalg.qr((vectors * values.abs().clamp_min(least).rsqrt()).T, mode="r").R
        return cls(location, upper.T * upper.diagonal().sign(), log_joint)

    @property
    def log_mass(self) -> float:
        """The log of the Gaussian's integral, which approximates the evidence."""
        return self.log_joint + self.root.diagonal().log().sum().item() + len(self.root) * math.log(2 * math.pi) / 2

    def holds(self, location: Tensor) -> bool:
        gap = torch.linalg.solve_triangular(self.root, (location - self.location)[:, None], upper=False)
        return bool(gap.norm() < _SAME_MODE)
