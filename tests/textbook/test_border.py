"""Borders against NumPy's padding."""

import numpy as np
import pytest

from labkit.textbook.border import mode_number, output_shape, padded

PAD_MODES = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap"}


@pytest.mark.parametrize("mode", [*PAD_MODES, "constant"])
@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (7, 5)])
@pytest.mark.parametrize("weights", [(1, 1), (3, 3), (4, 2), (23, 30)])
def test_padding_is_numpys(mode, shape, weights):
    image = np.arange(1, 1 + np.prod(shape)).reshape(shape)
    expected = np.pad(image, [(k // 2, (k - 1) // 2) for k in weights], PAD_MODES.get(mode, mode))
    np.testing.assert_array_equal(padded(image, weights, mode), expected)


def test_valid_mode_adds_no_border_and_shrinks_the_result():
    image = np.arange(35).reshape(7, 5)
    np.testing.assert_array_equal(padded(image, (3, 4), "valid"), image)
    assert output_shape(image.shape, (3, 4), "valid") == (5, 2)
    with pytest.raises(ValueError, match="at least as large"):
        output_shape(image.shape, (3, 6), "valid")


def test_scipys_other_names_are_understood():
    assert mode_number("grid-mirror") == mode_number("reflect")


@pytest.mark.parametrize("mode", ["same", None, ["reflect"]])
def test_an_unknown_mode_is_refused(mode):
    with pytest.raises(ValueError, match="mode must be one of"):
        mode_number(mode)
