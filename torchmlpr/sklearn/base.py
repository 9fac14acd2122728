"""What the estimators share: building their torch model, and handing it their inputs."""

import copy
from collections.abc import Iterator
from typing import Any, ClassVar

import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor, nn

from torchmlpr.core.arrays import without_tensors
from torchmlpr.core.parameters import Fixed
from torchmlpr.training import Callback, Trainer


class Estimator(BaseEstimator):
    """Its arguments are those of `_wraps`, and the `trainer` that fits it."""

    _wraps: ClassVar[type]
    model_: Any

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = getattr(self._wraps, "_takes_gaps", False)
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """With all tensors on the CPU, so that a pickle opens on a machine without a GPU."""
        state = super().__getstate__()
        moved = {id(tensor): _cpu_copy(tensor) for tensor in _gpu_tensors(state, set())}
        return copy.deepcopy(state, moved) if moved else state

    def _new_model(self) -> Any:
        """A torch model trains its kernel or basis in place, so it gets copies."""
        arguments = self.get_params(deep=False)
        del arguments["trainer"]
        return self._wraps(**copy.deepcopy(arguments))

    def _training_data(self, X: Any, y: Any, **checks: Any) -> tuple[Any, Any]:
        X, y = self._validated(X, y, reset=True, **checks)
        return self._named(X), y

    def _rows(self, X: Any, *, fitting: bool = False, **checks: Any) -> Any:
        if not fitting:
            check_is_fitted(self)
        return self._named(self._validated(X, reset=fitting, **checks))

    def _validated(self, X: Any, *y: Any, reset: bool, **checks: Any) -> Any:
        """Of a DataFrame only the names are checked, since the model reads its categories and dates."""
        if reset and hasattr(self, "model_"):  # if this fit fails, the old model must not be used with the new columns
            del self.model_
        finite = "allow-nan" if self.__sklearn_tags__().input_tags.allow_nan else True
        X, *y = map(without_tensors, (X, *y))  # type: ignore[assignment]
        is_frame = isinstance(X, pd.DataFrame)
        return validate_data(self, X, *y, reset=reset, skip_check_array=is_frame, ensure_all_finite=finite, **checks)

    def _named(self, X: Any) -> Any:
        """The model finds columns by name and scikit-learn by position, so they get the names they had in `fit`."""
        names = getattr(self, "feature_names_in_", None)
        if names is None and not isinstance(X, pd.DataFrame):
            return X
        return pd.DataFrame(X).set_axis([f"x{i}" for i in range(X.shape[1])] if names is None else names, axis=1)


def _gpu_tensors(value: Any, seen: set[int]) -> Iterator[Tensor]:
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, Tensor) and value.is_cuda:
        yield value
    held = vars(value) if isinstance(value, nn.Module | Fixed | Trainer | Callback) else value
    for each in held.values() if isinstance(held, dict) else held if isinstance(held, list | tuple) else ():
        yield from _gpu_tensors(each, seen)


def _cpu_copy(tensor: Tensor) -> Tensor:
    values = tensor.detach().cpu()
    return nn.Parameter(values, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else values


def array(values: Tensor) -> NDArray[Any]:
    """A copy, so that no change to it reaches the model. A single number comes as a NumPy scalar."""
    return values.numpy(force=True).copy()[()]
