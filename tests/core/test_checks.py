import numpy as np
import pytest

from torchmlpr.core.checks import as_tensor


def frozen(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("form", [np.asarray, np.transpose, np.flip, np.float32, frozen, lambda a: a.astype(">f8")])
@pytest.mark.filterwarnings("error")
def test_a_large_array_is_copied_whatever_its_layout(form, rng):
    array = form(rng.standard_normal((1100, 1000)))
    tensor = as_tensor(array, "x")
    assert tensor.is_contiguous()
    assert np.array_equal(tensor.numpy(), array)
    assert not np.shares_memory(tensor.numpy(), array)
