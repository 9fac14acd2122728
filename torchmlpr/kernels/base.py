"""The Kernel base class.

Every kernel is evaluated in three stages, which is what lets inference work tile by tile:

1. `_embed` maps the n rows to features, once, giving one tensor for each leaf of the kernel's tree.
2. Each leaf's `_pairs` makes a table from two sets of its features: squared distances or dot products.
3. `_combine` turns those tables into covariances, cell by cell.

`Embedded` holds the result of the first stage, and runs the other two. Those also take stacks: features (b, n, f) and
(b, m, f) give (b, n, m).
"""

import numbers
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchmlpr.core.checks import device_of
from torchmlpr.core.errors import InputError
from torchmlpr.core.parameters import Parametrized, own_slots
from torchmlpr.core.stored import Stored, stored
from torchmlpr.data.columns import Columns, expand_categories
from torchmlpr.kernels.start import Start

Dims = int | str | Sequence[int | str] | None

_DIAGONAL_BLOCK = 128
_SETTINGS = ("nu", "degree", "ard", "dims")  # the hyperparameters mean nothing without them, so they are saved too
_USUAL = (("ard", True), ("dims", None))


class Kernel(Parametrized):
    """A covariance function. `k(x1, x2)` is a dense (n, m) tensor, and `+` and `*` compose kernels.

    `dims` picks the columns that it reads, by position or name; None means all. For a kernel of your own,
    subclass `Stationary` and write `profile`, or subclass this and write `covariance`.
    """

    _stored = stored(Stored("columns", "_columns", Columns.from_json), Stored("settings", "_settings"))
    _like: Tensor
    _fits = 0  # how many have changed it, by which a model can tell that another has

    def __init__(self, *, dims: Dims = None, **hyperparameters: Any) -> None:
        super().__init__()
        self.dims = as_dims(dims)
        self._columns: Columns | None = None
        self.register_buffer("_like", torch.zeros(0, dtype=torch.float64), persistent=False)
        for name, value in hyperparameters.items():
            if name not in self._records:
                raise TypeError(f'{type(self).__name__} has no argument "{name}".')
            setattr(self, name, value)

    def covariance(self, x1: Tensor, x2: Tensor) -> Tensor:
        """The (n, m) covariances between two sets of rows, given the chosen columns with categories one-hot."""
        raise NotImplementedError(f"{type(self).__name__} must define covariance(x1, x2).")

    def forward(self, x1: Any, x2: Any = None) -> Tensor:
        """The covariances between the rows of `x1` and of `x2`, or among those of `x1`."""
        columns = self._columns_for(x1)
        a = columns.encode(x1, "x1").to(self._like)
        if x2 is None:
            return Embedded.of(self, a, columns).gram().to(device_of(x1))
        both = Embedded.of(self, torch.cat([a, columns.encode(x2, "x2").to(a)]), columns)
        return both[: len(a)].cross(both[len(a) :]).to(device_of(x1))

    def diag(self, x: Any) -> Tensor:
        """The diagonal of `k(x)`, without forming the matrix."""
        columns = self._columns_for(x)
        return Embedded.of(self, columns.encode(x).to(self._like), columns).diagonal().to(device_of(x))

    def __add__(self, other: "Kernel | float") -> "Kernel":
        return _compose("+", self, other)

    def __radd__(self, other: float) -> "Kernel":
        return self if other == 0 else _compose("+", other, self)  # the built-in `sum` starts from 0

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        return _compose("*", self, other)

    def __rmul__(self, other: float) -> "Kernel":
        return _compose("*", other, self)

    def __format__(self, specification: str) -> str:
        """The kernel's expression; `f"{k:.3g}"` rounds its numbers."""
        from torchmlpr.kernels.expressions import write

        return write(self, specification or ".14g")

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        return format(self, ".4g")

    def _inner(self) -> Iterable["Kernel"]:
        """The kernels that it is made of. A leaf has none."""
        return ()

    def _embed(self, x: Tensor, columns: Columns) -> list[Tensor]:
        return [self._features(*self._select(x, columns))]

    def _features(self, x: Tensor, levels: list[int]) -> Tensor:
        """A leaf's features from its own columns; `levels` counts each one's categories, 0 for a number."""
        return expand_categories(x, levels)[0]

    def _pairs(self, a: Tensor, b: Tensor) -> Tensor:
        if a.ndim == 2:
            return self.covariance(a, b)
        try:
            return torch.vmap(self.covariance)(a, b)
        except RuntimeError:  # it branches on values, say
            return torch.stack(list(map(self.covariance, a, b)))

    def _own_pairs(self, a: Tensor) -> Tensor:
        """What `_pairs` gives for each row with itself, as (n,)."""
        return torch.cat([self._pairs(block, block).diagonal() for block in a.split(_DIAGONAL_BLOCK)])

    def _combine(self, tables: Iterator[Tensor]) -> Tensor:
        return next(tables)

    def _coordinates(self, features: Tensor) -> Tensor | None:
        """Where a leaf's rows lie for a search for neighbours, if its features are no good for that."""
        return None

    _between_rows = 1.0  # what two rows with equal features share, of a leaf's diagonal

    def _columns_for(self, x: Any) -> Columns:
        """The columns of the data that the kernel was started on, if `x` can be read as those."""
        known = self._columns
        return known if known is not None and known.named else Columns.of(x)

    def _positions(self, columns: Columns) -> list[int]:
        return columns.positions(self.dims)

    def _select(self, x: Tensor, columns: Columns) -> tuple[Tensor, list[int]]:
        positions = self._positions(columns)
        return x if self.dims is None else x[:, positions], [columns.levels[i] for i in positions]

    def _own(self, x: Tensor, columns: Columns | None) -> Tensor | None:
        """The columns of x that a leaf reads, or None if it reads other ones, as behind a network."""
        return self._select(x, columns)[0] if columns is not None and columns == self._columns else None

    def _start(self, start: Start) -> None:
        """Size the hyperparameters for these data, and start those that were left None."""
        self._columns = start.columns
        typical = self._typical(start)
        for slot in own_slots(self):
            value = typical.get(slot.name, torch.ones_like(torch.tensor(slot.record.given or 1.0)))
            hold = start.hold_variance and slot.name == self._amplitude
            slot.start(torch.as_tensor(value, dtype=torch.float64), reset=start.reset, hold=hold)

    _amplitude = "variance"  # the hyperparameter that a product holds in its later factors

    def _typical(self, start: Start) -> dict[str, Tensor | float]:
        """The value that the data suggest for each hyperparameter that has units."""
        return {"variance": start.variance}

    def _arguments(self) -> dict[str, Any]:
        """Those that its expression shows, which leaves out the usual values of `ard` and `dims`."""
        settings = self._settings | {"dims": None if self.dims is None else list(self.dims)}
        return {name: value for name, value in settings.items() if (name, value) not in _USUAL}

    def _entry_names(self, name: str) -> list[str]:
        return [] if self._columns is None else [self._columns[i].name for i in self._positions(self._columns)]

    @property
    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SETTINGS if hasattr(self, name)}

    @_settings.setter
    def _settings(self, settings: dict[str, Any]) -> None:
        for name in set(_SETTINGS) & set(settings):
            setattr(self, name, as_dims(settings[name]) if name == "dims" else settings[name])


@dataclass(frozen=True)
class Embedded:
    """Rows as a kernel reads them. Indexing picks rows, and an index of shape (b, m) gives b stacks of m rows."""

    kernel: Kernel
    features: Sequence[Tensor]  # (n, f) for each leaf of the kernel

    @classmethod
    def of(cls, kernel: Kernel, x: Tensor, columns: Columns) -> "Embedded":
        return cls(kernel, kernel._embed(x, columns))

    def __len__(self) -> int:
        return len(self.features[0])

    def __getitem__(self, index: Any) -> "Embedded":
        return Embedded(self.kernel, [each[index] for each in self.features])

    def detached(self, index: Any = slice(None), *, trainable: bool = True) -> "Embedded":
        """These rows as the start of a new graph, for the gradients of those features that have one."""
        parts = [each.detach()[index].requires_grad_(trainable and each.requires_grad) for each in self.features]
        return Embedded(self.kernel, parts)

    @property
    def leaves(self) -> list[Kernel]:
        return leaves_of(self.kernel)

    @property
    def parameters(self) -> list[Tensor]:
        """Those that the last two stages can read. A network's reach them only through the features."""
        return list({id(tensor): tensor for leaf in self.leaves for tensor in leaf.parameters()}.values())

    def tables(self, other: "Embedded") -> list[Tensor]:
        """Each leaf's squared distances or dot products between these rows and the others."""
        return [leaf._pairs(a, b) for leaf, a, b in zip(self.leaves, self.features, other.features, strict=True)]

    def combined(self, tables: Iterable[Tensor]) -> Tensor:
        return self.kernel._combine(iter(tables))

    def cross(self, other: "Embedded") -> Tensor:
        """The (n, m) covariances with other rows. White noise adds nothing, even where a row is among both."""
        return self.combined(self.tables(other))

    def diagonal(self, *, white: bool = True) -> Tensor:
        """The (n,) variances. `white=False` leaves out white noise, which no other row shares."""
        own = ((leaf, leaf._own_pairs(each)) for leaf, each in zip(self.leaves, self.features, strict=True))
        return self.combined(pairs if white else pairs * leaf._between_rows for leaf, pairs in own)

    def gram(self) -> Tensor:
        """The (n, n) covariances among these rows."""
        return self.cross(self).diagonal_scatter(self.diagonal())


def leaves_of(kernel: Kernel) -> list[Kernel]:
    """The kernels at the ends of its tree of sums, products and networks, from left to right."""
    return [leaf for inner in kernel._inner() for leaf in leaves_of(inner)] or [kernel]


def as_dims(dims: Dims) -> tuple[int | str, ...] | None:
    if dims is None:
        return None
    try:
        chosen = [dims] if isinstance(dims, str | numbers.Integral) else list(dims)  # type: ignore[arg-type]
        if any(isinstance(dim, bool) for dim in chosen):
            raise TypeError
        return tuple(str(dim) if isinstance(dim, str) else operator.index(dim) for dim in chosen)
    except TypeError:
        raise InputError(f"dims must be a list of column positions or names, not {dims!r}.") from None


def _compose(sign: str, *operands: Kernel | float) -> Kernel:
    from torchmlpr.kernels.composite import Product, Sum
    from torchmlpr.kernels.dot_product import Constant

    if not all(isinstance(operand, Kernel | numbers.Real) for operand in operands):
        return NotImplemented
    kernels = [operand if isinstance(operand, Kernel) else Constant(variance=operand) for operand in operands]
    return Sum(kernels) if sign == "+" else Product(kernels)
