import numpy as np
import pytest

from torchmlpr import InputError
from torchmlpr.core.checks import as_tensor, whole_number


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


def test_a_whole_number_has_an_upper_limit_and_a_short_message():
    assert whole_number(2**64 - 1, "seed") == 2**64 - 1
    with pytest.raises(InputError, match="count can be at most 1,000, not 1001"):
        whole_number(1001, "count", most=1000)
    with pytest.raises(InputError, match="seed can be at most") as caught:
        whole_number(10**400, "seed")
    assert len(str(caught.value)) < 150
