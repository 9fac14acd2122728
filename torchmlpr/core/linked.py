"""A tensor that was computed from a parameter, and that passes edits in place back to it.

A hyperparameter is stored without units, so reading it gives a new tensor, and `kernel.lengthscale[0] = 3` would
edit only that. The subclass here overrides just the methods that write or that give a view. It does not intercept
torch's functions, so arithmetic runs at full speed and returns plain tensors.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_VIEWS = "__getitem__ detach view view_as reshape flatten ravel squeeze unsqueeze select narrow unbind split chunk t"
_AUGMENTED = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")


class Linked(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    _write: Callable[[Tensor, Tensor], None] | None = None
    _whole: "Linked | None" = None  # of which this is a view

    @property
    def data(self) -> Tensor:
        return self._linked_view(Tensor.data.__get__(self))  # type: ignore[attr-defined]

    @data.setter
    def data(self, values: Tensor) -> None:
        self._edit(lambda own: Tensor.data.__get__(own).copy_(values))  # type: ignore[attr-defined]

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        """A copy that is to be optimised is a variable of its own."""
        if requires_grad and not self.requires_grad:
            self._write = self._whole = None
        return super().requires_grad_(requires_grad)

    def _linked_view(self, view: Any) -> Any:
        if isinstance(view, tuple):
            return tuple(map(self._linked_view, view))
        if view is not self:
            view.__class__, view._whole = Linked, self if self._whole is None else self._whole
        return view

    def _edit(self, change: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        whole = self if self._whole is None else self._whole
        before = Tensor.detach(whole).clone()
        result = change(self, *arguments, **options)
        if whole._write is not None and whole.shape == before.shape and (changed := whole != before).any():
            whole._write(Tensor.detach(whole), changed)
        return result

    # It prints, copies and pickles as a plain tensor.

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return repr(self.as_subclass(Tensor))

    def __format__(self, specification: str) -> str:
        return format(self.as_subclass(Tensor), specification)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return Tensor.detach(self).clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return Tensor.detach(self).requires_grad_(self.requires_grad).__reduce_ex__(protocol)


def linked(values: Tensor, write: Callable[[Tensor, Tensor], None]) -> Tensor:
    """Make a new tensor call `write(values, changed)` after each edit in place, with a mask of what changed."""
    if type(values) is Tensor:  # another subclass, as in tracing, has to stay what it is
        values.__class__ = Linked
        values._write = write  # type: ignore[attr-defined]
    return values


def _editing(method: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(method)(lambda self, *arguments, **options: self._edit(method, *arguments, **options))


def _viewing(method: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(method)(
        lambda self, *arguments, **options: self._linked_view(method(self, *arguments, **options))
    )


for _name in dir(Tensor):
    if _name == "__setitem__" or (_name.endswith("_") and not _name.startswith("_") and _name not in vars(Linked)):
        setattr(Linked, _name, _editing(getattr(Tensor, _name)))
for _name in _VIEWS.split():
    setattr(Linked, _name, _viewing(getattr(Tensor, _name)))
for _name in _AUGMENTED:  # `value *= 2` makes a new tensor, which changes a module only if it is assigned to one
    setattr(Linked, f"__i{_name}__", getattr(Tensor, f"__{_name}__"))
