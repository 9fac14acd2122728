"""The classifiers as scikit-learn estimators."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from torchmlpr import models
from torchmlpr.core.arrays import without_tensors
from torchmlpr.core.errors import InputError
from torchmlpr.core.labels import codes_of
from torchmlpr.inference.solver import Solver
from torchmlpr.kernels.base import Dims, Kernel
from torchmlpr.sklearn.base import Estimator, array
from torchmlpr.training import Trainer


class ClassifierEstimator(ClassifierMixin, Estimator):
    def fit(self, X: Any, y: Any) -> Self:
        """Fit a new `model_` to the labels y."""
        X, y = self._training_data(X, y)
        assert_all_finite(y := column_or_1d(y, warn=True), input_name="y")
        check_classification_targets(y)
        classes = np.unique(y)
        if len(classes) == 1:
            raise InputError(f'y has only one class, "{classes[0]}", where two are needed.')
        self.model_ = self._new_model().fit(X, y, trainer=self.trainer)
        self.classes_ = classes if len(classes) == len(self.model_.classes) else np.unique(self.model_.classes)
        self._columns = codes_of(self.classes_, self.model_.classes).long().tolist()  # the model may have an order
        self._expose(self.model_)
        return self

    def _expose(self, model: Any) -> None:
        """Set the fitted attributes."""
        raise NotImplementedError

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable label of each row, (n,)."""
        best = self.predict_log_proba(X).argmax(1)
        return self.classes_[best]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose label `predict` gets right."""
        return super().score(X, without_tensors(y), sample_weight=without_tensors(sample_weight))

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """The probability of each of `classes_`, (n, K), averaged over the posterior."""
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> NDArray[Any]:
        """The logarithm of `predict_proba`, finite even where that rounds to 0."""
        X = self._rows(X)
        return array(self.model_.predict(X).log_probs[:, self._columns])

    def decision_function(self, X: Any) -> NDArray[Any]:
        """The log odds of the second of two classes, (n,); for more, `predict_log_proba`.

        Uncertainty keeps them nearer 0 than the posterior's mean would.
        """
        logs = self.predict_log_proba(X)
        return logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs


class AutoClassifier(ClassifierEstimator):
    """Classes with no choices to make. It takes the arguments of `torchmlpr.AutoClassifier`, and a `trainer`.

    X may have empty cells.

    Attributes:
        model_: the fitted `torchmlpr.AutoClassifier`.
        classes_: the labels, sorted as scikit-learn expects, even where `order` is another.
        member_weights_: the share of each of its members, by name.
    """

    _wraps = models.AutoClassifier

    def __init__(self, groups: str | int | None = None, *, order: Any = None, trainer: Trainer | None = None) -> None:
        self.groups = groups
        self.order = order
        self.trainer = trainer

    def _expose(self, model: models.AutoClassifier) -> None:
        self.member_weights_ = model.member_weights


class BayesLogistic(ClassifierEstimator):
    """Bayesian logistic regression. It takes the arguments of `torchmlpr.BayesLogistic`, and a `trainer` for the fit.

    Attributes:
        model_: the fitted `torchmlpr.BayesLogistic`, whose `weights` has their whole posterior.
        classes_: the labels, sorted.
        coef_: the posterior mean of the slopes, (1, k) or for more than two classes (K, k), in the order of
            `model_.weight_names`.
        intercept_: likewise, (1,) or (K,); 0 if there is none.
    """

    _wraps = models.BayesLogistic

    def __init__(
        self,
        dims: Dims = None,
        *,
        intercept: bool = True,
        prior_mean: Any = 0.0,
        prior_variance: Any = None,
        trainer: Trainer | None = None,
    ) -> None:
        self.dims = dims
        self.intercept = intercept
        self.prior_mean = prior_mean
        self.prior_variance = prior_variance
        self.trainer = trainer

    def _expose(self, model: models.BayesLogistic) -> None:
        weights = np.atleast_2d(array(model.weights.mean).T)
        weights = weights[self._columns] if len(weights) > 1 else weights
        self.coef_ = weights[:, :-1] if self.intercept else weights
        self.intercept_ = weights[:, -1] if self.intercept else np.zeros(len(weights))


class GPClassifier(ClassifierEstimator):
    """Gaussian process classification. It takes the arguments of `torchmlpr.GPClassifier`, and a `trainer` for the fit.

    Attributes:
        model_: the fitted `torchmlpr.GPClassifier`.
        classes_: the labels, sorted as scikit-learn expects, even where `order` is another.
        kernel_: its fitted kernel. `kernel` stays as it was passed.
    """

    _wraps = models.GPClassifier

    def __init__(
        self,
        kernel: Kernel | str | None = None,
        *,
        order: Any = None,
        inference: str | Solver = "auto",
        projection: Any = None,
        trainer: Trainer | None = None,
    ) -> None:
        self.kernel = kernel
        self.order = order
        self.inference = inference
        self.projection = projection
        self.trainer = trainer

    def _expose(self, model: models.GPClassifier) -> None:
        self.kernel_ = model.kernel
