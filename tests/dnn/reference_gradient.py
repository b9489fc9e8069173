"""The gradients of weights and bias in float64, on arrays in logical order."""

import numpy as np

from tests.dnn.reference_conv import _by_groups, _taps


def backward_weights(x, dy, shape, stride=1, padding=0, dilation=1):
    """Of a convolution whose weights have this shape."""
    dw, x, dy = _by_groups(np.zeros(shape), x, dy)
    pixels = "dhw"[: x.ndim - 3]
    for tap, p, q in _taps(x.shape[3:], dy.shape[3:], dw.shape[3:], stride, padding, dilation):
        dw[tap] = np.einsum(f"ngo{pixels},ngi{pixels}->goi", dy[p], x[q], optimize=True)
    return dw.reshape(shape)


def backward_bias(dy):
    return dy.sum((0, *range(2, dy.ndim)), float)
