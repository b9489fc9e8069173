"""Rounding and layouts, in plain NumPy."""

import numpy as np

from labkit.dnn.core import formats
from labkit.dnn.core.desc import DTYPES


def quantized(values, dtype, rounding="nearest"):
    """`values`, rounded and saturated into the type of this name."""
    if dtype == "f32":
        return values.astype(np.float32)
    whole = {"nearest": np.rint, "down": np.floor}[rounding](values.astype(np.float64))
    limits = np.iinfo(DTYPES[dtype])
    return np.nan_to_num(whole).clip(limits.min, limits.max).astype(DTYPES[dtype])


def laid_out(values, name):
    """An array in logical order, as the array of a format's physical axes, padded with zeros."""
    form = formats.parse(name)
    padded = np.pad(values, [(0, -size % form.block(axis)) for axis, size in enumerate(values.shape)])
    outer = [(axis, padded.shape[axis] // form.block(axis)) for axis in form.order]
    physical = [*outer, *form.blocks]
    logical = sorted(range(len(physical)), key=lambda i: physical[i][0])
    return padded.reshape([physical[i][1] for i in logical]).transpose(np.argsort(logical))
