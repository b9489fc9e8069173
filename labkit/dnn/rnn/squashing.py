"""The two functions that gates are made of, as short ratios of minimax polynomials.

A small layer spends as long on these as on its products. They take fewer instructions than those in
`layers.elementary`, and give up a bit or two for it. Both pass NaN on, and reach their limits exactly.
"""

import numpy as np

from labkit.dnn.layers.elementary import BIAS, FRACTION, LN2, ROUNDER, Tile
from labkit.runtime.jit import inlined
from labkit.runtime.lanes import maximum, minimum, reinterpreted


@inlined
def tanh(x: Tile) -> Tile:
    """The hyperbolic tangent. Beyond 9 the ratio stays as it is, so that x times it passes 1."""
    z = minimum(x * x, 81.0)
    above = (((z * 1.3242783e-08 + 2.0534027e-05) * z + 0.0034912862) * z + 0.13377497) * z + 1.0
    below = (((z * 7.7324296e-07 + 0.00032784144) * z + 0.025860898) * z + 0.46710816) * z + 1.0
    return minimum(maximum(x * above / below, -1.0), 1.0)


@inlined
def logistic(x: Tile) -> Tile:
    """1 / (1 + e⁻ˣ), where e⁻ˣ = 2ⁿ 2ʳ, and 2ʳ is (even + odd) / (even - odd)."""
    x = minimum(maximum(x, -89.0), 20.0)
    rounded = x * (-1 / LN2) + (ROUNDER + BIAS)
    r = x * (-1 / LN2) - (rounded - (ROUNDER + BIAS))
    power = reinterpreted(reinterpreted(rounded, np.int32) << FRACTION, np.float32)
    even, odd = r * r + 25.03893, r * 8.677778
    return (even - odd) / (power * (even + odd) + (even - odd))
