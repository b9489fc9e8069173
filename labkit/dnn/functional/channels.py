"""The functions that treat the channels of (N, C, ...) apart: the normalisations, and the shuffle."""

from typing import Any

import numpy as np

from labkit import dnn
from labkit.dnn.core.checks import real, whole
from labkit.dnn.core.desc import MemoryDesc
from labkit.dnn.functional.arrays import around, contiguous, floats
from labkit.dnn.functional.calls import call
from labkit.runtime.jit import Array
from labkit.tuned.arguments import numbers


def local_response_norm(
    input: Any, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Array:
    """input × (k + alpha × the mean of input² over `size` channels) ^ -beta. An even window leans back."""
    x = floats(input, "input")
    return call(_lrn, (size, alpha, beta, k), src=_planes(x, 3))["dst"].reshape(x.shape)


def batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Array:
    """weight × (input - mean) / √(variance + eps) + bias, for each channel, by the running statistics.

    In `training` it is by those of the batch, towards which any running ones move, in place, by `momentum`.
    """
    x = floats(input, "input")
    src, running = _planes(x, 2), {"running_mean": running_mean, "running_var": running_var}
    images, channels, pixels = src.shape
    scaleshift = np.empty((2, channels), np.float32)
    scaleshift[0] = 1 if weight is None else _per_channel(weight, "weight", channels)
    scaleshift[1] = 0 if bias is None else _per_channel(bias, "bias", channels)
    is_tracked = running_mean is not None or running_var is not None or not training
    if is_tracked:
        mean, variance = (_per_channel(value, name, channels) for name, value in running.items())
    if not training:
        results = call(_batch_norm, (eps,), src=src, scaleshift=scaleshift, mean=mean, variance=variance)
        return results["dst"].reshape(x.shape)

    real(momentum, "momentum")
    if (count := images * pixels) == 1:
        raise ValueError(f"training needs more than one value in each channel, but input has shape {x.shape}")
    for name, value in running.items() if is_tracked else ():
        if not (isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.flags.writeable):
            raise TypeError(f"training updates {name} in place, so it must be a writable array of floats")
    results = call(_batch_norm, (eps,), src=src, scaleshift=scaleshift)
    if is_tracked and count:
        unbiased = results["variance"] * (count / (count - 1))
        for value, latest in (running_mean, results["mean"]), (running_var, unbiased):
            value[...] = (1 - momentum) * value + momentum * latest
    return results["dst"].reshape(x.shape)


def channel_shuffle(input: Any, groups: int) -> Array:
    """The channels, as a matrix with a row for each of the `groups`, transposed. Any type is kept."""
    x = contiguous(numbers(input, "input"))
    words = _planes(x, 3).view(np.uint8 if x.itemsize % 4 else np.int32)
    return call(_shuffle, (groups,), src=words)["dst"].view(x.dtype).reshape(x.shape)


def _planes(x: Array, fewest: int) -> Array:
    """x, which must have so many axes, as (N, C, pixels)."""
    if x.ndim < fewest:
        raise ValueError(f"input must have shape (N, C, ...), with {fewest} axes or more, not {x.shape}")
    return around(x, 1)


def _per_channel(value: Any, name: str, channels: int) -> Array:
    if value is None:
        raise ValueError(f"{name} may be None only in training, and if the other running statistic is too")
    if (array := floats(value, name)).shape != (channels,):
        raise ValueError(f"{name} has shape {array.shape}, but input has {channels} channels")
    return array


def _lrn(size: int, alpha: float, beta: float, k: float, src: MemoryDesc) -> Any:
    if whole(size, "size") < 1:
        raise ValueError(f"size must be at least 1, not {size}")
    op = dnn.LRN(src, size, alpha, beta, k, before=size // 2)
    if min(alpha, k) < 0 and beta % 1 == 0:  # a negative number has such a power, but no logarithm
        raise dnn.Unsupported(f"with a whole beta, alpha and k must not be negative, but are {alpha} and {k}")
    return op


def _batch_norm(eps: float, src: MemoryDesc, **others: MemoryDesc) -> Any:
    real(eps, "eps")
    is_global = "mean" in others
    if eps < 0 or not (eps or is_global):
        raise ValueError(f"eps must be positive, or outside training 0, not {eps}")
    return dnn.BatchNorm(src, eps, is_global, True, prop="inference" if is_global else "training")


def _shuffle(groups: int, src: MemoryDesc) -> Any:
    count, channels = whole(groups, "groups"), src.shape[1]
    if count < 1 or channels % count:
        raise ValueError(f"groups must divide the {channels} channels of input, but is {count}")
    return dnn.Shuffle(src, channels // count or 1)
