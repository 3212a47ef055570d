import jax
import numpy as np
import pytest

from sod_jax.runtime.host_memory import copy_aligned


@pytest.mark.parametrize("shape", [(), (0,), (3, 5), (1024, 1024)])
def test_an_aligned_copy_is_equal_and_independent(shape):
    array = np.random.default_rng(0).random(shape, np.float32).T
    copy = copy_aligned(array)
    np.testing.assert_array_equal(copy, array, strict=True)
    assert not np.shares_memory(copy, array)


def test_a_cpu_device_shares_an_aligned_copy():
    copy = copy_aligned(np.ones((1024, 1024), np.float32))
    assert jax.device_put(copy, jax.devices("cpu")[0]).unsafe_buffer_pointer() == copy.ctypes.data
