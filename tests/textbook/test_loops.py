"""Every textbook kernel against NumPy or SciPy. The data are small integers, so even floats are exact."""

import numpy as np
import pytest
from scipy import ndimage

import labkit as lk
from labkit.textbook import conv, gemm, spmm, transpose

DTYPES = ["int32", "float32", "float64"]
PRODUCTS = {
    **{name: lk.Candidate(loops) for name, loops in (gemm.DATAFLOWS | gemm.OTHER_ORDERS).items()},
    "tiled Gustavson": lk.Candidate(gemm.tiled_gustavson, tile=4),
    "tiled inner": lk.Candidate(gemm.tiled_inner, tile=5),
    "inner preferred": lk.Candidate(phases=gemm.plan_inner_preferred),
    "outer preferred": lk.Candidate(phases=gemm.plan_outer_preferred),
}
PLANS = [conv.plan_sequential, conv.plan_tiled, conv.plan_line_buffer, conv.plan_im2col]


def numbers(shape, dtype, seed=0):
    return np.random.default_rng(seed).integers(-9, 10, shape).astype(dtype)


def assert_gives(expect, candidate, *args, threads=1, schedule="static"):
    """The output lies between guards, which must stay as they are."""
    guarded = np.zeros((len(expect) + 2, expect.shape[1]), expect.dtype)
    for job in candidate.jobs(args, guarded[1:-1]).values():
        job.run(threads, schedule)
    np.testing.assert_array_equal(guarded, np.pad(expect, [(1, 1), (0, 0)]))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", PRODUCTS)
def test_products(name, dtype):
    for m, k, n in [(1, 1, 1), (16, 8, 4), (7, 13, 70), (33, 2, 5)]:
        a, b = numbers((m, k), dtype), numbers((k, n), dtype, 1)
        for threads in (1, 3):
            assert_gives(a @ b, PRODUCTS[name], a, b, threads=threads)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 1), (8, 8), (37, 10), (3, 41)])
def test_transposes(shape, dtype):
    a = numbers(shape, dtype)
    for candidate in (
        lk.Candidate(transpose.naive),
        *(lk.Candidate(transpose.blocked, tile=t) for t in (4, 64)),
    ):
        for threads in (1, 4):
            assert_gives(a.T, candidate, a, threads=threads)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("block", [1, 2, (3, 5), 16])
@pytest.mark.parametrize("schedule", ["static", "dynamic"])
def test_sparse_products(schedule, block, dtype):
    a, b = numbers((37, 22), dtype) * (numbers((37, 22), dtype, 1) > 6), numbers((22, 19), dtype, 2)
    candidate = lk.Candidate(phases=spmm.plan, block=block)
    assert_gives(a @ b, candidate, lk.BSR.from_matrix(a, 4), b, threads=3, schedule=schedule)


@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.parametrize(("size", "dtype"), [((3, 3), "int32"), ((5, 5), "float32"), ((2, 4), "float64")])
def test_convolutions(plan, size, dtype):
    weights = numbers(size, dtype, 1)
    for shape in [(21, 35), (1, 1), (2, 300)]:
        image = numbers(shape, dtype)
        for mode in ("reflect", "mirror", "nearest", "wrap", "constant"):
            expect = ndimage.correlate(image, weights, mode=mode)
            assert_gives(expect, lk.Candidate(phases=plan), image, weights, mode, threads=2)


@pytest.mark.parametrize("plan", PLANS)
def test_cropping(plan):
    image, weights = numbers((9, 20), "int32"), numbers((3, 3), "int32", 1)
    expect = ndimage.correlate(image, weights)[1:-1, 1:-1]
    np.testing.assert_array_equal(conv.correlate(image, weights, "valid", plan), expect, strict=True)


def test_the_ring_is_as_tall_as_the_filter_and_ends_with_the_last_rows():
    image, weights = numbers((10, 40), "float32"), numbers((5, 5), "float32")
    (job,) = conv.plan_line_buffer(image, weights, "valid", np.zeros((6, 36), "float32")).values()
    job.run()
    np.testing.assert_array_equal(job.arguments[-1], image[5:])
