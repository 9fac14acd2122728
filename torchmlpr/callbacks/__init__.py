"""Things that watch a fit: pass them in `Trainer(callbacks=[...])`."""

from torchmlpr.callbacks.checkpoint import Checkpoint
from torchmlpr.callbacks.tensorboard import TensorBoard
from torchmlpr.training import Callback, TrainingState

__all__ = ["Callback", "Checkpoint", "TensorBoard", "TrainingState"]
