import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_array_equal

import labkit as lk
from labkit.tuned.transpose import BAND
from tests.tuned.arrays import fenced, layouts, quick, seeds, sizes, threads


@pytest.mark.parametrize("dtype", ["float32", "int64", "uint8", "float16"])
@quick
@given(seeds, sizes, sizes, layouts, threads)
def test_every_bit_moves_to_its_place(dtype, rng, m, n, lay, threads):
    a = np.frombuffer(rng.bytes(m * n * np.dtype(dtype).itemsize), dtype).reshape(m, n)  # NaNs among them
    out = fenced(np.zeros((n, m), dtype))
    assert lk.transpose(lay(a), out=out, threads=threads) is out
    assert out.tobytes() == a.T.tobytes()


@pytest.mark.parametrize("shape", [(256, 1024), (301, 2 * BAND + 3), (5000, 3), (3, 5000)])
@pytest.mark.parametrize("threads", [1, 3])
def test_float32_of_several_blocks(shape, threads):
    a = fenced(np.arange(shape[0] * shape[1], dtype=np.float32).reshape(shape))
    assert_array_equal(lk.transpose(a, threads=threads), a.T)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [bool, np.int32, np.longdouble])
def test_the_result_is_a_c_contiguous_copy(order, dtype):
    a = np.tri(30, 20).astype(dtype, order=order)
    result = lk.transpose(a)
    assert_array_equal(result, a.T, strict=True)
    assert result.flags.c_contiguous
    assert not np.shares_memory(result, a)


def test_a_square_can_be_transposed_into_itself():
    a = np.arange(10000.0).reshape(100, 100)
    expect = a.T.copy()
    assert_array_equal(lk.transpose(a, out=a), expect)
