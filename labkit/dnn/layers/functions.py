"""The elementwise functions and their derivatives, on float32 tiles.

A function is named by its index in `FUNCTIONS`. A kernel that knows the index when it is compiled keeps only
that branch; one that learns it at run time holds all ten, and should call from one place, on a small tile.
"""

from labkit.dnn.core.attr import FUNCTIONS
from labkit.dnn.layers.elementary import Tile, decay, expm1, log_near_one, logistic, tanh
from labkit.runtime.jit import inlined
from labkit.runtime.lanes import absolute, filled, maximum, minimum, sqrt, where

RELU, TANH, ELU, SQUARE, SQRT, ABS, LINEAR, BOUNDED_RELU, SOFT_RELU, LOGISTIC = range(len(FUNCTIONS))


@inlined
def relu(x: Tile, alpha: float) -> Tile:
    """x where it is positive, and else αx. With α = 0, even -∞ gives 0."""
    return maximum(x, 0.0) if alpha == 0 else where(x > 0.0, x, x * alpha)


@inlined
def apply(function: int, x: Tile, alpha: float, beta: float) -> Tile:
    """f(x). Every function keeps NaN."""
    if function == RELU:
        return relu(x, alpha)
    if function == TANH:
        return tanh(x)
    if function == ELU:
        return where(x > 0.0, x, expm1(x) * alpha)
    if function == SQUARE:
        return x * x
    if function == SQRT:
        return sqrt(maximum(x, 0.0))
    if function == ABS:
        return absolute(x)
    if function == LINEAR:
        return x * alpha + beta
    if function == BOUNDED_RELU:
        return minimum(maximum(x, 0.0), alpha)
    if function == SOFT_RELU:
        return maximum(x, 0.0) + log_near_one(decay(absolute(x) * -1.0))
    return logistic(x)


@inlined
def _logistic_slope(x: Tile) -> Tile:
    """f(1 - f), in a form that does not cancel where f nears 1."""
    small = decay(absolute(x) * -1.0)
    return small / ((small + 1.0) * (small + 1.0))


@inlined
def gradient(function: int, x: Tile, dy: Tile, alpha: float) -> Tile:
    """dy × f′(x). Where f is flat it is 0, whatever dy is."""
    if function == RELU:
        return where(x > 0.0, dy, filled(dy, 0.0) if alpha == 0 else dy * alpha)
    if function == TANH:
        return dy * (_logistic_slope(x + x) * 4.0)
    if function == ELU:
        return where(x > 0.0, dy, dy * (decay(x) * alpha))
    if function == SQUARE:
        return dy * (x + x)
    if function == SQRT:
        return where(x <= 0.0, 0.0, dy / (sqrt(x) * 2.0))
    if function == ABS:
        return where(x > 0.0, dy, where(x < 0.0, 0.0 - dy, 0.0))
    if function == LINEAR:
        return dy * alpha
    if function == BOUNDED_RELU:
        return where((x > 0.0) & (x < alpha), dy, 0.0)
    if function == SOFT_RELU:
        return dy * logistic(x)
    return dy * _logistic_slope(x)


@inlined
def slope_at_result(function: int, y: Tile) -> Tile:
    """f′(x) from y = f(x), for tanh or the logistic function."""
    return (1.0 - y) * (y + 1.0 if function == TANH else y)
