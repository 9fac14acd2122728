"""Kernels as text, such as `rbf + rbf * periodic(period=fixed(365.25))`. Nothing is ever evaluated."""

import ast
import inspect
from functools import partial
from typing import Any

from torchmlpr.core.errors import InputError, unknown
from torchmlpr.core.parameters import Hyperparameter, fixed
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
_READABLE: dict[str, Any] = NAMED | {
    "matern12": partial(Matern, nu=0.5),
    "matern32": partial(Matern, nu=1.5),
    "matern52": partial(Matern, nu=2.5),
    "rq": RationalQuadratic,
    "rationalquadratic": RationalQuadratic,
}


def parse(expression: str) -> Kernel:
    """Build a kernel from names, `+`, `*`, brackets and arguments; the inverse of `str(kernel)`."""
    if not isinstance(expression, str):
        raise InputError(f"A kernel must be a Kernel or an expression such as 'rbf + linear', not {expression!r}.")
    try:
        return _kernel(ast.parse(f"({expression}\n)", mode="eval").body)
    except (SyntaxError, UnicodeError) as error:
        reason = getattr(error, "msg", error)
        raise InputError(f'The kernel expression "{expression}" cannot be read: {reason}.') from None
    except (RecursionError, MemoryError):
        raise InputError("The kernel expression is nested too deeply.") from None


def parse_value(text: str) -> Any:
    """A hyperparameter's value as an expression writes it: a number, a list, a word or `fixed(...)`."""
    try:
        return _value(ast.parse(text.strip(), mode="eval").body)
    except SyntaxError:
        raise InputError(f'"{text}" is not a value. Use a number or fixed(number).') from None


def _kernel(node: ast.expr) -> Kernel:
    match node:
        case ast.BinOp(left, ast.Add(), right):
            return _kernel(left) + _kernel(right)
        case ast.BinOp(left, ast.Mult(), right):
            return _kernel(left) * _kernel(right)
        case ast.Constant(int() | float()) | ast.Call(ast.Name("fixed")):
            return Constant(_value(node))
        case ast.Name(name):
            return _build(name, [], {})
        case ast.Call(ast.Name(name), arguments, keywords):
            named = {str(keyword.arg): _value(keyword.value) for keyword in keywords}
            return _build(name, [_value(argument) for argument in arguments], named)
    raise InputError(f'"{ast.unparse(node)}" is not a kernel. Use kernel names joined by + and *, as in rbf + linear.')


def _build(name: str, positional: list[Any], named: dict[str, Any]) -> Kernel:
    if name.lower() not in _READABLE:
        raise unknown("kernel", name, _READABLE)
    build = _READABLE[name.lower()]
    accepted = [p.name for p in inspect.signature(build).parameters.values() if p.kind is not p.VAR_KEYWORD]
    for argument in named:
        if argument not in accepted:
            raise unknown(f"{name} argument", argument, accepted)
    try:
        return build(*positional, **named)
    except TypeError:
        raise InputError(f"Give the arguments of {name} by name, once each: {', '.join(accepted)}.") from None


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(word):  # a bare column name needs no quotes inside the shell's
            return {"true": True, "false": False, "null": None}.get(word, word)
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
        case ast.BinOp(ast.Constant(int() | float() as top), ast.Div(), ast.Constant(int() | float() as bottom)):
            if bottom:
                return top / bottom
        case ast.List(items) | ast.Tuple(items):
            return [_value(item) for item in items]
        case ast.Call(ast.Name("fixed"), [held], []):
            return fixed(_value(held))
    raise InputError(f'"{ast.unparse(node)}" is not a value. Use a number, a column name, a list or fixed(...).')


def write(kernel: Kernel, precision: str | None) -> str:
    """A kernel's expression, with numbers in the given format; None leaves the hyperparameters out.

    A user's own kernel or network is written by its class name, which `parse` does not know.
    """
    if isinstance(kernel, Sum):
        return " + ".join(write(term, precision) for term in kernel)
    if isinstance(kernel, Product):
        return " * ".join(f"({write(f, precision)})" if isinstance(f, Sum) else write(f, precision) for f in kernel)
    arguments = {name: _argument(value, precision) for name, value in kernel._arguments().items()}
    for declared in kernel._declared() if precision else ():
        if text := _hyperparameter(kernel, declared, str(precision)):
            arguments[declared.name] = text
    name = next((name for name, known in NAMED.items() if type(kernel) is known), type(kernel).__name__)
    return f"{name}({', '.join(f'{key}={text}' for key, text in arguments.items())})" if arguments else name


def _argument(value: Any, precision: str | None) -> str:
    if isinstance(value, Kernel):
        return write(value, precision)
    return repr(value) if isinstance(value, bool | int | float | list) else type(value).__name__


def _hyperparameter(kernel: Kernel, declared: Hyperparameter, precision: str) -> str | None:
    record = kernel._records[declared.name]
    held = declared.learned and not getattr(kernel, declared.stored).requires_grad
    if record.given is None and not record.sized:
        return "fixed(None)" if held else None
    numbers = [format(number, precision) for number in getattr(kernel, declared.name).reshape(-1).tolist()]
    if not numbers:
        return None
    text = numbers[0] if len(numbers) == 1 else f"[{', '.join(numbers)}]"
    return f"fixed({text})" if held else text
