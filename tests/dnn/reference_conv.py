"""Convolution and its relatives in float64, on arrays in logical order. Weights may have an axis for groups."""

import numpy as np

from labkit.dnn.core.window import paddings, per_axis

CHANNELS = [(1, 3, 37), (1, 19, 16), (3, 5, 2), (2, 1, 11), (21, 1, 1)]  # groups, inputs, outputs


def _taps(inputs, outputs, kernel, stride, padding, dilation):
    """For each tap: its index, the outputs that meet no padding with it, and the inputs that they meet."""
    count = len(kernel)
    settings = per_axis(stride, count, ""), per_axis(dilation, count, ""), paddings(padding, count)
    for tap in np.ndindex(*kernel):
        ps, qs = [], []
        for size, outs, k, s, d, (left, _) in zip(inputs, outputs, tap, *settings, strict=True):
            q = np.arange(outs) * s - left + k * d
            ps.append(np.flatnonzero((q >= 0) & (q < size)))
            qs.append(q[ps[-1]])
        yield (..., *tap), (..., *np.ix_(*ps)), (..., *np.ix_(*qs))


def _by_groups(w, *data):
    w = np.asarray(w, float).reshape(-1, *w.shape[-data[0].ndim :])
    return w, *(
        np.asarray(x, float).reshape(len(x), len(w), x.shape[1] // len(w), *x.shape[2:]) for x in data
    )


def biased(y, bias):
    return y if bias is None else y + np.reshape(bias, [-1] + [1] * (y.ndim - 2))


def convolution(x, w, bias=None, stride=1, padding=0, dilation=1):
    count = x.ndim - 2
    w, x = _by_groups(w, x)
    settings = per_axis(stride, count, ""), per_axis(dilation, count, ""), paddings(padding, count)
    image = [
        (size + sum(sides) - (k - 1) * d - 1) // s + 1
        for size, k, s, d, sides in zip(x.shape[3:], w.shape[3:], *settings, strict=True)
    ]
    y = np.zeros((len(x), *w.shape[:2], *image))
    for tap, p, q in _taps(x.shape[3:], image, w.shape[3:], stride, padding, dilation):
        y[p] += np.einsum("ngi...,goi->ngo...", x[q], w[tap])
    return biased(y.reshape(len(x), w.shape[0] * w.shape[1], *image), bias)


def deconvolution(x, w, image, bias=None, stride=1, padding=0, dilation=1):
    """Onto an output `image` of this size."""
    w, x = _by_groups(w, x)
    y = np.zeros((len(x), *w.shape[:2], *image))
    for tap, p, q in _taps(image, x.shape[3:], w.shape[3:], stride, padding, dilation):
        y[q] += np.einsum("ngi...,goi->ngo...", x[p], w[tap])
    return biased(y.reshape(len(x), w.shape[0] * w.shape[1], *image), bias)


def exchanged(w, ndim):
    """Weights for data of `ndim` axes, with their outputs and inputs exchanged."""
    return np.swapaxes(w, -ndim, 1 - ndim)


def backward_data(dy, w, image, **window):
    return deconvolution(dy, exchanged(w, dy.ndim), image, **window)


def inner_product(x, w, bias=None):
    axes = list(range(1, x.ndim))
    return biased(np.tensordot(x.astype(float), w.astype(float), (axes, axes)), bias)


def small_integers(rng, shape, dtype=np.float32):
    """Numbers whose products and sums float32 holds exactly, or the whole range of a byte."""
    low, high = (-4, 4) if np.dtype(dtype).itemsize > 1 else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return rng.integers(low, high + 1, shape).astype(dtype)


def random_problem(seed, channels, source=np.float32):
    """src, weights, bias and the window's settings, in 1 to 3 dimensions."""
    rng, (groups, ic, oc) = np.random.default_rng(seed), channels
    count = 1 + seed % 3
    kernel, stride, dilation = (rng.integers(1, most + 1, count).tolist() for most in (4, 3, 1 + seed % 4))
    padding = [(int(rng.integers(6)), int(rng.integers(1 - s, 6))) for s in stride]
    image = [
        max(1, (k - 1) * d + 1 - sum(sides)) + int(rng.integers(24 // count**2 + 2))
        for k, d, sides in zip(kernel, dilation, padding, strict=True)
    ]
    x = small_integers(rng, (rng.integers(1, 4), groups * ic, *image), source)
    shape = (groups, oc, ic, *kernel)[groups == 1 and seed % 2 :]
    w = small_integers(rng, shape, np.float32 if source == np.float32 else np.int8)
    bias = small_integers(rng, groups * oc, np.float32 if source == np.float32 else np.int32)
    return x, w, bias, {"stride": stride, "padding": padding, "dilation": dilation}
