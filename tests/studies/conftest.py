import pytest
from omegaconf import OmegaConf

from torchmlpr.app.cli import config_folder
from torchmlpr.studies.catalogue import STUDIES


@pytest.fixture(scope="session")
def study():
    """Runs a study with its default settings but for the given ones, once, and gives its results."""
    known = {}

    def study(name, **changes):
        key, entry = repr((name, changes)), STUDIES[name]
        if key not in known:
            settings = OmegaConf.to_container(OmegaConf.load(config_folder() / "study" / f"{name}.yaml"))
            known[key] = entry.run(**entry.arguments(settings | changes, seed=0, device="cpu")).results
        return known[key]

    return study
