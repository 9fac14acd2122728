"""Real data sets that need no download."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from torchmlpr.core.checks import one_of

_CO2_CREDIT = (
    "Weekly atmospheric CO2 at Mauna Loa, in ppm. C. D. Keeling and T. P. Whorf (2004), Scripps Institution of "
    "Oceanography, by way of the Carbon Dioxide Information Analysis Center and statsmodels. Public domain."
)
_SCIKIT_LEARN_CREDITS = {
    "breast_cancer": "Wolberg, Street and Mangasarian (1995)",
    "diabetes": "Efron, Hastie, Johnstone and Tibshirani (2004)",
    "digits": "Alpaydin and Kaynak (1998)",
    "iris": "Fisher (1936)",
    "linnerud": "Tenenhaus (1998)",
    "wine": "Forina and others (PARVUS)",
}


@dataclass(frozen=True)
class Dataset:
    table: pd.DataFrame
    targets: tuple[str, ...]  # the columns that are usually predicted
    credit: str


def load_dataset(name: str) -> Dataset:
    """Load "co2", or one of scikit-learn's "breast_cancer", "diabetes", "digits", "iris", "linnerud" and "wine".

    Each is in its original units. Class labels are a category column called "label".
    """
    if one_of(name, "built-in data set", ["co2", *_SCIKIT_LEARN_CREDITS]) == "co2":
        table = pd.read_csv(Path(__file__).with_name("co2.csv"), comment="#", parse_dates=["date"])
        return Dataset(table, ("co2",), _CO2_CREDIT)
    from sklearn import datasets

    bunch = getattr(datasets, f"load_{name}")(as_frame=True, **({"scaled": False} if name == "diabetes" else {}))
    targets = pd.DataFrame(bunch.target).rename(columns={"target": "progression"})
    if name not in ("diabetes", "linnerud"):
        targets = pd.DataFrame({"label": pd.Categorical(bunch.target_names[bunch.target].astype(str))})
    credit = f"The {name} data of {_SCIKIT_LEARN_CREDITS[name]}, as bundled with scikit-learn."
    return Dataset(pd.concat([bunch.data, targets], axis=1), tuple(targets.columns), credit)
