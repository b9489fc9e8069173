"""The layers' formulas, in float64, on arrays in logical order."""

import itertools

import numpy as np

FUNCTIONS = {
    "relu": lambda x, a, b: np.where(x > 0, x, a * x) if a else np.maximum(x, 0),
    "tanh": lambda x, a, b: np.tanh(x),
    "elu": lambda x, a, b: np.where(x > 0, x, a * np.expm1(x)),
    "square": lambda x, a, b: x * x,
    "sqrt": lambda x, a, b: np.sqrt(np.maximum(x, 0)),
    "abs": lambda x, a, b: abs(x),
    "linear": lambda x, a, b: a * x + b,
    "bounded_relu": lambda x, a, b: np.clip(x, 0, a),
    "soft_relu": lambda x, a, b: np.logaddexp(x, 0),
    "logistic": lambda x, a, b: 1 / (1 + np.exp(-x)),
}


def eltwise(x, algorithm, alpha=0.0, beta=0.0):
    with np.errstate(all="ignore"):
        return FUNCTIONS[algorithm](np.float64(x), alpha, beta)


def softmax(x, axis=1):
    with np.errstate(invalid="ignore"):
        powers = np.exp(np.float64(x) - np.max(x, axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def windows(x, kernel, stride, padding, dilation, fill):
    """Every tap's view of the padded x, stacked in front. Each setting has an entry for each axis."""
    padded = np.pad(np.float64(x), [(0, 0), (0, 0), *padding], constant_values=fill)
    axes = [
        [slice(k * d, size - (taps - 1 - k) * d, s) for k in range(taps)]
        for size, taps, s, d in zip(padded.shape[2:], kernel, stride, dilation, strict=True)
    ]
    return np.stack([padded[..., *tap] for tap in itertools.product(*axes)])


def pooling(x, kernel, stride, padding, algorithm="max", dilation=None):
    window = kernel, stride, padding, dilation or [1] * len(kernel)
    if algorithm == "max":
        return windows(x, *window, -np.inf).max(0)
    cells = windows(np.ones(x.shape), *window, algorithm == "avg_include_padding").sum(0)
    return windows(x, *window, 0).sum(0) / np.maximum(cells, 1)


def lrn(x, size, alpha=1e-4, beta=0.75, k=1.0, algorithm="across_channels", before=None):
    x, before = np.float64(x), (size - 1) // 2 if before is None else before
    sides = [(before, size - 1 - before)]
    if algorithm == "within_channel":
        means = windows(x * x, [size] * 2, [1, 1], sides * 2, [1, 1], 0).mean(0)
    else:
        lines = (x * x).reshape(*x.shape[:2], -1).swapaxes(1, 2)
        means = windows(lines, [size], [1], sides, [1], 0).mean(0).swapaxes(1, 2).reshape(x.shape)
    return x * (k + alpha * means) ** -beta


def statistics(x):
    """Each channel's mean and biased variance."""
    channels = np.float64(x).swapaxes(0, 1).reshape(x.shape[1], -1)
    return channels.mean(1), channels.var(1)


def batch_norm(x, scaleshift=(1, 0), stats=None, epsilon=1e-5, relu=False):
    numbers = *(statistics(x) if stats is None else stats), *scaleshift
    mean, variance, scale, shift = (np.float64(v).reshape(-1, *[1] * (x.ndim - 2)) for v in numbers)
    y = scale * (x - mean) / np.sqrt(variance + epsilon) + shift
    return np.maximum(y, 0) if relu else y
