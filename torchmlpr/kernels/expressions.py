"""Kernels as text, such as `rbf + rbf * periodic(period=fixed(365.25))`. Nothing is ever evaluated."""

import ast
from collections.abc import Callable
from functools import partial
from typing import Any

from torchmlpr.core import syntax
from torchmlpr.core.errors import InputError
from torchmlpr.core.parameters import own_slots
from torchmlpr.core.slots import Slot
from torchmlpr.kernels.base import Kernel
from torchmlpr.kernels.composite import Product, Sum
from torchmlpr.kernels.dot_product import Constant, Linear, Polynomial, White
from torchmlpr.kernels.stationary import RBF, Matern, Periodic, RationalQuadratic

NAMED: dict[str, type[Kernel]] = {
    "rbf": RBF,
    "matern": Matern,
    "rational_quadratic": RationalQuadratic,
    "periodic": Periodic,
    "linear": Linear,
    "polynomial": Polynomial,
    "constant": Constant,
    "white": White,
}
_READABLE: dict[str, Callable[..., Kernel]] = {
    **NAMED,
    "matern12": partial(Matern, nu=0.5),
    "matern32": partial(Matern, nu=1.5),
    "matern52": partial(Matern, nu=2.5),
    "rq": RationalQuadratic,
    "rationalquadratic": RationalQuadratic,
}


def parse(expression: str) -> Kernel:
    """Build a kernel from names, `+`, `*`, brackets and arguments; the inverse of `str(kernel)`."""
    try:
        return _kernel(syntax.tree(expression, "kernel"))
    except RecursionError:
        raise InputError("The kernel expression is nested too deeply.") from None


def _kernel(node: ast.expr) -> Kernel:
    match node:
        case ast.BinOp(left, ast.Add(), right):
            return _kernel(left) + _kernel(right)
        case ast.BinOp(left, ast.Mult(), right):
            return _kernel(left) * _kernel(right)
        case ast.Constant(int() | float()) | ast.Call(ast.Name("fixed")):
            return Constant(syntax.value(node))
        case ast.Name() | ast.Call(ast.Name()):
            return syntax.build(node, "kernel", _READABLE)
    raise InputError(f'"{ast.unparse(node)}" is not a kernel. Use kernel names joined by + and *, as in rbf + linear.')


def write(kernel: Kernel, precision: str | None) -> str:
    """A kernel's expression, with numbers in the given format; None leaves the hyperparameters out.

    A user's own kernel or network is written by its class name, which `parse` does not know.
    """
    if isinstance(kernel, Sum):
        return " + ".join(write(term, precision) for term in kernel)
    if isinstance(kernel, Product):
        return " * ".join(f"({write(f, precision)})" if isinstance(f, Sum) else write(f, precision) for f in kernel)
    arguments = {name: _argument(value, precision) for name, value in kernel._arguments().items()}
    for slot in own_slots(kernel) if precision else ():
        if text := _hyperparameter(slot, str(precision)):
            arguments[slot.name] = text
    name = next((name for name, known in NAMED.items() if type(kernel) is known), type(kernel).__name__)
    return f"{name}({', '.join(f'{key}={text}' for key, text in arguments.items())})" if arguments else name


def _argument(value: Any, precision: str | None) -> str:
    if isinstance(value, Kernel):
        return write(value, precision)
    return repr(value) if isinstance(value, bool | int | float | list) else type(value).__name__


def _hyperparameter(slot: Slot, precision: str) -> str | None:
    held = slot.declared.learned and not slot.is_free
    if slot.record.given is None and not slot.record.sized:
        return "fixed(None)" if held else None
    numbers = [format(number, precision) for number in slot.value.reshape(-1).tolist()]
    if not numbers:
        return None
    text = numbers[0] if len(numbers) == 1 else f"[{', '.join(numbers)}]"
    return f"fixed({text})" if held else text
