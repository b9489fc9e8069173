"""The named filters against SciPy's."""

import numpy as np
import pytest
from scipy import ndimage

from labkit.textbook.filters import bell, named

IMAGE = np.random.default_rng(0).random((20, 30))


@pytest.mark.parametrize(
    ("name", "size", "expected"),
    [
        ("box", 5, ndimage.uniform_filter(IMAGE, 5)),
        ("gaussian", 7, ndimage.gaussian_filter(IMAGE, 7 / 4, radius=3)),
        ("sobel", 3, ndimage.sobel(IMAGE, axis=1)),
        ("laplacian", 3, ndimage.laplace(IMAGE)),
        ("sharpen", 3, IMAGE - ndimage.laplace(IMAGE)),
    ],
)
def test_named_filters_do_what_scipys_do(name, size, expected):
    np.testing.assert_allclose(ndimage.correlate(IMAGE, named(name, size)), expected, atol=1e-12)


@pytest.mark.parametrize("sigma", [0.1, 1.4, 3])
def test_the_bell_is_cut_off_where_scipys_is(sigma):
    expected = ndimage.gaussian_filter1d(IMAGE, sigma)
    np.testing.assert_allclose(ndimage.correlate1d(IMAGE, bell(sigma)), expected)


@pytest.mark.parametrize(
    ("name", "size", "message"), [("blur", 3, "no filter"), ("sobel", 5, "3 × 3"), ("gaussian", 4, "odd")]
)
def test_a_filter_that_does_not_exist_is_refused(name, size, message):
    with pytest.raises(ValueError, match=message):
        named(name, size)
