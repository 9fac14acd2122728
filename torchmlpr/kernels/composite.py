"""Kernels made of other kernels."""

import functools
import itertools
import operator
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from torchmlpr.core.errors import InputError
from torchmlpr.data.columns import Columns, expand_categories
from torchmlpr.kernels.base import Dims, Kernel, leaves_of
from torchmlpr.kernels.start import Start
from torchmlpr.kernels.stationary import RBF, Periodic, Stationary

_MOST_TERMS = 32  # that a product is multiplied out into
_SCALE_STEP = 8.0  # between the starting lengthscales of like terms, and of a cycle's envelope


class Composite(Kernel):
    """A kernel whose value is an operation on its parts, which `k[i]`, `len(k)` and iteration reach."""

    _parts_name: str

    def __init__(self, parts: Iterable[Kernel]) -> None:
        super().__init__()
        flat: list[Kernel] = []
        for part in parts:
            if not isinstance(part, Kernel):
                raise InputError(f"{type(self).__name__} takes a list of kernels, but was given {part!r}.")
            flat.extend(part if isinstance(part, type(self)) else [part])
        if not flat:
            raise InputError(f"{type(self).__name__} needs at least one kernel.")
        self.add_module(self._parts_name, nn.ModuleList(flat))

    def __iter__(self) -> Iterator[Kernel]:
        return iter(getattr(self, self._parts_name))

    def __len__(self) -> int:
        return len(getattr(self, self._parts_name))

    def __getitem__(self, index: int) -> Kernel:
        return list(self)[index]

    def _inner(self) -> Iterable[Kernel]:
        return self

    def _embed(self, x: Tensor, columns: Columns) -> list[Tensor]:
        return [features for part in self for features in part._embed(x, columns)]

    def _arguments(self) -> dict[str, Any]:
        return {self._parts_name: list(self)}


class Sum(Composite):
    """The sum of `terms`: independent effects that add up. Written `a + b`."""

    terms: nn.ModuleList
    _parts_name = "terms"

    def __init__(self, terms: Iterable[Kernel]) -> None:
        super().__init__(terms)

    def _combine(self, tables: Iterator[Tensor]) -> Tensor:
        return functools.reduce(operator.add, (term._combine(tables) for term in self))

    def _start(self, start: Start) -> None:
        """Terms that would start alike could never part, so each starts shorter and weaker than the last."""
        self._columns = start.columns
        seen: Counter[object] = Counter()
        for index, term in enumerate(self):
            kind = tuple(_kind(leaf) for leaf in leaves_of(term))
            share = 1.0 if start.hold_variance and index == 0 else 1 / len(self) / _SCALE_STEP ** seen[kind]
            stretch = start.stretch / _SCALE_STEP ** seen[kind]
            hold = start.hold_variance and index == 0
            term._start(replace(start, variance=start.variance * share, stretch=stretch, hold_variance=hold))
            seen[kind] += 1


def _kind(leaf: Kernel) -> object:
    smooth = isinstance(leaf, Stationary) and not isinstance(leaf, Periodic)
    return Stationary if smooth else type(leaf), leaf.dims


class Product(Composite):
    """The product of `factors`: effects that modulate each other. Written `a * b`.

    One variance sets the size of the whole, so those of the later factors default to a held 1.
    """

    factors: nn.ModuleList
    _parts_name = "factors"

    def __init__(self, factors: Iterable[Kernel]) -> None:
        super().__init__(factors)

    def _combine(self, tables: Iterator[Tensor]) -> Tensor:
        return functools.reduce(operator.mul, (factor._combine(tables) for factor in self))

    def _start(self, start: Start) -> None:
        self._columns = start.columns
        if any(isinstance(leaf, Periodic) for leaf in leaves_of(self)):  # a cycle should start out persistent
            start = replace(start, stretch=start.stretch * _SCALE_STEP, shrink=None)
        for index, factor in enumerate(self):
            factor._start(replace(start, variance=1.0, hold_variance=True) if index else start)


def run_network(network: nn.Module, x: Tensor) -> Tensor:
    """A user's features as (n, m) in the dtype of x, computed in the network's own."""
    dtype = next((weight.dtype for weight in network.parameters()), x.dtype)
    try:
        features = network(x.to(dtype)).to(x.dtype)
    except RuntimeError as error:
        raise InputError(f"The network failed on inputs of shape {tuple(x.shape)}: {error}") from error
    return features[:, None] if features.ndim == 1 else features.flatten(1)


class Deep(Kernel):
    """kernel(network(x), network(x')): a kernel, by default an RBF, over the features of any `nn.Module`.

    The network gets the chosen columns unscaled, with categories one-hot, in its own dtype, and runs once
    per evaluation. Its mode and weights are yours: `fit` trains them and never resets them.
    """

    def __init__(self, network: nn.Module, *, kernel: Kernel | None = None, dims: Dims = None) -> None:
        super().__init__(dims=dims)
        if not isinstance(network, nn.Module) or not isinstance(kernel, Kernel | None):
            raise InputError("Deep takes an nn.Module as its network, and a Kernel as its kernel.")
        self.network = network
        self.kernel = RBF() if kernel is None else kernel

    def _inner(self) -> Iterable[Kernel]:
        return [self.kernel]

    def _features(self, x: Tensor, levels: list[int]) -> Tensor:
        return run_network(self.network, expand_categories(x, levels, spare=False)[0])

    def _embed(self, x: Tensor, columns: Columns) -> list[Tensor]:
        # The network's width is set, so it goes on reading the levels that it first met.
        features = self._features(*self._select(x, self._columns or columns))
        return self.kernel._embed(features, Columns.numbered(features.shape[1], "feature"))

    def _combine(self, tables: Iterator[Tensor]) -> Tensor:
        return self.kernel._combine(tables)

    def _start(self, start: Start) -> None:
        if start.reset or self._columns is None:
            self._columns = start.columns
        with torch.no_grad():
            features = self._features(*self._select(start.x, self._columns))
        columns = Columns.numbered(features.shape[1], "feature")
        self.kernel._start(replace(start, x=features, columns=columns, shrink=None, periods=[]))

    def _arguments(self) -> dict[str, Any]:
        return {"network": self.network, "kernel": self.kernel} | super()._arguments()


def terms_of(kernel: Kernel) -> list[Kernel]:
    return list(kernel) if isinstance(kernel, Sum) else [kernel]


def multiplied_out(kernel: Kernel, numbers: Iterator[int] | None = None) -> list[tuple[int, ...]]:
    """For each term of the expanded kernel, the numbers of the leaves that are its factors."""
    numbers = itertools.count() if numbers is None else numbers
    if isinstance(kernel, Sum):
        return [term for part in kernel for term in multiplied_out(part, numbers)]
    if isinstance(kernel, Product):
        choices = itertools.product(*(multiplied_out(factor, numbers) for factor in kernel))
        return [sum(choice, ()) for choice in itertools.islice(choices, _MOST_TERMS)]
    return multiplied_out(kernel.kernel, numbers) if isinstance(kernel, Deep) else [(next(numbers),)]
