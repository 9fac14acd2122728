"""Settings written as calls, such as `rbf(lengthscale=fixed(2))`. They are parsed, never evaluated."""

import ast
import inspect
import sys
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from torchmlpr.core.errors import InputError, unknown
from torchmlpr.core.parameters import fixed
from torchmlpr.core.text import shortened

Built = TypeVar("Built")

LONGEST, DEEPEST = 1_000_000, 100  # characters, since a fitted kernel lists a lengthscale for each column; and levels


def tree(text: str, what: str) -> ast.expr:
    if not isinstance(text, str):
        raise InputError(f"A {what} must be an object of its kind or an expression, not {text!r}.")
    if len(text) > LONGEST:
        raise InputError(f"The {what} has {len(text):,} characters, and at most {LONGEST:,} can be read.")
    try:
        root = ast.parse(f"({text}\n)", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        shown, cause = text if len(text) < 200 else f"{text[:60]}…", getattr(error, "msg", "it is nested too deeply")
        raise InputError(f'The {what} "{shown}" cannot be read: {cause}.') from None
    numbers = (node.value for node in ast.walk(root) if isinstance(node, ast.Constant) and isinstance(node.value, int))
    if any(number > sys.float_info.max for number in numbers):
        raise InputError(
            f'The {what} "{shortened(text)}" holds a number above 1e308, which is too large to compute with.'
        )
    level: list[ast.AST] = [root]
    for _ in range(DEEPEST + 2):  # a name and its context lie below the last operation
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise InputError(f"The {what} is nested too deeply: at most {DEEPEST} terms or brackets can follow each other.")
    return root


def value(node: ast.expr) -> Any:
    """A number, a fraction, a word, a list, or any of them in `fixed(...)`."""
    match node:
        case ast.Constant(constant):
            return constant
        case ast.Name(word):  # a bare column name needs no quotes inside the shell's
            return {"true": True, "false": False, "null": None}.get(word, word)
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
        case ast.BinOp(ast.Constant(int() | float() as top), ast.Div(), ast.Constant(int() | float() as bottom)):
            if bottom:
                return top / bottom
        case ast.List(items) | ast.Tuple(items):
            return [value(item) for item in items]
        case ast.Call(ast.Name("fixed"), [held], []):
            return fixed(value(held))
    raise InputError(f'"{ast.unparse(node)}" is not a value. Use a number, a column name, a list or fixed(...).')


def build(
    node: ast.expr, what: str, known: Mapping[str, Callable[..., Built]], *, nested: Collection[str] = ()
) -> Built:
    """Call the one of `known` that `name` or `name(...)` picks. `nested` arguments are passed on as text."""
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    name, by_case = ast.unparse(call.func), {key.lower(): key for key in known}
    if name.lower() not in by_case:
        raise unknown(what, name, known)
    function = known[by_case[name.lower()]]
    accepted = [p.name for p in inspect.signature(function).parameters.values() if p.kind is not p.VAR_KEYWORD]
    given = dict(zip(accepted[:1], call.args, strict=False)) | {str(each.arg): each.value for each in call.keywords}
    if len(given) < len(call.args) + len(call.keywords):
        raise InputError(f"Give the arguments of {name} by name, once each: {', '.join(accepted)}.")
    for key in given:
        if key not in accepted:
            raise unknown(f"{name} argument", key, accepted)
    arguments = {
        key: ast.unparse(item) if key in nested and not isinstance(item, ast.Constant) else value(item)
        for key, item in given.items()
    }
    try:
        return function(**arguments)
    except TypeError as error:
        raise InputError(f"The arguments of {name} do not fit: {error}.") from None
