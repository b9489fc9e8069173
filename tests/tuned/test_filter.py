"""`correlate` and `convolve` against SciPy's."""

import ctypes
import mmap

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from labkit.textbook import filters
from labkit.textbook.border import MODES
from labkit.tuned import filter as tuned
from labkit.tuned.filter import BLOCK_COLS, BLOCK_ROWS, convolve, correlate

PAD_MODES = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap"}
LAYOUTS = (
    lambda a: a,
    np.asfortranarray,
    lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    lambda a: np.dstack([a, a, a])[:, :, 1],
    lambda a: np.pad(a, 3, constant_values=99)[3:-3, 3:-3],
    lambda a: np.broadcast_to(a, a.shape),  # read-only
    lambda a: a.astype(a.dtype.newbyteorder()),
)
TYPES = ["u1", "u2", "i2", "i8", "?", "f2", "f4", "f8"]
examples = settings(max_examples=300, derandomize=True, deadline=None, database=None)


def reference(function, image, weights, mode):
    """SciPy's result in float64. NumPy adds the border: SciPy misreads one many times the image's size."""
    (kh, kw), (height, width) = weights.shape, image.shape
    wide = np.pad(image.astype(float), ((kh, kh), (kw, kw)), PAD_MODES.get(mode, "constant"))
    result = getattr(ndimage, function.__name__)(wide, weights.astype(float))[kh:-kh, kw:-kw]
    if mode != "valid":
        return result
    top, left = (kh // 2, kw // 2) if function is correlate else ((kh - 1) // 2, (kw - 1) // 2)
    return result[top : top + height - kh + 1, left : left + width - kw + 1]


def fenced(array, at_end):
    """A copy of `array` that ends, or else starts, right at a page which it is fatal to touch."""
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, array.nbytes + -array.nbytes % page + 2 * page), np.uint8)
    for fence in memory[:page], memory[-page:]:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), ctypes.c_size_t(page), 0) == 0
    copy = np.ndarray(array.shape, array.dtype, memory, len(memory) - page - array.nbytes if at_end else page)
    copy[...] = array
    return copy


@st.composite
def problems(draw, dtypes):
    """Small whole numbers, so that every sum is exact; half of the kernels are separable."""
    rng = np.random.default_rng(draw(st.integers(0, 1 << 32)))
    height = draw(st.integers(1, 9) | st.integers(2 * BLOCK_ROWS - 2, 3 * BLOCK_ROWS + 3))
    width = draw(st.integers(1, 70) | st.integers(BLOCK_COLS - 2, BLOCK_COLS + 40))
    sizes = st.integers(1, draw(st.sampled_from([3, 12])))  # the smallest kernels read the image directly
    kh, kw, mode = draw(sizes), draw(sizes), draw(st.sampled_from(MODES))
    if mode == "valid":
        kh, kw = min(kh, height), min(kw, width)
    weights = rng.integers(-4, 5, (kh, kw))
    if draw(st.booleans()):
        weights = np.outer(rng.integers(-7, 8, kh), rng.integers(-7, 8, kw))
    image = rng.integers(0, 100, (height, width)).astype(draw(st.sampled_from(dtypes)))
    return draw(st.sampled_from([correlate, convolve])), image, weights, mode


@examples
@given(problems(TYPES), st.sampled_from(LAYOUTS), st.sampled_from([None, 1, 3]))
def test_equals_scipy_exactly(problem, layout, threads):
    function, image, weights, mode = problem
    result = function(layout(image), layout(weights), mode=mode, threads=threads)
    assert result.dtype == (np.float64 if image.dtype == np.float64 else np.float32)
    np.testing.assert_array_equal(result, reference(function, image, weights, mode))


@examples
@given(problems(["f4", "f8"]), st.lists(st.sampled_from([np.nan, np.inf, -np.inf]), min_size=1, max_size=4))
def test_nan_and_infinity_spread_as_in_scipy(problem, specials):
    function, image, weights, mode = problem
    image.flat[np.random.default_rng(0).integers(0, image.size, len(specials))] = specials
    expected = reference(function, image, weights, mode)
    np.testing.assert_array_equal(function(image, weights, mode=mode), expected)


@pytest.mark.parametrize("mode", [*MODES[:-1], "grid-mirror", "grid-wrap", "grid-constant"])
@pytest.mark.parametrize("shape", [(3, 3), (4, 2), (1, 6), (40, 45)])
@pytest.mark.parametrize("function", [correlate, convolve])
def test_modes_and_centres_are_scipys(function, shape, mode):
    rng = np.random.default_rng(1)
    image, weights = rng.integers(0, 9, (23, 41)).astype(np.float32), rng.integers(-3, 4, shape)
    expected = getattr(ndimage, function.__name__)(image, weights, mode=mode)
    np.testing.assert_array_equal(function(image, weights, mode=mode), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("flaw", [0, 1e-12, 1e-5, 1e-2])
def test_nearly_separable_kernels_lose_no_accuracy(dtype, flaw):
    weights, image = filters.gaussian(9, 1.0), np.zeros((30, 40), dtype)
    weights[0, 1] *= 1 + flaw
    image[15, 20] = 1
    response = convolve(image, weights)[11:20, 16:25]
    np.testing.assert_allclose(response, weights, rtol=6 * np.finfo(dtype).eps)


@pytest.mark.parametrize("weights", [filters.gaussian(11), filters.gaussian(7).astype("f4"), filters.box(5)])
def test_blurs_are_found_separable(weights):
    whole = weights.astype(np.float32)
    down, along = np.empty_like(whole[:1]), np.empty_like(whole[:, :1])
    assert tuned._factorise(whole, down, along)
    np.testing.assert_allclose(along * down, weights, rtol=1e-6)


def test_partial_sums_do_not_overflow():
    image = np.full((9, 40), 3e38, np.float32)
    np.testing.assert_array_equal(correlate(image, [[1, 1, -1]]), image)


@pytest.mark.parametrize("weight", [1e-17, 1e300, np.inf, np.nan])
def test_extreme_weights_act_as_in_scipy(weight):
    image, weights = np.eye(12, dtype=np.float32), np.ones((5, 5))
    image[3, 7], weights[1, 2] = np.nan, weight
    np.testing.assert_array_equal(correlate(image, weights), ndimage.correlate(image, weights))


def test_large_integers_are_not_rounded_before_they_cancel():
    image = 2**30 + np.arange(40, dtype=np.int32).reshape(2, 20)
    np.testing.assert_array_equal(correlate(image, [[-1, 1]], mode="valid"), np.ones((2, 19)))


@pytest.mark.parametrize("shape", [(0, 0), (0, 5), (5, 0)])
def test_an_empty_image_gives_an_empty_result(shape):
    assert correlate(np.zeros(shape, np.uint8), filters.SOBEL).shape == shape


def test_out_may_be_strided_or_the_image_itself():
    image = np.random.default_rng(2).integers(0, 9, (50, 70)).astype(np.float32)
    expected = ndimage.correlate(image, filters.EMBOSS)
    for out in np.empty_like(image), np.empty_like(image, order="F"), image:
        assert correlate(image, filters.EMBOSS, out=out) is out
        np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(
    ("error", "message", "change"),
    [
        (ValueError, "image must have 2 dimensions", {"image": np.ones((4, 4, 3))}),
        (TypeError, "image must be .* real", {"image": np.ones((4, 4), complex)}),
        (ValueError, "kernel must have 2 dimensions", {"kernel": [1, 2, 1]}),
        (ValueError, "kernel must hold", {"kernel": np.ones((0, 3))}),
        (ValueError, "mode must be one of", {"mode": "same"}),
        (ValueError, "at least as large", {"kernel": np.ones((5, 1)), "mode": "valid"}),
        (ValueError, "out has shape", {"out": np.ones((4, 4)), "mode": "valid"}),
        (ValueError, "out has type", {"out": np.ones((4, 4), np.float32)}),
        (ValueError, "threads", {"threads": 0}),
    ],
)
def test_bad_input_is_named(error, message, change):
    with pytest.raises(error, match=message):
        correlate(**{"image": np.ones((4, 4)), "kernel": filters.SOBEL} | change)


@examples
@given(problems(["u1", "f4", "f8"]), st.booleans())
def test_nothing_is_touched_outside_the_arrays(problem, at_end):
    function, image, weights, mode = problem
    expected = reference(function, image, weights, mode).astype(np.result_type(image, np.float32))
    out = function(fenced(image, at_end), weights, mode=mode, out=fenced(0 * expected, at_end))
    np.testing.assert_array_equal(out, expected)
