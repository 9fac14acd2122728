"""Linear algebra that works in one buffer, and that says when it had to add jitter."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torchmlpr.core.errors import Note, NumericalError

_JITTERS = (0.0, 1e-12, 1e-10, 1e-8, 1e-6, 1e-5, 1e-4)  # as shares of the mean diagonal, tried in turn
_MOST_ROWS_AT_ONCE = 1500
_LEAF = 256  # rows, below which halving saves less than its calls cost
_GPU_PANEL = 1024
_SMALLEST_PIVOT = 50  # in units of rounding: a smaller pivot is noise that happened to be positive


def _panel_width(matrix: Tensor) -> int:
    """Wide enough for matrix products to run at full rate, narrow enough to waste few flops on corners."""
    return min(max(len(matrix) // 512 * 32, 96), _GPU_PANEL if matrix.is_cuda else _LEAF)


def _square_buffer(like: Tensor) -> Tensor:
    """An uninitialised n × n matrix. NumPy asks Linux for huge pages, which spares most of the page faults."""
    n = len(like)
    return like.new_empty(n, n) if like.is_cuda else torch.from_numpy(np.empty((n, n), like.detach().numpy().dtype))


def _cholesky_in_place(matrix: Tensor) -> bool:
    """Overwrite the upper triangle of a row-major matrix A with U, where A = UᵀU. False if it fails.

    On a large matrix, halves joined by matrix products beat some processors' own routine, and match the others'.
    """
    if not matrix.is_cuda and len(matrix) > _MOST_ROWS_AT_ONCE:
        return _cholesky_by_halves(matrix)
    failed = torch.empty((), dtype=torch.int32, device=matrix.device)
    torch.linalg.cholesky_ex(matrix.T, out=(matrix.T, failed))
    return not failed


def _half(matrix: Tensor) -> int:
    return len(matrix) // 128 * 64  # a multiple of the processor's own blocks


def _cholesky_by_halves(matrix: Tensor) -> bool:
    if len(matrix) <= 2 * _LEAF:
        corner, failed = torch.linalg.cholesky_ex(matrix.T)
        matrix.copy_(corner.T)
        return not failed
    half = _half(matrix)
    first, border, second = matrix[:half, :half], matrix[:half, half:], matrix[half:, half:]
    if not _cholesky_by_halves(first):
        return False
    _whiten_in_place(first, border)
    _subtract_gram(second, border)
    return _cholesky_by_halves(second)


def _whiten_in_place(upper: Tensor, values: Tensor) -> None:
    """values ← U⁻ᵀ values, posed so that row-major values need not be transposed in memory."""
    if len(upper) <= _LEAF:
        values.copy_(torch.linalg.solve_triangular(upper, values.T, upper=True, left=False).T)
        return
    half = _half(upper)
    _whiten_in_place(upper[:half, :half], values[:half])
    values[half:].addmm_(upper[:half, half:].T, values[:half], alpha=-1)
    _whiten_in_place(upper[half:, half:], values[half:])


def _subtract_gram(matrix: Tensor, rows: Tensor) -> None:
    """Take rowsᵀ rows from the upper triangle."""
    if len(matrix) <= _LEAF:
        matrix.addmm_(rows.T, rows, alpha=-1)
        return
    half = _half(matrix)
    _subtract_gram(matrix[:half, :half], rows[:, :half])
    matrix[:half, half:].addmm_(rows[:, :half].T, rows[:, half:], alpha=-1)
    _subtract_gram(matrix[half:, half:], rows[:, half:])


def has_sound_pivots(factor: Tensor, diagonal: Tensor) -> Tensor:
    """For a Cholesky factor and its matrix's diagonal, or for each of a stack of them."""
    floor = _SMALLEST_PIVOT * torch.finfo(factor.dtype).eps * diagonal
    return (factor.diagonal(dim1=-2, dim2=-1).square() > floor).all(-1)


def regular_cholesky(matrix: Tensor, diagonal: Tensor | None = None) -> Tensor | None:
    """The lower Cholesky factor, or None if the matrix is singular to within the rounding of `diagonal`."""
    factor, failed = torch.linalg.cholesky_ex(matrix)
    sound = not failed and has_sound_pivots(factor, matrix.diagonal() if diagonal is None else diagonal)
    return factor if sound else None


def guarded_cholesky(fill: Callable[[Tensor], None], diagonal: Tensor) -> tuple[Tensor, float]:
    """Factorise a symmetric matrix in one new buffer, with the least jitter that works.

    `fill(buffer)` writes the upper triangle, and the diagonal is then set from `diagonal`. Returns the upper
    factor U, with A + jitter · mean(diagonal) · I = UᵀU, and that relative jitter.
    """
    if not diagonal.sum().isfinite():
        raise NumericalError("The covariance matrix is not finite: a hyperparameter is too large or is NaN.")
    buffer = _square_buffer(diagonal)
    for jitter in _JITTERS:
        if 0 < jitter < torch.finfo(diagonal.dtype).eps:
            continue
        fill(buffer)
        buffer.diagonal().copy_(diagonal + jitter * diagonal.mean())
        if _cholesky_in_place(buffer) and has_sound_pivots(buffer, diagonal):
            return buffer, jitter
    raise NumericalError(
        f"The covariance matrix is not positive definite, even with {_JITTERS[-1]:g} of its diagonal added. "
        "Check that the kernel is a valid one and that not every variance is 0."
    )


def stacked_cholesky(stack: Tensor) -> tuple[Tensor, Tensor]:
    """Lower factors of (b, m, m) matrices, each with the least jitter that it needs, and those (b,) jitters.

    A matrix that no jitter mends gets a factor of NaN.
    """
    diagonals, jitters = stack.detach().diagonal(dim1=1, dim2=2), stack.new_zeros(len(stack))
    shifted = stack
    for jitter in (*(jitter for jitter in _JITTERS if jitter > torch.finfo(stack.dtype).eps), math.nan):
        lower, failed = torch.linalg.cholesky_ex(shifted)
        unsound = (failed > 0) | ~has_sound_pivots(lower, diagonals)
        if not unsound.any():
            return lower, jitters
        jitters = torch.where(unsound, jitter, jitters)
        shifted = stack + torch.diag_embed((jitters * diagonals.mean(1))[:, None].expand_as(diagonals))
    return lower + 0 * jitters[:, None, None], jitters


def jitter_notes(jitter: float) -> tuple[Note, ...]:
    """What to tell the user about the jitter that `guarded_cholesky` returned."""
    message = (
        f"The covariance matrix was singular, so a jitter of {jitter:g} times its mean diagonal was added, "
        "which acts as a little noise. A larger noise_variance avoids it."
    )
    return (Note("jitter", message, worrying=True),) if jitter else ()


def invert_factor_in_place(upper: Tensor) -> Tensor:
    """Overwrite U with U⁻¹, in n³/3 flops that are nearly all matrix products."""
    n, width = len(upper), _panel_width(upper)
    identity = torch.eye(width, dtype=upper.dtype, device=upper.device)
    for start in range(0, n, width):
        stop = min(start + width, n)
        corner, above, right = upper[start:stop, start:stop], upper[:start, start:stop], upper[start:stop, stop:]
        inverse = torch.linalg.solve_triangular(corner, identity[: stop - start, : stop - start], upper=True)
        above.copy_((above @ inverse).neg_())
        upper[:start, stop:].addmm_(above, right)
        right.copy_(inverse @ right)
        corner.copy_(inverse)
    return upper


def inverse_diagonal(upper: Tensor) -> Tensor:
    """The diagonal of (UᵀU)⁻¹. It uses U up."""
    return invert_factor_in_place(upper.triu_()).square_().sum(1)


def invert_in_place(upper: Tensor) -> Tensor:
    """Overwrite U with the upper triangle of (UᵀU)⁻¹ = U⁻¹U⁻ᵀ.

    `torch.cholesky_inverse` gives the same numbers, but needs a second buffer and is far slower.
    """
    n, width = len(upper), _panel_width(upper)
    invert_factor_in_place(upper)
    for start in range(0, n, width):
        stop = min(start + width, n)
        upper[:stop, start:stop] = upper[:stop, start:] @ upper[start:stop, start:].T
    return upper


def whiten(upper: Tensor, values: Tensor) -> Tensor:
    """U⁻ᵀ values, whose squared column norms are the quadratic forms in (UᵀU)⁻¹."""
    return torch.linalg.solve_triangular(upper.T, values, upper=False)


def solve(upper: Tensor, values: Tensor) -> Tensor:
    """(UᵀU)⁻¹ values. `torch.cholesky_solve` would copy the factor."""
    return torch.linalg.solve_triangular(upper, whiten(upper, values), upper=True)
