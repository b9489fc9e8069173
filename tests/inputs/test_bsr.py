import copy
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from labkit.inputs.bsr import BSR
from labkit.inputs.checks import check_sparse

FORMATS = ("csr", "csc", "coo", "bsr", "dia", "lil", "dok")
SAMPLE = np.array([[1, 0, 0, 2], [0, 0, 3, 0], [0, 4, 0, 0], [0, 0, 0, 5]], np.int32)
matrices = arrays(
    st.sampled_from([np.int32, np.int64, np.uint8, np.float32, np.float64]),
    array_shapes(min_dims=2, max_dims=2, min_side=0, max_side=11),
    elements=st.sampled_from([0, 0, 0, 1, 7]),
)
blocks = st.tuples(st.integers(1, 5), st.integers(1, 5))


@settings(derandomize=True, deadline=None, max_examples=200)
@given(matrices, blocks, st.sampled_from(["dense", "BSR", *FORMATS]))
def test_blocks_are_the_non_zero_tiles_of_the_padded_matrix(a, block, form):
    source = a if form == "dense" else BSR.from_matrix(a) if form == "BSR" else sp.coo_array(a).asformat(form)
    m = BSR.from_matrix(source, block)
    r, c = block
    padded = np.pad(a, [(0, -a.shape[0] % r), (0, -a.shape[1] % c)])
    tiles = padded.reshape(len(padded) // r, r, padded.shape[1] // c, c).swapaxes(1, 2)
    stored = tiles.any(axis=(2, 3))
    assert (m.shape, m.block, m.block_rows) == (a.shape, block, len(tiles))
    assert m.row_ptr.tolist() == [0, *stored.sum(axis=1).cumsum()]
    assert m.col_idx.tolist() == stored.nonzero()[1].tolist()
    np.testing.assert_array_equal(m.blocks, tiles[stored], strict=True)
    np.testing.assert_array_equal(m.to_dense(), a, strict=True)
    assert m.nnz == m.to_scipy().nnz == np.count_nonzero(a)


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csr_matrix])
def test_untidy_input_is_tidied_and_left_unchanged(kind):
    untidy = kind(([5, 0, 2, 1, 3, -3], [3, 2, 0, 3, 1, 1], [0, 4, 6]), shape=(2, 4))
    untidy.has_canonical_format = True
    m = BSR.from_matrix(untidy, 1)
    assert (m.row_ptr.tolist(), m.col_idx.tolist(), m.blocks.ravel().tolist()) == ([0, 2, 2], [0, 3], [2, 6])
    assert (untidy.data.tolist(), untidy.indices.tolist()) == ([5, 0, 2, 1, 3, -3], [3, 2, 0, 3, 1, 1])


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint64])
def test_duplicates_sum_up_to_the_edge_of_their_type_and_no_further(dtype):
    def summed(*values):
        return BSR.from_matrix(sp.coo_array((np.array(values, dtype), ([0, 0], [0, 0])))).blocks.item()

    top = np.iinfo(dtype).max
    assert summed(top - 1, 1) == top
    with pytest.raises(ValueError, match="overflows"):
        summed(top, 1)


def test_a_vast_sparse_matrix_is_never_made_dense():
    n = 1_000_003
    m = BSR.from_matrix(BSR.from_matrix(sp.coo_array(([1.0, np.nan], ([0, n - 1], [n - 1, 5])))), 16)
    assert (m.shape, m.nnz, len(m.blocks)) == ((n, n), 2, 2)
    with pytest.raises(ValueError, match="1,073,741,824 values"):
        m.to_dense()
    with pytest.raises(ValueError, match="1,073,741,824 values"):
        BSR.from_matrix(sp.eye_array(n), 4096)


@pytest.mark.parametrize("size", [1, 4, 16])
def test_the_chosen_block_follows_the_structure(size):
    m = BSR.from_matrix(sp.kron(sp.eye_array(64), np.ones((size, size))))
    assert (m.block, m.fill) == ((size, size), 1)


@pytest.mark.parametrize(
    ("form", "damage"),
    [
        ("csr", lambda m: m.indices.put(0, 4)),
        ("csr", lambda m: m.indices.put(0, -1)),
        ("csr", lambda m: m.indptr.put(1, 10**9)),
        ("csr", lambda m: setattr(m, "data", m.data[:2])),
        ("csc", lambda m: m.indices.put(0, 10**9)),
        ("bsr", lambda m: m.indices.put(0, 4)),
        ("coo", lambda m: m.row.put(0, 10**9)),
        ("coo", lambda m: setattr(m, "data", m.data[:2])),
        ("lil", lambda m: m.rows[0].__setitem__(0, 10**9)),
        ("lil", lambda m: m.data[0].append(1)),
        ("dia", lambda m: setattr(m, "data", m.data[:1])),
        ("dok", lambda m: m._dict.update({(10**9, 0): 1})),
    ],
)
def test_a_damaged_scipy_matrix_is_refused(form, damage):
    m = sp.coo_array(SAMPLE).asformat(form)
    check_sparse(m)
    damage(m)
    for use in (check_sparse, BSR.from_matrix):
        with pytest.raises(ValueError, match=r"index|indices|pointers|values|diagonals"):
            use(m)


@pytest.mark.parametrize(
    ("shape", "row_ptr", "col_idx", "cause"),
    [
        ((4, 4), [0, 1, 2], [0, 2], "out of range"),
        ((4, 4), [0, 1, 2], [0, 2**32], "out of range"),
        ((4, 4), [0, 3, 2], [0, 1], "out of order"),
        ((4, 4), [0, 1, 1], [0, 1], "run from 0 to 1"),
        ((4, 4), [0, 2], [0, 1], "3 integer row pointers"),
        ((4, 4), [0, 1, 2], [0, 0.5], "integer column indices"),
        ((4, 4), [0, 2, 2], [1, 0], "ascend"),
        ((4, 4), [0, 2, 2], [1, 1], "ascend"),
        ((3, 4), [0, 1, 2], [0, 1], "beyond the edge"),
        ((4, 3), [0, 1, 2], [0, 1], "beyond the edge"),
        ((-4, 4), [0, 1, 2], [0, 1], "rows and columns"),
    ],
)
def test_the_constructor_refuses(shape, row_ptr, col_idx, cause):
    with pytest.raises(ValueError, match=cause):
        BSR(shape, row_ptr, col_idx, np.ones((2, 2, 2)))


@pytest.mark.parametrize(
    ("m", "block", "cause"),
    [
        (SAMPLE, 0, "block"),
        (SAMPLE, 2.0, "block"),
        (SAMPLE, (2, 2, 2), "block"),
        (SAMPLE, 10**9, "block"),
        (SAMPLE[0], 2, "two dimensions"),
        (SAMPLE * 1j, 2, "complex"),
        (sp.csr_array(SAMPLE * 1j), 2, "complex"),
    ],
)
def test_bad_arguments_are_named(m, block, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        BSR.from_matrix(m, block)


def test_the_arrays_are_its_own_and_read_only():
    columns = np.zeros(1, np.int32)
    m = BSR((1, 1), [0, 1], columns, np.ones((1, 1, 1)))
    columns[0] = m.to_scipy().indices[0] = 9
    assert m.col_idx[0] == 0
    for twin in (m, copy.deepcopy(m), pickle.loads(pickle.dumps(m))):
        assert not any(a.flags.writeable for a in (twin.row_ptr, twin.col_idx, twin.blocks))


def test_astype_never_changes_a_value_to_make_an_integer():
    m = BSR.from_matrix(SAMPLE / 2, 2)
    assert repr(m.astype(np.float32)) == "<BSR 4×4 float32: 5 non-zeros in 4 blocks of 2×2, 31% full>"
    with pytest.raises(ValueError, match=r"int32 cannot hold the value 0\.5"):
        m.astype(np.int32)
