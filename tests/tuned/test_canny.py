"""The tuned Canny against scikit-image's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage import data, feature, img_as_float

from labkit.tuned.canny import BLOCK_COLS, BLOCK_ROWS, canny
from labkit.tuned.hysteresis import follow

AROUND = np.ones((3, 3), bool)
seeds = st.integers(0, 1 << 32).map(np.random.default_rng)
examples = settings(max_examples=100, derandomize=True, deadline=None, database=None)


def agreement(ours, theirs):
    """The share of edge pixels that have one of the other's within a pixel, taken the worse way round."""
    return min(ndimage.binary_dilation(a, AROUND)[b].mean() for a, b in ((ours, theirs), (theirs, ours)))


@pytest.mark.parametrize("name", ["camera", "coins", "text", "checkerboard", "horse"])
@pytest.mark.parametrize(("sigma", "low", "high"), [(1.4, 0.1, 0.2), (0.6, 0.2, 0.5), (3, 0.02, 0.08)])
def test_agrees_with_scikit_image_on_pictures(name, sigma, low, high):
    image = getattr(data, name)()
    edges = canny(image, sigma=sigma, low=low, high=high)
    assert edges.dtype == bool
    assert agreement(edges, feature.canny(img_as_float(image), sigma, low, high)) >= 0.98


@examples
@given(
    seeds,
    st.integers(1, 2 * BLOCK_ROWS + 9) | st.integers(BLOCK_ROWS - 2, BLOCK_ROWS + 3),
    st.integers(1, 140) | st.integers(BLOCK_COLS - 2, BLOCK_COLS + 3),
    st.sampled_from([0, 0.5, 1.4, 2.5]),
    st.sampled_from([1, 3]),
)
def test_finds_the_same_crests_in_noise_of_any_shape(rng, height, width, sigma, threads):
    image = rng.random((height, width))
    expected = feature.canny(image, sigma, 0.08, 0.08)
    edges = canny(image, sigma=sigma, low=0.08, high=0.08, threads=threads)
    assert edges.shape == image.shape
    assert (edges != expected).sum() <= 1 + image.size // 5000  # float32 settles a rare tie the other way


def test_chains_cross_blocks_and_threads():
    image = np.tile(data.camera(), (1, 3))
    expected = feature.canny(image, 1.4)
    assert (canny(image, threads=3) != expected).sum() <= expected.sum() / 500


def test_types_and_layouts_give_the_same_edges():
    image = data.coins()
    expected, read_only = canny(image), np.broadcast_to(image, image.shape)
    for other in np.asfortranarray(image), np.dstack([image] * 3)[..., 1], read_only:
        np.testing.assert_array_equal(canny(other), expected)
    for other in image * np.uint16(257), (image * np.uint16(257)).astype(">u2"), image / np.float32(255):
        assert (canny(other) != expected).sum() <= 5


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_a_pixel_that_is_not_finite_hides_only_the_edges_around_it(special):
    image = data.camera() / np.float32(255)
    expected = canny(image, high=0.1)
    image[180, 250], expected[172:189, 242:259] = special, False
    edges = canny(image, high=0.1)
    assert not edges[173:188, 243:258].any()
    edges[172:189, 242:259] = False
    np.testing.assert_array_equal(edges, expected)


@examples
@given(seeds, st.integers(3, 90), st.integers(1, 4), st.floats(0.2, 0.6))
def test_hysteresis_follows_every_chain(rng, height, words, density):
    crests = np.pad(rng.random((height - 2, 64 * words - 2)) < density, ((1, 2), (1, 1)))
    strong = crests & (rng.random(crests.shape) < 0.003)
    weak, edges = (np.packbits(a, bitorder="little").view(np.uint64) for a in (crests & ~strong, strong))
    follow(weak, edges, 64 * words)
    found = np.unpackbits(edges.view(np.uint8), bitorder="little").reshape(crests.shape)
    np.testing.assert_array_equal(found, ndimage.binary_propagation(strong, AROUND, crests))


@pytest.mark.parametrize("sigma", [0, 1.4, 1e12])
@pytest.mark.parametrize("shape", [(0, 0), (0, 9), (1, 1), (70, 90)])
def test_a_flat_image_has_no_edges(shape, sigma):
    np.testing.assert_array_equal(canny(np.full(shape, 200, np.uint8), sigma=sigma), np.zeros(shape, bool))


@pytest.mark.parametrize(
    ("error", "message", "change"),
    [
        (ValueError, "image must have 2 dimensions", {"image": np.ones((4, 4, 3))}),
        (ValueError, "sigma must be finite and not negative", {"sigma": -1}),
        (ValueError, "high must be finite", {"high": np.nan}),
        (TypeError, "low must be a number", {"low": "0.1"}),
        (ValueError, "low must not exceed high", {"low": 0.3}),
        (TypeError, "threads", {"threads": 1.5}),
    ],
)
def test_bad_input_is_named(error, message, change):
    with pytest.raises(error, match=message):
        canny(**{"image": np.ones((4, 4))} | change)


@pytest.mark.parametrize(("grey", "low"), [(0.5, 0), (0, 0), (5e5, 0.1)])
def test_rounding_makes_no_edges_in_a_flat_image(grey, low):
    assert not canny(np.full((99, 99), grey), low=low, high=low).any()
