from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import labkit as lk
from tests.tuned.arrays import fenced, fits, layouts, near_edges, quick, seeds, sizes, threads, whole_numbers

FORMATS = ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"]


def sparse_numbers(rng, shape, dtype, density=0.3):
    return whole_numbers(rng, shape, dtype) * (rng.random(shape) < density)


@pytest.mark.parametrize(
    ("dtype", "block"), [("float32", 1), ("float32", 2), ("float32", (11, 3)), ("float64", 16), ("int32", 4)]
)
@quick
@given(seeds, sizes, sizes, sizes, st.sampled_from([0, 0.02, 0.3, 1]), layouts, threads)
def test_any_shape_and_layout(dtype, block, rng, m, k, n, density, lay, threads):
    a, b = sparse_numbers(rng, (m, k), dtype, density), whole_numbers(rng, (k, n), dtype)
    out = fenced(np.full((m, n), 77, dtype))
    assert lk.spmm(lk.BSR.from_matrix(a, block), lay(b), out=out, threads=threads) is out
    assert_array_equal(out, a @ b)


@pytest.mark.parametrize("block", [1, 2])
@pytest.mark.parametrize("threads", [1, 3])
def test_float32_in_several_slices_and_batches(block, threads):
    rng = np.random.default_rng(0)
    a, b = sparse_numbers(rng, (601, 1501), "float32", 0.4), whole_numbers(rng, (1501, 315), "float32")
    assert_array_equal(lk.spmm(lk.BSR.from_matrix(a, block), fenced(b), threads=threads), a @ b)


def test_columns_in_any_order_survive_slicing():
    rng = np.random.default_rng(0)
    values, columns = whole_numbers(rng, 40_000, "float32"), rng.integers(0, 700, 40_000, np.int32)
    a = scipy.sparse.csr_array((values, columns, np.arange(0, 40_001, 400, np.int32)), (100, 700))
    b = whole_numbers(rng, (700, 200), "float32")
    assert_array_equal(lk.spmm(a, b), a @ b)
    assert_array_equal(a.indices, columns)


@pytest.mark.parametrize("kind", [scipy.sparse.coo_array, scipy.sparse.coo_matrix])
@pytest.mark.parametrize("form", FORMATS)
def test_every_scipy_format(kind, form):
    rng = np.random.default_rng(0)
    a, b = sparse_numbers(rng, (21, 31), "int32"), whole_numbers(rng, (31, 19), "float64")
    for right in (b, b[:, 0]):
        assert_array_equal(lk.spmm(kind(a).asformat(form), right), a @ right, strict=True)


@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning:scipy")
@pytest.mark.parametrize("form", FORMATS)
@quick
@given(seeds)
def test_duplicates_and_stored_zeros_meet_nan_and_infinity_as_in_scipy(form, rng):
    a = scipy.sparse.coo_array(
        (whole_numbers(rng, 40, "float32", -2, 2), rng.integers(0, 8, (2, 40))), (8, 8)
    )
    a = a.tobsr((2, 2)) if form == "bsr" else a.asformat(form)
    b = whole_numbers(rng, (8, 20), "float32")
    b.flat[rng.permutation(b.size)[:6]] = [np.nan, np.inf, -np.inf] * 2
    for right in (b, b[:, :1], b[:, 0]):
        assert_array_equal(lk.spmm(a, right), a @ right)


@pytest.mark.parametrize("block", [2, (11, 3)])
@quick
@given(seeds, st.integers(1, 40), st.integers(1, 40), st.integers(1, 70))
def test_float32_padding_spreads_no_nan_or_infinity(block, rng, m, k, n):
    a, b = sparse_numbers(rng, (m, k), "float32"), whole_numbers(rng, (k, n), "float32")
    b[rng.choice([rng.integers(k), -1]), rng.integers(n)] = rng.choice([np.nan, np.inf])
    assert_array_equal(lk.spmm(lk.BSR.from_matrix(a, block), b), scipy.sparse.csr_array(a) @ b)


@pytest.mark.parametrize(("dtype", "block"), [("int32", 4), ("int64", 4)])
@quick
@given(data=st.data(), rng=seeds, shape=st.tuples(*[st.sampled_from([1, 2, 5, 18])] * 3))
def test_integers_at_the_edges_are_exact_or_overflow(dtype, block, data, rng, shape):
    m, k, n = shape
    a, b = (
        rng.choice([0, *data.draw(st.lists(st.sampled_from(near_edges(dtype)), max_size=2))], size).astype(
            dtype
        )
        for size in ((m, k), (k, n))
    )
    exact, out = a.astype(object) @ b.astype(object), np.full((m, n), 77, dtype)
    if fits(exact, dtype):
        assert lk.spmm(lk.BSR.from_matrix(a, block), b, out=out).tolist() == exact.tolist()
    else:
        with pytest.raises(OverflowError, match=f"does not fit {dtype}"):
            lk.spmm(lk.BSR.from_matrix(a, block), b, out=out)
        assert (out == 77).all()


def test_huge_terms_that_cancel_do_not_overflow():
    high = np.iinfo(np.int64).max
    a = lk.BSR.from_matrix(np.array([[0] * 5, [high, 0, 1, 0, -high]]), 4)
    assert lk.spmm(a, np.full(5, high)).tolist() == [0, high]
    with pytest.raises(OverflowError):
        lk.spmm(a, np.array([high, 0, 1, 0, high - 1]))


def test_duplicates_whose_sum_overflows_are_not_summed_first():
    a = scipy.sparse.coo_array((np.int8([100, 100]), ([0, 0], [0, 0])), (1, 1))
    assert lk.spmm(a, np.float64([[1]])).tolist() == [[200]]


def test_out_may_be_an_input():
    a = scipy.sparse.csr_array(np.arange(1, 1601, dtype=np.float32).reshape(40, 40))
    b = np.tri(40, dtype=np.float32)
    expect, copy = a @ b, b.copy()
    assert_array_equal(lk.spmm(a, copy, out=copy), expect)
    assert_array_equal(lk.spmm(a, b, out=a.data.reshape(40, 40)), expect)


def test_calls_from_several_threads_do_not_mix():
    operands = [sparse_numbers(np.random.default_rng(seed), (200, 200), "float32") for seed in range(8)]
    pairs = [(lk.BSR.from_matrix(a, 2), a) for a in operands] * 20
    with ThreadPoolExecutor(4) as pool:
        for (_, a), got in zip(pairs, pool.map(lambda pair: lk.spmm(*pair, threads=2), pairs), strict=True):
            assert_array_equal(got, a @ a)


@pytest.mark.parametrize("form", ["csr", "csc", "bsr"])
@pytest.mark.parametrize(
    ("field", "values", "message"),
    [
        ("indices", [0, 1, 3], "index 3 is out of range"),
        ("indices", [0, -1, 2], "index -1 is out of range"),
        ("indices", [0, 1], "expected 3 integer"),
        ("indptr", [0, 2, 1, 3], "out of order"),
        ("indptr", [0, 1, 2, 9], "run from 0 to 9"),
        ("indptr", [-1, 1, 2, 3], "run from -1"),
        ("indptr", [0, 1, 3], "expected 4 integer"),
    ],
)
def test_a_corrupt_scipy_matrix_is_refused(form, field, values, message):
    a = scipy.sparse.eye_array(3, format="csr").asformat(form)
    setattr(a, field, np.int32(values))
    with pytest.raises(ValueError, match=f"^a: .*{message}"):
        lk.spmm(a, np.ones((3, 3)))


@pytest.mark.parametrize(
    ("a", "b", "error", "message"),
    [
        (np.eye(2), np.eye(2), TypeError, "a must be a BSR or a SciPy sparse matrix, not ndarray"),
        (scipy.sparse.eye_array(2), np.eye(3), ValueError, "a has 2 columns, but b has 3 rows"),
        (scipy.sparse.eye_array(2), scipy.sparse.eye_array(2), TypeError, "b must be a dense array"),
        (scipy.sparse.eye_array(2), np.ones((2, 2, 2)), ValueError, "b must have 1 or 2 dimensions"),
        (scipy.sparse.eye_array(2, dtype=complex), np.eye(2), TypeError, "a: values must be real"),
        (scipy.sparse.csr_array(np.ones(2)), np.eye(2), ValueError, "a: a matrix has two dimensions"),
    ],
)
def test_bad_operands_are_named(a, b, error, message):
    with pytest.raises(error, match=message):
        lk.spmm(a, b)
