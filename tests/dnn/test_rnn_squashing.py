"""The gates' own tanh and logistic, as a vanilla cell that passes its input through shows them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import labkit.dnn.functional as F
from tests.dnn.reference_rnn import ACTIVATIONS


def squashed(x, name):
    return F.rnn(np.reshape(x, (1, -1, 1)), [[1]], [[0]], nonlinearity=name)[0].ravel()


@pytest.mark.parametrize(("name", "rtol"), [("tanh", 5e-7), ("logistic", 1.5e-6)])
def test_the_error_is_small_even_beside_a_small_result(name, rtol):
    x = np.float32(np.r_[np.linspace(-12, 12, 20_001), np.geomspace(1e-30, 1, 1000), np.arange(12, 100)])
    got, expected = squashed(x, name), ACTIVATIONS[name](x.astype(float))
    assert_allclose(got, expected, rtol=rtol)
    assert_allclose(got, expected, rtol=0, atol=4e-7)
    assert abs(got).max() == 1


@pytest.mark.parametrize("name", ["tanh", "logistic"])
def test_the_limits_are_exact(name):
    x = np.array([-np.inf, -3e38, -1000, 0, 1000, 3e38, np.inf, np.nan])
    assert_array_equal(squashed(x, name), ACTIVATIONS[name](x))
