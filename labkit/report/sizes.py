"""What "small", "medium" and "large" mean on this machine's caches."""

import math
from collections.abc import Sequence
from typing import Any

from labkit.inputs.checks import positive
from labkit.runtime import cpu

QUICK = {"small": [32], "medium": [100], "medium pair": [125, 128], "large": [160], "large pair": [125, 128]}


def level(footprint: float) -> str:
    """The first level of memory that holds so many bytes."""
    fitting = [f"L{number}" for number, cache in enumerate(cpu.caches(), 1) if footprint <= cache.size]
    return [*fitting, "RAM"][0]


def named_sides(bytes_per_cell: float) -> dict[str, list[int]]:
    """Sides n for a problem of `bytes_per_cell` n² bytes: within L1, within L2, and four times L2 or more.

    A pair is a power of two, whose rows crowd into few cache sets, and its round neighbour.
    """
    l1, l2 = (math.sqrt(cache.size / bytes_per_cell) for cache in cpu.caches()[:2])
    medium, large = 2 ** math.floor(math.log2(l2)), 2 ** math.ceil(math.log2(2 * l2))
    return {
        "small": [max(int(0.9 * l1) // 16 * 16, 16)],
        "medium": [neighbour(medium)],
        "medium pair": [neighbour(medium), medium],
        "large": [math.ceil(2 * l2 / 100) * 100],
        "large pair": [neighbour(large), large],
    }


def neighbour(power_of_two: int) -> int:
    """250 for 256, 1000 for 1024."""
    return power_of_two * 125 // 128


def shapes(sizes: Any, rank: int, bytes_per_cell: float, quick: bool = False) -> list[tuple[int, ...]]:
    """`sizes` as distinct shapes of `rank` sides. Each is a side, a list of sides, or one of the names."""
    names = QUICK if quick else named_sides(bytes_per_cell)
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
