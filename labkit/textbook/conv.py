"""Four ways to slide a filter over an image, which differ only in their order of access.

All read an image that already has its border, and all know the filter's size when they are compiled.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from labkit.runtime.jit import Constant, Matrix, Span, kernel
from labkit.runtime.job import Job, Phases
from labkit.runtime.memory import aligned, aligned_copy
from labkit.textbook import border, gemm
from labkit.textbook.loops import unsigned, within

Size: TypeAlias = tuple[Constant, Constant]


@kernel
def sequential(image: Matrix, weights: Matrix, size: Size, out: Matrix, rows: Span) -> None:
    """Pixel after pixel, along whole rows."""
    for y in range(*rows):
        for x in range(out.shape[1]):
            total = out.dtype.type(0)
            for i in range(size[0]):
                for j in range(size[1]):
                    total += weights[i, j] * image[y + i, x + j]
            out[y, x] = total


@kernel
def tiled(image: Matrix, weights: Matrix, size: Size, out: Matrix, tile: int, rows: Span) -> None:
    """The same pixels, a square tile at a time."""
    for y0 in range(*rows, tile):
        for x0 in range(0, out.shape[1], tile):
            for y in within(y0, tile, rows[1]):
                for x in within(x0, tile, out.shape[1]):
                    total = out.dtype.type(0)
                    for i in unsigned(0, size[0]):
                        for j in unsigned(0, size[1]):
                            total += weights[i, j] * image[y + i, x + j]
                    out[y, x] = total


@kernel
def line_buffer(image: Matrix, weights: Matrix, size: Size, out: Matrix, ring: Matrix, rows: Span) -> None:
    """Each image row is copied once into a ring as tall as the filter, over the oldest row there."""
    for newest in range(rows[0], rows[1] + size[0] - 1):
        for x in range(image.shape[1]):
            ring[newest % size[0], x] = image[newest, x]
        y = newest - size[0] + 1
        if y >= rows[0]:
            for x in range(out.shape[1]):
                total = out.dtype.type(0)
                for i in range(size[0]):
                    for j in range(size[1]):
                        total += weights[i, j] * ring[(y + i) % size[0], x + j]
                out[y, x] = total


@kernel
def im2col(image: Matrix, size: Size, patches: Matrix, rows: Span) -> None:
    """Copy the window around each pixel into a column of `patches`."""
    width = image.shape[1] - size[1] + 1
    for y in range(*rows):
        for i in range(size[0]):
            for j in range(size[1]):
                row = patches[i * size[1] + j, y * width :]
                for x in range(width):
                    row[x] = image[y + i, x + j]


def operands(image: Matrix, weights: Matrix, mode: str) -> tuple[Matrix, Matrix, Size]:
    """The first three arguments of these kernels: the image with its border, the weights, and their size."""
    size = Constant(weights.shape[0]), Constant(weights.shape[1])
    return aligned_copy(border.padded(image, weights.shape, mode)), aligned_copy(weights), size


def plan_sequential(image: Matrix, weights: Matrix, mode: str, out: Matrix) -> Phases:
    return {"filter": Job(sequential, (*operands(image, weights, mode), out), len(out))}


def plan_tiled(image: Matrix, weights: Matrix, mode: str, out: Matrix, tile: int = 16) -> Phases:
    return {"filter": Job(tiled, (*operands(image, weights, mode), out, tile), len(out), chunk=tile)}


def plan_line_buffer(image: Matrix, weights: Matrix, mode: str, out: Matrix) -> Phases:
    """There is one ring, so the rows are one chunk, which threads never split."""
    image, weights, size = operands(image, weights, mode)
    ring = aligned((len(weights), image.shape[1]), image.dtype)
    return {"filter": Job(line_buffer, (image, weights, size, out, ring), len(out), chunk=len(out))}


def plan_im2col(image: Matrix, weights: Matrix, mode: str, out: Matrix) -> Phases:
    """The filter, as one row, times the matrix of patches."""
    image, weights, size = operands(image, weights, mode)
    patches = aligned((weights.size, out.size), image.dtype)
    return {
        "im2col": Job(im2col, (image, size, patches), len(out)),
        "GEMM": Job(gemm.gustavson, (weights.reshape(1, -1), patches, out.reshape(1, -1)), 1),
    }


def correlate(
    image: Matrix,
    weights: Matrix,
    mode: str = "reflect",
    plan: Callable[..., Phases] = plan_sequential,
    **options: Any,
) -> Matrix:
    """Filter an image with one of the four plans. The result has the type that NumPy would give a product."""
    if image.ndim != 2 or weights.ndim != 2 or 0 in (image.size, weights.size):
        raise ValueError(
            f"image and weights must be 2-D and not empty, not {image.shape} and {weights.shape}"
        )
    out = np.zeros(border.output_shape(image.shape, weights.shape, mode), np.result_type(image, weights))
    for job in plan(image, weights, mode, out, **options).values():
        job.run()
    return out
