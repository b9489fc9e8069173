"""Exponentials and logarithms on the tile, over the whole range of float32."""

import numpy as np
import pytest

from labkit.dnn.layers import elementary
from labkit.runtime import tile
from labkit.runtime.jit import kernel

EDGES = [0, np.inf, np.nan, 1, 0.5, 1e-45, 1e-38, 87.4, 88.72, 88.73, 103.9, 104.1, 3.4e38]
REFERENCES = {name: getattr(np, name) for name in ("exp", "expm1", "log", "tanh")}
REFERENCES["decay"] = np.exp
REFERENCES["logistic"] = lambda x: 1 / (1 + np.exp(-x))


@pytest.mark.parametrize("name", REFERENCES)
def test_is_within_four_units_in_the_last_place(name):
    function = getattr(elementary, name)

    @kernel
    def apply(x, y):
        for at in range(0, len(x), 24):
            tile.store(function(tile.load(tile.zeros(x, 2, 12), x, at, 12)), y, at, 12)

    patterns = np.arange(0, 1 << 32, 4099).astype(np.uint32).view(np.float32)
    x = np.concatenate([np.float32(EDGES), -np.float32(EDGES), patterns])[: 24 * 43_600]
    x = -abs(x) if name == "decay" else x
    y = np.empty_like(x)
    apply(x, y)
    with np.errstate(all="ignore"):
        exact = REFERENCES[name](x.astype(np.float64))
        rounded = exact.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(y[~finite], rounded[~finite])
    assert (abs(y[finite] - exact[finite]) / np.spacing(abs(rounded[finite]))).max() < 4
