"""`BayesLogistic` as a scikit-learn classifier."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from torchmlpr import models
from torchmlpr.core.arrays import without_tensors
from torchmlpr.core.errors import InputError
from torchmlpr.kernels.base import Dims
from torchmlpr.sklearn.base import Estimator, array
from torchmlpr.training import Trainer


class BayesLogistic(ClassifierMixin, Estimator):
    """Bayesian logistic regression. It takes the arguments of `torchmlpr.BayesLogistic`, and a `trainer` for the fit.

    It takes two classes; `OneVsRestClassifier` extends it to more.

    Attributes:
        model_: the fitted `torchmlpr.BayesLogistic`, whose `weights` has their whole posterior.
        classes_: the two labels, sorted.
        coef_: the posterior mean of the slopes, (1, k), in the order of `model_.weight_names`.
        intercept_: likewise, (1,); 0 if there is none.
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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Fit a new `model_` to the labels y."""
        X, y = self._training_data(X, y)
        assert_all_finite(y := column_or_1d(y, warn=True), input_name="y")
        check_classification_targets(y)
        classes = np.unique(y)
        if len(classes) > 2:
            raise InputError(
                f"Only binary classification is supported. y has {len(classes):,} classes, so wrap this estimator in "
                "OneVsRestClassifier."
            )
        if len(classes) == 1:
            raise InputError(f'y has only one class, "{classes[0]}", where two are needed.')
        self.model_, self.classes_ = self._new_model().fit(X, y, trainer=self.trainer), classes
        weights = array(self.model_.weights.mean)
        self.coef_ = (weights[:-1] if self.intercept else weights)[None]
        self.intercept_ = weights[-1:] if self.intercept else np.zeros(1)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """The more probable label of each row, (n,)."""
        is_second = self.decision_function(X) > 0
        return self.classes_[is_second.astype(int)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose label `predict` gets right."""
        return super().score(X, without_tensors(y), sample_weight=without_tensors(sample_weight))

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """The probability of each of `classes_`, (n, 2), averaged over the posterior of the weights."""
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> NDArray[Any]:
        """The logarithm of `predict_proba`, finite even where that rounds to 0."""
        X = self._rows(X)
        return array(self.model_.predict(X).log_probs)

    def decision_function(self, X: Any) -> NDArray[Any]:
        """The log odds of the second class, (n,). Uncertain weights keep them nearer 0 than `coef_` would."""
        first, second = self.predict_log_proba(X).T
        return second - first
