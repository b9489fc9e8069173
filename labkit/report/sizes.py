"""What "small", "medium" and "large" mean on this machine's caches."""

import math
from collections.abc import Sequence
from typing import Any

from labkit.inputs.checks import positive
from labkit.runtime import cpu

NEIGHBOUR = 125 / 128  # 250 for 256, and 1000 for 1024
QUICK = {"small": [32], "medium": [100], "medium pair": [125, 128], "large": [160], "large pair": [125, 128]}


def level(footprint: float) -> str:
    """The first level of memory that holds so many bytes."""
    fitting = [f"L{number}" for number, cache in enumerate(cpu.caches(), 1) if footprint <= cache.size]
    return [*fitting, "RAM"][0]


def named_sides(bytes_per_cell: float) -> dict[str, list[int]]:
    """Sides n for a problem of `bytes_per_cell` n² bytes: within L1, within L2, and four times L2 or more.

    A pair is a power of two, whose rows crowd into few cache sets, and its round neighbour.
    """
    l1, l2 = _sides_that_fill(bytes_per_cell)
    medium, large = 2 ** math.floor(math.log2(l2)), 2 ** math.ceil(math.log2(2 * l2 / NEIGHBOUR))
    return {
        "small": [max(int(0.9 * l1) // 16 * 16, 16)],
        "medium": [int(NEIGHBOUR * medium)],
        "medium pair": [int(NEIGHBOUR * medium), medium],
        "large": [math.ceil(2 * l2 / 100) * 100],
        "large pair": [int(NEIGHBOUR * large), large],
    }


def _sides_that_fill(bytes_per_cell: float) -> list[float]:
    return [math.sqrt(cache.size / bytes_per_cell) for cache in cpu.caches()[:2]]


def of_dense(sizes: Any, rank: int, bytes_per_cell: float, quick: bool) -> list[tuple[int, ...]]:
    """`sizes` as distinct shapes of `rank` sides. Each is a side, a list of sides, or one of the names."""
    return _shapes(sizes, rank, QUICK if quick else named_sides(bytes_per_cell))


def of_sparse(sizes: Any, itemsize: int, quick: bool) -> list[tuple[int, ...]]:
    """The same for a sparse A, with powers of two as in the course. B and C together have n² elements,
    and A has anything from next to none to as many again."""
    within, large = named_sides(2 * itemsize), 2 ** math.ceil(math.log2(2 * _sides_that_fill(itemsize)[1]))
    names = {"small": within["small"], "medium": within["medium pair"][1:], "large": [large]}
    return _shapes(sizes, 2, {name: QUICK[name] for name in names} if quick else names)


def _shapes(sizes: Any, rank: int, names: dict[str, list[int]]) -> list[tuple[int, ...]]:
    found: list[tuple[int, ...]] = []
    for size in sizes if isinstance(sizes, Sequence) and not isinstance(sizes, str) else [sizes]:
        if isinstance(size, str) and size in names:
            found += [(side,) * rank for side in names[size]]
        elif isinstance(size, list | tuple) and len(size) == rank:
            found.append(tuple(positive(side, "a size") for side in size))
        elif isinstance(size, str | list | tuple):
            raise ValueError(f"a size is a number, {rank} numbers, or one of {list(names)}; not {size!r}")
        else:
            found.append((positive(size, "a size"),) * rank)
    return list(dict.fromkeys(found))


def name(shape: tuple[int, ...]) -> str:
    """A shape as "n = 250" if its sides are equal, or else as "256 × 128 × 64"."""
    return f"n = {shape[0]}" if len(set(shape)) == 1 else " × ".join(map(str, shape))
