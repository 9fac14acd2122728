"""The `train` command: each family of models has its own course from a table to a run folder."""

from torchmlpr.app import choices, classification, latent, occam, regression, run_folder
from torchmlpr.app.inputs import Settings
from torchmlpr.app.output import Output
from torchmlpr.app.pages import reserve_page
from torchmlpr.models import BayesLogistic
from torchmlpr.models.latent.base import LatentModel


def train(config: Settings, out: Output) -> None:
    reserve_page(out, run_folder.MODEL, run_folder.METRICS, run_folder.READING, run_folder.SEALED)
    out.remove(run_folder.SEALED)  # left by an attempt that failed; this fit may see its rows
    if config["model"]["name"] == "occam":  # its models depend on the target
        occam.train(config, out)
    elif isinstance(model := choices.model_from(config["model"]), LatentModel):
        latent.train(model, config, out)
    elif isinstance(model, BayesLogistic):
        classification.train(model, config, out)
    else:
        regression.train(model, config, out)
