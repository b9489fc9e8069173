"""Exponentials and logarithms of float32 tiles, within a few units in the last place.

Each takes out a power of two, and approximates the rest by a minimax polynomial. Infinities, NaN, overflow
and underflow come out as in NumPy.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from labkit.runtime.jit import inlined
from labkit.runtime.lanes import maximum, minimum, reinterpreted, where
from labkit.runtime.tile import converted

Tile: TypeAlias = Any

LN2, LN2_HIGH = math.log(2), 0.693359375  # the second is so short that its multiples are exact
FRACTION, BIAS = 23, 127  # a float32's bits after the point, and what its exponent has added
ROUNDER = 1.5 * 2**FRACTION  # in a sum with this, a number is rounded, and lands in the lowest bits
LIFT = 32  # places by which a power of two is raised, so that only the last step can underflow
ROOT_HALF = int(np.float32(math.sqrt(0.5)).view(np.int32))
SMALLEST = 2.0 ** (1 - BIAS)  # of the normal numbers


@inlined
def _reduced(x: Tile) -> tuple[Tile, Tile]:
    """(n, q) with eˣ = 2ⁿ(1 + q). Only the low 22 bits of the integer n count."""
    rounded = x * (1 / LN2) + ROUNDER
    n = rounded - ROUNDER
    r = x - n * LN2_HIGH - n * (LN2 - LN2_HIGH)
    tail = (((r * 0.0013882507 + 0.008366596) * r + 0.0416672) * r + 0.16666543) * r + 0.49999997
    return reinterpreted(rounded, np.int32), r * r * tail + r


@inlined
def _two_to(n: Tile) -> Tile:
    return reinterpreted((n + BIAS) << FRACTION, np.float32)


@inlined
def exp(x: Tile) -> Tile:
    """eˣ."""
    n, q = _reduced(minimum(maximum(x, -104.0), 89.0))
    half = _two_to(n >> 1)  # at both ends, 2ⁿ itself is out of range
    return (q * half + half) * _two_to(n - (n >> 1))


@inlined
def _nearest_power(x: Tile, per_doubling: float, lift: int) -> tuple[Tile, Tile]:
    """The whole n nearest to x / per_doubling, and 2ⁿ raised by `lift` places, which must be a normal number."""
    rounded = x * (1 / per_doubling) + (ROUNDER + BIAS + lift)
    power = reinterpreted(reinterpreted(rounded, np.int32) << FRACTION, np.float32)
    return rounded - (ROUNDER + BIAS + lift), power


@inlined
def decay(x: Tile) -> Tile:
    """eˣ for x ≤ 0, in fewer steps than `exp`."""
    x, lower = maximum(x, -104.0), 2.0**-LIFT
    n, power = _nearest_power(x, LN2, LIFT)
    r = x + n * -LN2_HIGH + n * (LN2_HIGH - LN2)
    tail = (r * (0.008290313 * lower) + 0.041897938 * lower) * r + 0.16667636 * lower
    return (((tail * r + 0.4999915 * lower) * r + 0.9999997 * lower) * r + lower) * power


@inlined
def expm1(x: Tile) -> Tile:
    """eˣ - 1."""
    n, q = _reduced(minimum(maximum(x, -18.0), 89.0))
    half = _two_to(n - 1)
    return (q * half + (half - 0.5)) * 2.0


@inlined
def _small_tanh(r: Tile) -> Tile:
    """tanh(r) for |r| ≤ ln(2) / 4."""
    z = r * r
    return (z * 0.13110663 - 0.33331272) * (z * r) + r


@inlined
def tanh(x: Tile) -> Tile:
    """The hyperbolic tangent, by its addition formula: that of n ln(2) / 2 is (2ⁿ - 1) / (2ⁿ + 1)."""
    x = minimum(maximum(x, -10.0), 10.0)
    n, power = _nearest_power(x, LN2 / 2, 0)
    t, below, above = _small_tanh(x + n * (-LN2 / 2)), power - 1.0, power + 1.0
    return (above * t + below) / (below * t + above)


@inlined
def logistic(x: Tile) -> Tile:
    """1 / (1 + e⁻ˣ), with eˣ as 2ⁿ(1 + t) / (1 - t)."""
    half = minimum(maximum(x * 0.5, -52.0), 10.0)
    n, power = _nearest_power(half, LN2 / 2, LIFT)
    t = _small_tanh(half + n * (-LN2_HIGH / 2) + n * ((LN2_HIGH - LN2) / 2))
    rise = power * t + power
    return rise / (rise + (t * -(2.0**LIFT) + 2.0**LIFT))


@inlined
def log_near_one(f: Tile) -> Tile:
    """log(1 + f) for f from -½ to 1, as 2 artanh(s)."""
    s = f / (f + 2.0)
    z = s * s
    return f - s * (f - z * (((z * 0.2802446 + 0.27999142) * z + 0.400217) * z + 0.6666641))


@inlined
def log(x: Tile) -> Tile:
    """The natural logarithm."""
    tiny = x < SMALLEST
    bits = reinterpreted(where(tiny, x * 2.0**FRACTION, x), np.int32)
    n = (bits - ROOT_HALF) >> FRACTION
    f = reinterpreted(bits - (n << FRACTION), np.float32) - 1.0
    y = converted(where(tiny, n - FRACTION, n), np.float32) * LN2 + log_near_one(f)
    return where(x > 0.0, where(x < np.inf, y, x), where(x == 0.0, -np.inf, x * np.nan))
