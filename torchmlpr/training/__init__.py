"""The Trainer, its callback hooks and the Newton optimiser."""

from torchmlpr.training.newton import Newton
from torchmlpr.training.state import Callback, FitResult, TrainingState
from torchmlpr.training.trainer import Trainer

__all__ = ["Callback", "FitResult", "Newton", "Trainer", "TrainingState"]
