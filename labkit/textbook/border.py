"""What lies beyond an image's edge, under SciPy's mode names."""

import numpy as np

from labkit.runtime.jit import Array, Matrix, inlined, kernel

MODES = ("reflect", "mirror", "nearest", "wrap", "constant", "valid")
REFLECT, MIRROR, NEAREST, WRAP, CONSTANT, VALID = range(len(MODES))
SYNONYMS = {"grid-mirror": "reflect", "grid-wrap": "wrap", "grid-constant": "constant"}
OUTSIDE = -1


def mode_number(mode: str) -> int:
    """The constant by which kernels know `mode`."""
    if mode not in MODES and mode not in tuple(SYNONYMS):
        raise ValueError(f"mode must be one of {', '.join(MODES)}, not {mode!r}")
    return MODES.index(SYNONYMS.get(mode, mode))


def output_shape(image: tuple[int, ...], weights: tuple[int, ...], mode: str) -> tuple[int, ...]:
    """The shape of a filtered image: its own, less the filter's margins in "valid" mode."""
    if mode != "valid":
        return image
    if weights[0] > image[0] or weights[1] > image[1]:
        raise ValueError(
            f'mode "valid" needs an image at least as large as the kernel, {weights}, not {image}'
        )
    return image[0] - weights[0] + 1, image[1] - weights[1] + 1


@inlined
def source(index: int, length: int, mode: int) -> int:
    """The pixel of a line that stands in for `index`, however far outside; OUTSIDE where zero does."""
    if 0 <= index < length:
        return index
    if mode == REFLECT:  # c b a | a b c
        index %= 2 * length
        return min(index, 2 * length - 1 - index)
    if mode == MIRROR:  # c b | a b c
        period = max(2 * length - 2, 1)
        return min(index % period, -index % period)
    if mode == NEAREST:
        return 0 if index < 0 else length - 1
    return index % length if mode == WRAP else OUTSIDE


def padded(image: Matrix, weights: tuple[int, ...], mode: str) -> Matrix:
    """`image` inside the border that a filter of shape `weights` reads, so that no loop meets an edge."""
    number = mode_number(mode)
    height, width = output_shape(image.shape, weights, mode)
    top, left = (0, 0) if number == VALID else (weights[0] // 2, weights[1] // 2)
    rows = _sources(-top, height + weights[0] - 1, image.shape[0], number)
    cols = _sources(-left, width + weights[1] - 1, image.shape[1], number)
    result = image[rows].take(cols, axis=1)
    result[rows == OUTSIDE] = result[:, cols == OUTSIDE] = 0
    return result


@kernel
def _sources(first: int, count: int, length: int, mode: int) -> Array:
    indices = np.empty(count, np.intp)
    for i in range(count):
        indices[i] = source(first + i, length, mode)
    return indices
