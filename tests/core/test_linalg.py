import pytest
import torch
from torch.testing import assert_close

from torchmlpr import NumericalError
from torchmlpr.core.linalg import guarded_cholesky, invert_in_place, solve


def factorise(matrix):
    """The lower triangle is poisoned, since nothing may read it."""
    poisoned = matrix + torch.full_like(matrix, torch.nan).tril(-1)
    return guarded_cholesky(lambda buffer: buffer.copy_(poisoned), matrix.diagonal())


@pytest.mark.parametrize("n", [1, 5, 96, 97, 300, 1601])
def test_the_in_place_factor_and_inverse_match_torch(n):
    root = torch.randn(n, n, dtype=torch.float64, generator=torch.Generator().manual_seed(n))
    matrix = root @ root.T / n + torch.eye(n)
    upper, jitter = factorise(matrix)
    assert jitter == 0
    assert_close(upper.triu(), torch.linalg.cholesky(matrix).T, rtol=1e-9, atol=1e-12)
    assert_close(solve(upper, root[:, :1]), torch.linalg.solve(matrix, root[:, :1]), rtol=1e-9, atol=1e-12)
    assert invert_in_place(upper) is upper
    assert_close(upper.triu(), torch.linalg.inv(matrix).triu(), rtol=1e-9, atol=1e-12)


def test_a_singular_matrix_gets_a_small_jitter_at_any_scale():
    assert [factorise(scale * torch.ones(4, 4, dtype=torch.float64))[1] for scale in (1e-20, 1e20)] == [1e-12, 1e-12]


@pytest.mark.parametrize(("n", "row"), [(2, 0), (1601, 0), (1601, 1599)])
def test_an_indefinite_matrix_is_refused(n, row):
    matrix = torch.eye(n, dtype=torch.float64)
    matrix[row, row + 1] = matrix[row + 1, row] = 2
    with pytest.raises(NumericalError, match="not positive definite"):
        factorise(matrix)
