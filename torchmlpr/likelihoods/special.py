"""The distribution functions that PyTorch lacks, or cannot differentiate, from SciPy."""

from typing import Any

import torch
from torch import Tensor

_NUDGE = 1e-6  # relative, for derivatives


class _FromScipy(torch.autograd.Function):
    """A function of `scipy.special`, cell by cell on the CPU, with derivatives by central differences."""

    @staticmethod
    def forward(ctx: Any, name: str, *arguments: Tensor) -> Tensor:
        ctx.name = name
        ctx.save_for_backward(*arguments)
        return _evaluated(name, *arguments)

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        arguments, gradients = ctx.saved_tensors, list[Tensor | None]([None])
        for index, (value, is_wanted) in enumerate(zip(arguments, ctx.needs_input_grad[1:], strict=True)):
            if not is_wanted:
                gradients.append(None)
                continue
            step = _NUDGE * value.double().abs().clamp_min(1e-300)
            ahead, behind = (
                _evaluated(ctx.name, *arguments[:index], value + sign * step, *arguments[index + 1 :])
                for sign in (1, -1)
            )
            gradients.append((outer[0] * (ahead - behind) / (2 * step)).nan_to_num(0.0, 0.0, 0.0).to(value))
        return tuple(gradients)


def _evaluated(name: str, *arguments: Tensor) -> Tensor:
    from scipy import special

    values = getattr(special, name)(*(each.detach().cpu().double().numpy() for each in arguments))
    return torch.as_tensor(values).to(arguments[-1].device)


def _called(name: str, *arguments: Tensor) -> Tensor:
    return _FromScipy.apply(name, *torch.broadcast_tensors(*arguments))


def gamma_tail(shape: Tensor, x: Tensor, *, upper: bool) -> Tensor:
    """The probability that a gamma variable of scale 1 is below x, or with `upper` above it."""
    return _called("gammaincc" if upper else "gammainc", shape, x)


def beta_tail(a: Tensor, b: Tensor, logit: Tensor, *, upper: bool) -> Tensor:
    """The probability that a beta variable's logit is below this one, or with `upper` above it."""
    return _called("betainc", b, a, (-logit).sigmoid()) if upper else _called("betainc", a, b, logit.sigmoid())


def student_tail(df: Tensor, t: Tensor, *, upper: bool) -> Tensor:
    """The probability that Student's t is below this value, or with `upper` above it."""
    return _called("stdtr", df, -t if upper else t)


def log_beta(a: Tensor, b: Tensor) -> Tensor:
    return a.lgamma() + b.lgamma() - (a + b).lgamma()
