"""What holds for all estimators."""

import inspect
import pickle

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import estimator_checks

import torchmlpr
from torchmlpr import InputError, Trainer
from torchmlpr.kernels import RBF
from torchmlpr.sklearn import (
    GPLVM,
    PPCA,
    AutoClassifier,
    AutoRegressor,
    BayesLinear,
    BayesLogistic,
    GPClassifier,
    GPRegressor,
)

BRIEF = Trainer(max_steps=3)
ESTIMATORS = [GPRegressor(trainer=BRIEF), BayesLinear(), BayesLogistic(), PPCA(), GPLVM(trainer=BRIEF)]
ESTIMATORS += [GPClassifier(trainer=Trainer(max_steps=1))]
ESTIMATORS += [each(trainer=Trainer(max_steps=0)) for each in (AutoRegressor, AutoClassifier)]
each_estimator = pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda each: type(each).__name__)

# scikit-learn's checks fit pure noise, of which the models rightly warn.
pytestmark = pytest.mark.filterwarnings("ignore::torchmlpr.core.errors.FitWarning")


def answer(estimator, x):
    name = next(name for name in ("predict_proba", "predict", "transform") if hasattr(estimator, name))
    return getattr(estimator, name)(x)


@each_estimator
def test_scikit_learns_checks_pass(estimator, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # or one check is skipped
    results = estimator_checks.check_estimator(estimator)
    assert {result["status"] for result in results} == {"passed"}


@each_estimator
def test_so_does_the_check_of_column_names_that_it_keeps_for_its_own_estimators(estimator):
    estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.parametrize("name", torchmlpr.sklearn.__all__)
def test_the_arguments_are_those_of_the_torch_model_and_a_trainer(name):
    def arguments(package):
        parameters = inspect.signature(getattr(package, name)).parameters.values()
        return [(each.name, each.kind, each.default) for each in parameters]

    assert arguments(torchmlpr.sklearn) == [*arguments(torchmlpr), ("trainer", inspect.Parameter.KEYWORD_ONLY, None)]


@each_estimator
def test_a_pickle_and_a_refitted_clone_answer_alike(estimator, surface):
    x, y = surface[0][:30], surface[1][:30] > 0
    fitted = clone(estimator).fit(x, y)
    assert type(fitted.model_) is getattr(torchmlpr, type(estimator).__name__)
    expected = answer(fitted, x)
    assert type(expected) is np.ndarray
    assert answer(pickle.loads(pickle.dumps(fitted)), x) == pytest.approx(expected)
    assert answer(clone(fitted).fit(x, y), x) == pytest.approx(expected)


@each_estimator
def test_a_failed_fit_leaves_no_model_behind_its_columns(estimator, surface):
    x, y = surface[0][:30], surface[1][:30] > 0
    fitted = clone(estimator).fit(x, y)
    with pytest.raises(InputError, match="trainer must be a Trainer"):
        fitted.set_params(trainer="adam").fit(x[:, :2], y)
    with pytest.raises(NotFittedError):
        answer(fitted, x[:, :2])


@pytest.mark.parametrize(
    ("kind", "argument", "part"),
    [(GPRegressor, "kernel", RBF(2.0)), (GPLVM, "kernel", RBF(2.0)), (BayesLinear, "basis", torch.nn.Linear(3, 2))],
)
def test_fit_trains_a_copy_of_a_module_that_was_passed(kind, argument, part, surface):
    def values(module):
        return torch.nn.utils.parameters_to_vector(module.parameters()).tolist()

    before = values(part)
    fitted = kind(**{argument: part}, trainer=BRIEF).fit(*surface)
    assert getattr(fitted, argument) is part
    assert values(part) == before != values(getattr(fitted.model_, argument))
    assert fitted.model_.fit_result.steps <= 3
