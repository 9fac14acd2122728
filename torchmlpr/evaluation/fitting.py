"""Fitting a fresh copy of any kind of model to some rows, and predicting others."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from torchmlpr.core.checks import as_matrix
from torchmlpr.core.errors import InputError
from torchmlpr.core.parameters import free_weights
from torchmlpr.core.prediction import NormalPrediction, Prediction
from torchmlpr.data.columns import Columns, expand_categories
from torchmlpr.evaluation.sample import Sample
from torchmlpr.evaluation.splits import plan
from torchmlpr.models import BayesLinear, LastValueBaseline, MeanBaseline
from torchmlpr.models.latent.base import LatentModel
from torchmlpr.models.regressor import Regressor
from torchmlpr.training import Trainer

_INNER_FOLDS = 3


def baselines_for(sample: Sample) -> dict[str, Any]:
    named = {"mean baseline": MeanBaseline(), "linear baseline": BayesLinear()}
    return named if sample.times is None else named | {"last-value baseline": LastValueBaseline()}


def require_model(model: Any, name: str) -> None:
    if not callable(model) and not (hasattr(model, "fit") and hasattr(model, "predict")):
        raise InputError(f'"{name}" must have fit and predict, or be a function that returns such a model.')
    if isinstance(model, Regressor) and model.fit_result is not None and model.fit_result.steps and free_weights(model):
        raise InputError(
            f'"{name}" has a network that was trained already, perhaps on the rows to be held out, and fit never '
            "resets one. Pass a function that builds the model afresh."
        )


def forecast(model: Any, training: Sample, new: Sample, trainer: Trainer) -> Prediction:
    """Fit a copy of the model, or one that a function makes, and predict. Nothing of `new` reaches the fit."""
    training, new = training.filled(), new.filled(training)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(trainer.seed)
        model = copy.deepcopy(model) if hasattr(model, "fit") and not isinstance(model, type) else model()
    if isinstance(model, LatentModel):
        raise InputError("A latent model has no target. Leave y out, and pass the whole table as x.")
    if isinstance(model, Regressor):
        model.fit(training.x, training.y, y_variance=training.y_variance, trainer=trainer)
        if model.fit_result is not None and model.fit_result.interrupted:
            raise KeyboardInterrupt
        return model.predict(new.x, y_variance=new.y_variance)
    if isinstance(model, LastValueBaseline) and training.times is not None:
        return model.fit(training.times, training.y).predict(new.times)
    if hasattr(model, "get_params"):
        return _scikit_learn(model, training, new, trainer.seed)
    model.fit(training.x, training.y)
    prediction = model.predict(new.x)
    if not isinstance(prediction, Prediction):
        raise InputError("A model must be a scikit-learn regressor, or its predict must return a Prediction.")
    return prediction


def _scikit_learn(estimator: Any, training: Sample, new: Sample, seed: int) -> Prediction:
    """Its own standard deviations if it has any, or else its error in a cross-validation of the training rows."""
    unseeded = [key for key, value in estimator.get_params().items() if key.endswith("random_state") and value is None]
    estimator.set_params(**dict.fromkeys(unseeded, seed))
    last = estimator[-1] if hasattr(estimator, "steps") else estimator
    if "return_std" in inspect.signature(last.predict).parameters:
        mean, stddev = _fitted(estimator, training)(new, return_std=True)
        if np.any(stddev):
            return NormalPrediction(as_matrix(mean, "mean"), as_matrix(stddev, "stddev").square())
    try:
        splits = plan(training, _INNER_FOLDS, seed).splits
    except InputError:  # too few groups or times
        splits = plan(Sample(training.x, training.y), _INNER_FOLDS, seed).splits
    errors = [
        as_matrix(_fitted(estimator, training.take(train))(training.take(held)), "mean") - training.targets[held]
        for train, held in splits
    ]
    return NormalPrediction(as_matrix(_fitted(estimator, training)(new), "mean"), torch.cat(errors).square().mean(0))


def _fitted(estimator: Any, training: Sample) -> Callable[..., Any]:
    """Dates become days and categories one-hot, unless a pipeline picks its columns from the table itself."""
    from sklearn.base import clone

    columns = Columns.of(training.x)
    picks_columns = any(key.endswith("transformers") for key in estimator.get_params())

    def inputs(sample: Sample) -> Any:
        return (
            sample.x
            if picks_columns
            else expand_categories(columns.encode(sample.x), columns.levels, spare=False)[0].numpy()
        )

    targets = training.targets.numpy()
    fitted = clone(estimator).fit(inputs(training), np.ravel(targets) if targets.shape[1] == 1 else targets)
    return lambda sample, **options: fitted.predict(inputs(sample), **options)
