import numpy as np
import pytest
from numpy.testing import assert_array_equal

from labkit.runtime import algebra, cpu, tile
from labkit.runtime.jit import kernel
from labkit.runtime.memory import KEPT, aligned, corner, scratch, view

GRID = np.arange(1, 1025, dtype=np.float32).reshape(32, 32)
LANES = cpu.SIMD.width // 4


@pytest.mark.parametrize("width", [8, 24])
def test_arithmetic_and_conversion(width):
    @kernel
    def run(x, out):
        values = tile.load(tile.zeros(out, 3, width), x, 1, 32)
        tile.store(values * values - values + 2, out, 0, width)

    out = np.zeros((3, width))
    run(GRID.astype(np.int16), out)
    x = GRID[:3, 1 : width + 1]
    assert_array_equal(out, x * x - x + 2)


def test_parts_touch_only_their_corner():
    @kernel
    def run(x, loaded, stored, rows, cols):
        like = tile.zeros(x, 3, 12)
        tile.store(tile.load_part(like, x, 0, 32, rows, cols), loaded, 0, 12)
        tile.store_part(tile.load(like, x, 0, 32), stored, 0, 12, rows, cols)

    for rows, cols in np.ndindex(6, 15):
        loaded, stored = np.full((2, 3, 12), -1, np.float32)
        run(GRID, loaded, stored, rows - 1, cols - 1)
        inside = (np.arange(3)[:, None] < rows - 1) & (np.arange(12) < cols - 1)
        assert_array_equal(loaded, np.where(inside, GRID[:3, :12], 0))
        assert_array_equal(stored, np.where(inside, GRID[:3, :12], -1))


@pytest.mark.parametrize("side", [2, 4, 16])
def test_transposed(side):
    @kernel
    def run(x, out):
        tile.store(algebra.transposed(tile.load(tile.zeros(x, side, side), x, 0, 32)), out, 0, side)

    out = np.zeros((side, side), np.float32)
    run(GRID, out)
    assert_array_equal(out, GRID[:side, :side].T)


def test_row_sums_and_has_nan():
    @kernel
    def run(x, out):
        values = tile.load(tile.zeros(x, 4, 16), x, 0, 32)
        tile.store(algebra.row_sums(values), out, 0, 0)
        return algebra.has_nan(values)

    out = np.zeros(4, np.float32)
    assert not run(GRID, out)
    assert_array_equal(out, GRID[:4, :16].sum(axis=1))
    assert run(np.where(GRID[3, 15] == GRID, np.nan, GRID), out)


@pytest.mark.parametrize(
    ("update", "group", "a_type", "b_type"),
    [
        (algebra.rank1, 1, np.int32, np.int32),
        (algebra.rank2, 2, np.int16, np.int16),
        pytest.param(algebra.rank4, 4, np.uint8, np.int8, marks=pytest.mark.skipif("not algebra.HAS_QUADS")),
    ],
)
def test_outer_products_of_fused_words(update, group, a_type, b_type):
    @kernel
    def run(a, b, out):
        row = algebra.fused(tile.zeros(out, 1, LANES), tile.load(tile.zeros(out, group, LANES), b, 0, LANES))
        tile.store(update(tile.zeros(out, 3, LANES), a, 0, 1, row), out, 0, LANES)

    rng, out = np.random.default_rng(0), np.zeros((3, LANES), np.int32)
    a, b = (np.frombuffer(rng.bytes(4 * count), dtype) for count, dtype in ((3, a_type), (LANES, b_type)))
    run(a.view(np.int32), b, out)
    assert_array_equal(out, a.reshape(3, group).astype(np.int32) @ b.reshape(group, LANES))


def test_a_view_follows_any_strides():
    element = kernel(lambda x, i, j: corner(view(x), i, j).data[0])
    strided = GRID[::-2, 1::3].T
    assert element(strided, 4, 7) == strided[4, 7]


def test_aligned_arrays_start_on_the_boundary():
    assert {aligned([size], np.float32, 256).ctypes.data % 256 for size in range(1, 50)} == {0}


def test_scratch_is_kept_unless_it_is_large():
    assert scratch(KEPT + 1).nbytes > KEPT
    assert scratch(100) is scratch(100)
    assert scratch(100).nbytes <= KEPT
