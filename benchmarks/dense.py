"""The races of `matmul` and `transpose`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.random import Generator

import labkit as lk
from benchmarks.race import Problem, Suite, between, on_tensors, prime
from labkit.runtime.algebra import HAS_PAIRS, HAS_QUADS
from labkit.runtime.jit import Matrix
from labkit.tuned.packing import PAIRS, QUADS

SLOW_VOLUME = 3e7  # multiply-adds beyond which NumPy's own integer loop is not worth the wait


def shapes(rng: Generator) -> Iterator[tuple[int, int, int, str]]:
    """m, k and n, with 10⁶ multiply-adds or more, and the orders of A and B: F is a transposed view."""
    draw = partial(between, rng)
    yield 100, 100, 100, "CC"  # the smallest, where the call itself counts most
    yield draw(100, 128), draw(100, 128), draw(100, 128), "CC"
    yield draw(130, 300) | 1, draw(130, 300) | 1, draw(130, 300) | 1, "CC"
    yield prime(rng, 300, 900), prime(rng, 300, 900), prime(rng, 300, 900), "CC"
    yield *[int(rng.choice([128, 256]))] * 3, "CC"
    yield *[int(rng.choice([512, 1024]))] * 3, "CC"
    yield draw(1700, 2000), draw(1700, 2000), draw(1700, 2000), "CC"  # larger than the last cache
    yield draw(5000, 50000), draw(16, 128), draw(16, 128), "CC"  # tall
    yield draw(8, 64), draw(500, 2000), draw(500, 2000), "CC"  # flat
    yield draw(16, 96), draw(5000, 50000), draw(16, 96), "CC"  # deep
    yield draw(500, 2000), draw(8, 48), draw(500, 2000), "CC"  # shallow
    yield draw(1000, 4000), draw(1000, 4000), 1, "CC"
    yield draw(1000, 4000), draw(1000, 4000), 1, "FC"
    yield 1, draw(1000, 4000), draw(1000, 4000), "CC"
    for orders in ("FC", "CF", "FF"):
        yield draw(100, 1200), draw(100, 1200), draw(100, 1200), orders


def products(
    rng: Generator, fill_a: Any, fill_b: Any, dtype: Any
) -> Iterator[tuple[Matrix, Matrix, dict[str, Any]]]:
    """Operands filled by `fill(shape)`, and what every product's Problem has in common."""
    for m, k, n, orders in shapes(rng):
        a, b = fill_a((m, k)).astype(dtype, order=orders[0]), fill_b((k, n)).astype(dtype, order=orders[1])
        left, right = ("ᵀ" * (order == "F") for order in orders)
        yield (
            a,
            b,
            {
                "name": f"{m}×{k}{left} · {k}×{n}{right}",
                "args": (a, b),
                "ours": lk.matmul,
                "expect": (a.astype(float) @ b.astype(float)).astype(dtype),
                "traffic": (a.nbytes + b.nbytes, m * n * a.itemsize),
                "operations": 2 * m * k * n,
            },
        )


def floats(dtype: Any, rng: Generator, folder: Path | None) -> Iterator[Problem]:
    for _, _, common in products(rng, rng.standard_normal, rng.standard_normal, dtype):
        yield Problem(**common, peers={"NumPy": np.matmul, "PyTorch": on_tensors(torch.matmul)}, number=dtype)


def integers(ranges: Any, route: Any, number: Any, rng: Generator, folder: Path | None) -> Iterator[Problem]:
    """The peers go through BLAS in the float type `route`, which is exact for values in these ranges."""
    torch_route = torch.from_numpy(np.empty(0, route)).dtype
    peers = {
        "NumPy": lambda a, b: (a.astype(route) @ b.astype(route)).astype(np.int32),
        "PyTorch": on_tensors(lambda a, b: (a.to(torch_route) @ b.to(torch_route)).int()),
    }
    fills = (partial(rng.integers, low, high + 1) for low, high in ranges)
    for a, b, common in products(rng, *fills, np.int32):
        shown = {"NumPy's own integer `matmul`": np.matmul} if len(a) * b.size < SLOW_VOLUME else {}
        yield Problem(**common, peers=peers, number=number, shown=shown)


def transposes(rng: Generator, folder: Path | None) -> Iterator[Problem]:
    peers = {
        "OpenCV": cv2.transpose,
        "PyTorch": on_tensors(lambda a: a.T.contiguous()),
        "NumPy": lambda a: np.ascontiguousarray(a.T),
    }
    draw = partial(between, rng)
    for dtype in (np.float32, np.float64):
        squares = [(n, n) for n in (256, 1024, 4096, prime(rng, 256, 700), prime(rng, 1500, 3000))]
        oblongs = (draw(256, 1500), draw(256, 1500)), (draw(2048, 4096), draw(256, 512))
        for m, n in (*squares, *oblongs, (draw(256, 512), draw(2048, 4096))):
            a = rng.random((m, n), dtype)
            yield Problem(f"{m}×{n} {a.dtype}", (a,), lk.transpose, peers, a.T, (a.nbytes, a.nbytes), rtol=0)


NARROWEST = QUADS if HAS_QUADS else PAIRS if HAS_PAIRS else np.int32
SUITES = [
    Suite("matmul-float32", "`matmul` float32", "NumPy, PyTorch", (1.05, 0.9), partial(floats, np.float32)),
    Suite("matmul-float64", "`matmul` float64", "NumPy, PyTorch", (1.05, 0.9), partial(floats, np.float64)),
    Suite(
        "matmul-int32",
        "`matmul` int32, values 1–10",
        "BLAS through float32",
        (1.8, 1.3),
        partial(integers, [(1, 10), (1, 10)], np.float32, NARROWEST),
    ),
    Suite(
        "matmul-wide",
        "`matmul` int32, ±100,000 by ±10",
        "BLAS through float64",
        (1.5, 1.1),
        partial(integers, [(-100_000, 100_000), (-10, 10)], np.float64, np.int32),
    ),
    Suite("transpose", "`transpose`, 4 and 8 bytes", "OpenCV, PyTorch, NumPy", (1.5, 0.95), transposes),
]
