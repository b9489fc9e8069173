from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import labkit as lk
from labkit.tuned import gemm
from tests.tuned.arrays import (
    LAYOUTS,
    fenced,
    fits,
    layouts,
    near_edges,
    quick,
    seeds,
    sizes,
    threads,
    whole_numbers,
)

ROUTES = {  # a type, and the range of a's values, which decides the number format
    "float32": ("float32", -9, 9),
    "float64": ("float64", -9, 9),
    "bytes": ("int32", 0, 255),
    "halves": ("int32", -32768, 32767),
    "words": ("int32", -(10**5), 10**5),
    "int64": ("int64", -(2**40), 2**40),
}


@pytest.mark.parametrize("route", ROUTES)
@quick
@given(seeds, sizes, sizes, sizes, layouts, layouts, threads)
def test_any_shape_and_layout(route, rng, m, k, n, lay_a, lay_b, threads):
    a, b = whole_numbers(rng, (m, k), *ROUTES[route]), whole_numbers(rng, (k, n), ROUTES[route][0])
    out = fenced(np.full((m, n), 77, a.dtype))
    assert lk.matmul(lay_a(a), lay_b(b), out=out, threads=threads) is out
    assert_array_equal(out, a @ b)


@pytest.mark.parametrize("route", ["float32", "bytes", "halves"])
@pytest.mark.parametrize("layout", ["rows", "columns"])
@pytest.mark.parametrize(
    ("m", "k", "n"),
    [(53, gemm.SLIVER + 7, 531), (11, 777, gemm.SLAB // 150), (1, 1003, 517), (517, 1003, 1), (203, 1003, 3)],
)
def test_products_of_several_cache_blocks(route, layout, m, k, n):
    rng = np.random.default_rng(0)
    a, b = whole_numbers(rng, (m, k), *ROUTES[route]), whole_numbers(rng, (k, n), ROUTES[route][0], -3, 3)
    for count in (1, 3):
        got = lk.matmul(LAYOUTS[layout](a), LAYOUTS[layout](b), threads=count)
        assert_array_equal(got, a.astype(float) @ b.astype(float))


@quick
@given(seeds, sizes, sizes, sizes, layouts, layouts)
def test_float32_spreads_nan_and_infinity_only_where_they_belong(rng, m, k, n, lay_a, lay_b):
    a, b = whole_numbers(rng, (m, k), "float32"), whole_numbers(rng, (k, n), "float32")
    for x in (a, b):
        x.flat[rng.permutation(x.size)[:2]] = rng.choice([np.nan, np.inf, -np.inf], 2)
    with np.errstate(invalid="ignore"):
        assert_array_equal(lk.matmul(lay_a(a), lay_b(b)), (a[:, :, None] * b).sum(axis=1))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@quick
@given(data=st.data(), rng=seeds, shape=st.tuples(*[st.sampled_from([1, 2, 3, 9, 40])] * 3))
def test_integers_at_the_edges_are_exact_or_overflow(dtype, data, rng, shape):
    m, k, n = shape
    a, b = (
        rng.choice(
            data.draw(st.lists(st.sampled_from(near_edges(dtype)), min_size=1, max_size=3)), size
        ).astype(dtype)
        for size in ((m, k), (k, n))
    )
    exact, out = a.astype(object) @ b.astype(object), np.full((m, n), 77, dtype)
    if fits(exact, dtype):
        assert lk.matmul(a, b, out=out).tolist() == exact.tolist()
    else:
        with pytest.raises(OverflowError, match=f"does not fit {dtype}"):
            lk.matmul(a, b, out=out)
        assert (out == 77).all()


@pytest.mark.parametrize("a_value", [-32769, -32768, -1, 255, 256, 32767, 32768])
@pytest.mark.parametrize("b_value", [-32769, -129, -128, 127, 128, 32768])
def test_one_value_at_the_limit_of_a_narrow_format(a_value, b_value):
    a, b = np.ones((20, 5), np.int32), np.ones((5, 20), np.int32)
    a[-1, -1], b[0, 0] = a_value, b_value
    assert_array_equal(lk.matmul(a, b), a @ b)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("side", [1, 20])
def test_overflow_starts_exactly_at_the_limit_however_large_the_terms_that_cancel(dtype, side):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max

    def product(first, second):
        a = np.tile(np.array([high, first, -high, second], dtype), (side, 1))
        return lk.matmul(a, np.tile(np.array([[high], [1], [high], [1]], dtype), side))

    assert (product(high - 1, 1) == high).all()
    assert (product(low + 1, -1) == low).all()
    for terms in ((high, 1), (low, -1)):
        with pytest.raises(OverflowError):
            product(*terms)


def test_a_long_sum_may_leave_int32_and_come_back():
    a = np.tile(np.repeat(np.int32([3000, -3000]), 2000), (20, 1))
    b = np.full((4000, 20), 3000, np.int32)
    b[0] += 1
    assert (lk.matmul(a, b) == 3000).all()
    with pytest.raises(OverflowError):
        lk.matmul(abs(a), b)


def test_the_scan_on_several_threads_misses_no_value():
    for place in (0, 150, 299):
        a = np.ones((300, 400), np.int32)
        a[place, place] = 1 << 20
        assert_array_equal(lk.matmul(a, a.T[:, 1:21], threads=3), a @ a.T[:, 1:21])


@pytest.mark.parametrize(
    ("a_type", "b_type"), [("f4", "f8"), ("i4", "f4"), ("i4", "i8"), ("u1", "i4"), ("?", "f4"), ("u4", "i4")]
)
def test_mixed_types_promote_as_in_numpy(a_type, b_type):
    a, b = np.tri(12, 9).astype(a_type), np.arange(90).reshape(9, 10).astype(b_type)
    assert_array_equal(lk.matmul(a, b), a @ b, strict=True)


def test_vectors_lists_and_broadcast_views():
    a, x = np.arange(600.0).reshape(20, 30), np.arange(30.0)
    wide = np.broadcast_to(x, (40, 30))
    for left, right in (a, x), (x, a.T), (x, x), (x[::-1], a.T), (a.tolist(), wide.T), (wide, a.T):
        assert_array_equal(lk.matmul(left, right), np.matmul(left, right), strict=True)


def test_out_may_be_an_input():
    a = whole_numbers(np.random.default_rng(0), (150, 150), "float32")
    expect = a @ a.T
    assert_array_equal(lk.matmul(a, a.T, out=a), expect)


def test_calls_from_several_threads_do_not_mix():
    operands = [whole_numbers(np.random.default_rng(seed), (150, 150), "float32") for seed in range(8)] * 20
    with ThreadPoolExecutor(4) as pool:
        for a, got in zip(operands, pool.map(lambda a: lk.matmul(a, a, threads=2), operands), strict=True):
            assert_array_equal(got, a @ a)


@pytest.mark.parametrize(
    ("a", "b", "error", "message"),
    [
        (np.ones((2, 3)), np.ones((4, 2)), ValueError, "a has 3 columns, but b has 4 rows"),
        (np.ones((2, 2, 2)), np.ones((2, 2)), ValueError, "a must have 1 or 2 dimensions"),
        (np.ones((2, 2)), 3.0, ValueError, "b must have 1 or 2 dimensions"),
        (np.ones((2, 2), "u1"), np.ones((2, 2), "i2"), TypeError, "a is uint8 and b is int16"),
        (np.ones((2, 2)), np.ones((2, 2), complex), TypeError, "b must be .* real numbers, not complex128"),
    ],
)
def test_bad_operands_are_named(a, b, error, message):
    with pytest.raises(error, match=message):
        lk.matmul(a, b)


@pytest.mark.parametrize(("dtype", "large"), [(np.int32, 2**27), (np.int64, 2**59)])
def test_overflow_in_the_last_band_leaves_out_as_it_was(dtype, large):
    a, b, out = np.ones((300, 40), dtype), np.ones((40, 2000), dtype), np.zeros((300, 2000), dtype)
    a[-1, 0] = large
    np.testing.assert_array_equal(lk.matmul(a, b), a @ b)
    a[-1] = large
    with pytest.raises(OverflowError):
        lk.matmul(a, b, out=out)
    assert not out.any()


def test_a_result_beyond_memory_and_masked_elements_are_refused():
    with pytest.raises(ValueError, match="does not fit in memory"):
        lk.matmul(np.broadcast_to(1.0, (10**8, 1)), np.broadcast_to(1.0, (1, 10**8)))
    with pytest.raises(TypeError, match="a has masked"):
        lk.matmul(np.ma.array([[1.0, 99]], mask=[[0, 1]]), np.ones((2, 1)))
