"""The textbook Canny against scikit-image's."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import data, feature

from labkit.textbook.canny import canny


def correlate(image, weights, mode):
    assert image.dtype == weights.dtype == np.float32
    return ndimage.correlate(image, weights, mode=mode)


@pytest.mark.parametrize("image", [data.camera(), data.coins() * np.uint16(257), data.text() / 255])
def test_finds_scikit_images_edges(image):
    expected = feature.canny(image, 1.4)
    assert (canny(image, correlate) != expected).sum() <= expected.sum() / 500


def test_follows_its_settings():
    image = data.coins() / 255
    expected = feature.canny(image, 2.5, 0.03, 0.3)
    assert (canny(image, correlate, sigma=2.5, low=0.03, high=0.3) != expected).sum() <= expected.sum() / 500


def test_needs_three_shapes_of_filter():
    shapes = set()
    canny(data.text(), lambda *arguments: shapes.add(arguments[1].shape) or correlate(*arguments))
    assert shapes == {(13, 1), (1, 13), (3, 3)}


@pytest.mark.parametrize("shape", [(0, 4), (2, 9), (5, 5), (40, 30)])
def test_a_flat_image_has_no_edges(shape):
    np.testing.assert_array_equal(canny(np.ones(shape), correlate), np.zeros(shape, bool))


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="image must have 2 dimensions"):
        canny(data.astronaut(), correlate)
    with pytest.raises(ValueError, match="low must not exceed high"):
        canny(data.text(), correlate, low=0.5)
