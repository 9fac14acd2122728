"""The `train` command: each family of models has its own course from a table to a run folder."""

from pathlib import Path

from torchmlpr.app import choices, classification, latent, occam, regression, run_folder
from torchmlpr.app.inputs import Settings
from torchmlpr.core.errors import InputError
from torchmlpr.models import BayesLogistic
from torchmlpr.models.latent.base import LatentModel


def train(config: Settings, out: Path) -> None:
    if (out / run_folder.MODEL).exists():
        raise InputError(f'"{out}" already holds a fitted model. Choose another out=.')
    (out / run_folder.SEALED).unlink(missing_ok=True)  # left by an attempt that failed; this fit may see its rows
    if config["model"]["name"] == "occam":  # its models depend on the target
        occam.train(config, out)
    elif isinstance(model := choices.model_from(config["model"]), LatentModel):
        latent.train(model, config, out)
    elif isinstance(model, BayesLogistic):
        classification.train(model, config, out)
    else:
        regression.train(model, config, out)
