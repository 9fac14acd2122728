"""Reverse-mode autograd put to some less usual uses."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from torchmlpr.core.errors import InputError

Result = TypeVar("Result")


def pull_back(
    output: Tensor, weights: Tensor, inputs: Sequence[Tensor], *, create_graph: bool = False
) -> Sequence[Tensor | None]:
    """The gradient of Σ weights · output for each input, or None for an input that plays no part."""
    wanted = [tensor for tensor in inputs if tensor.requires_grad]
    if not output.requires_grad or not wanted:
        return [None] * len(inputs)
    # Passing `grad_outputs` instead would import SymPy, which takes longer than a typical fit.
    total = _Seed.apply(output, weights)
    found = iter(torch.autograd.grad(total, wanted, allow_unused=True, retain_graph=True, create_graph=create_graph))
    return [next(found) if tensor.requires_grad else None for tensor in inputs]


class _Seed(torch.autograd.Function):
    """A scalar whose gradient for `output` is `weights`. Its value is never read, so it is not computed."""

    @staticmethod
    def forward(ctx: torch.autograd.function.FunctionCtx, output: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(weights)
        return output.new_zeros(())

    @staticmethod
    def backward(ctx: torch.autograd.function.FunctionCtx, *_: Tensor) -> tuple[Tensor, None]:
        return ctx.saved_tensors[0], None  # type: ignore[attr-defined]


def with_gradients(value: Tensor, inputs: Sequence[Tensor], gradients: Sequence[Tensor], *, refusal: str) -> Tensor:
    """A scalar whose gradients for `inputs` are already known. A second derivative is met with the `refusal`."""
    return _Known.apply(value.detach(), [gradient.detach() for gradient in gradients], refusal, *inputs)


class _Known(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, gradients: list[Tensor], refusal: str, *_: Tensor) -> Tensor:
        ctx.gradients, ctx.refusal = gradients, refusal
        return value.clone()

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise InputError(ctx.refusal)
        return None, None, None, *(outer[0] * gradient for gradient in ctx.gradients)


def jacobian(output: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """∂output/∂θᵢ for every entry of the parameters, flattened and in order, as (entries, *output.shape)."""
    sizes = [parameter.numel() for parameter in parameters]
    table = output.new_zeros(sum(sizes), *output.shape)
    rows = dict(zip(map(id, parameters), table.split(sizes), strict=True))
    for parameter, entry, tangent in tangents(output, parameters):
        rows[id(parameter)][entry] = tangent
    return table


def tangents(output: Tensor, parameters: Sequence[Tensor]) -> Iterator[tuple[Tensor, int, Tensor]]:
    """Yield (θ, i, ∂output/∂θᵢ) for each entry of each parameter that `output` depends on.

    The gradient of Σ u · output is linear in u, so differentiating it for u gives the Jacobian's columns.
    Forward-mode autograd would do the same, but not every operation in a user's kernel supports it.
    """
    probe = torch.zeros_like(output, requires_grad=True)
    gradients = pull_back(output, probe, parameters, create_graph=True)
    for parameter, gradient in zip(parameters, gradients, strict=True):
        if gradient is not None and gradient.requires_grad:
            for index, entry in enumerate(gradient.reshape(-1)):
                (tangent,) = torch.autograd.grad(entry, probe, retain_graph=True, allow_unused=True)
                if tangent is not None:
                    yield parameter, index, tangent


class _Caller(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, function: Callable[[], Result]) -> Result:
        return function()


def call_with(module: nn.Module, values: dict[str, Tensor], function: Callable[[], Result]) -> Result:
    """Run `function` while the module's named parameters are replaced by `values`."""
    replaced = {f"module.{name}": value for name, value in values.items()}
    return torch.func.functional_call(_Caller(module), replaced, (function,))


def add_to(totals: Sequence[Tensor], gradients: Sequence[Tensor | None]) -> None:
    """Add each gradient that `pull_back` found to its total, in place."""
    for total, gradient in zip(totals, gradients, strict=True):
        if gradient is not None:
            total += gradient
