import inspect

import pytest
from omegaconf import OmegaConf

from torchmlpr.app.cli import config_folder
from torchmlpr.studies.catalogue import STUDIES


@pytest.fixture(scope="session")
def study():
    """Runs a study with its default settings but for the given ones, once, and gives its results."""
    known = {}

    def study(name, **changes):
        key, run = repr((name, changes)), STUDIES[name].run
        if key not in known:
            settings = OmegaConf.to_container(OmegaConf.load(config_folder() / "study" / f"{name}.yaml"))
            del settings["name"]
            shared = {"seed": 0} | ({"device": "cpu"} if "device" in inspect.signature(run).parameters else {})
            known[key] = run(**shared | settings | changes).results
        return known[key]

    return study
