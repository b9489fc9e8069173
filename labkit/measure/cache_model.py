"""Set-associative LRU caches, fed with addresses. Each level sees the misses of the one before it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from labkit.inputs.checks import positive
from labkit.runtime import cpu
from labkit.runtime.cpu import Cache
from labkit.runtime.jit import Array, Matrix, inlined, kernel

COUNTS = ("accesses", "compulsory", "capacity", "conflict")
ACCESSES, COMPULSORY, CAPACITY, CONFLICT = range(4)
HIT = 0
MAX_SIZE = 1 << 32

# A fully associative cache of the same size tells capacity from conflict. It is a ring of lines in order of
# use, kept in a table with a row for each line of memory, and a last row where the ring starts and ends.
OLDER, NEWER, STATE = range(3)
UNSEEN, EVICTED, HELD = range(3)


def checked_caches(caches: Sequence[Cache] | None) -> list[Cache]:
    """`caches`, or else this machine's; or an error that says why they are no hierarchy."""
    if caches is None:  # some systems report 0 ways for a level whose associativity they do not know
        return [cache._replace(ways=cache.ways or 16) for cache in cpu.caches()]
    if not isinstance(caches, list | tuple) or not all(isinstance(cache, Cache) for cache in caches):
        raise TypeError(f"caches must be a list of lk.Cache(size, ways, line), not {caches!r}")
    levels = [Cache(*(positive(v, f"a cache's {name}") for name, v in c._asdict().items())) for c in caches]
    for cache in levels:
        if cache.line.bit_count() != 1:
            raise ValueError(f"a cache's line must be a power of two, not {cache.line}")
        if cache.size % (cache.ways * cache.line) or cache.size > MAX_SIZE:
            raise ValueError(f"a cache's size must be a multiple of ways × line, up to 4 GiB, not {cache}")
    lines = [cache.line for cache in levels]
    if not levels or lines != sorted(lines):
        raise ValueError(f"caches must list one or more levels, L1 first, whose lines never shrink: {caches}")
    return levels


class Level:
    """One cache, empty at first, in front of the addresses in range(memory)."""

    def __init__(self, cache: Cache, memory: int) -> None:
        self.shift = cache.line.bit_length() - 1
        self.sets = np.full((cache.size // (cache.ways * cache.line), cache.ways), -1, np.int32)
        self.ring = np.zeros((memory // cache.line + 2, 3), np.int32)
        self.ring[-1] = len(self.ring) - 1, len(self.ring) - 1, self.sets.size  # its STATE is the room left
        self.lookups = 0

    def feed(self, addresses: Array) -> tuple[Array, Array]:
        """Access each address in turn. Returns the position and the kind of each miss."""
        positions, kinds = np.empty(len(addresses), np.intp), np.empty(len(addresses), np.uint8)
        misses, lookups = _feed(self.sets, self.ring, self.shift, addresses, positions, kinds)
        self.lookups += lookups
        return positions[:misses], kinds[:misses]


class Hierarchy:
    """The levels, with `counts[level, array, kind]` for arrays that begin at the addresses `starts`."""

    def __init__(self, caches: list[Cache], starts: Array, memory: int) -> None:
        self.levels, self.starts = [Level(cache, memory) for cache in caches], starts
        self.counts = np.zeros((len(caches), len(starts), len(COUNTS)), np.int64)

    def feed(self, addresses: Array) -> None:
        for level, counts in zip(self.levels, self.counts, strict=True):
            positions, kinds = level.feed(addresses)
            missed = addresses[positions]
            _tally(self.starts, addresses, missed, kinds, counts)
            addresses = missed

    @property
    def effort(self) -> int:
        """The simulation's cost so far, in about nanoseconds. Unlike a clock, it is the same on every run."""
        lookups, misses = sum(level.lookups for level in self.levels), self.counts[..., COMPULSORY:].sum()
        return int(2 * self.counts[0, :, ACCESSES].sum() + 5 * lookups + 10 * misses)


@kernel
def _feed(sets: Matrix, ring: Matrix, shift: int, addresses: Array, positions: Array, kinds: Array) -> Any:
    """Most accesses go back and forth between two lines. Those all hit, and only their last order matters."""
    misses = lookups = 0
    first = second = previous = -1  # the last two lines looked up, and the last line accessed
    for position, address in enumerate(addresses):
        line = address >> shift
        if (line != first) & (line != second):
            if previous != first:
                _look_up(sets, ring, previous)
            kind = _look_up(sets, ring, line)
            first, second = line, previous if sets.shape[1] > 1 else -1
            positions[misses], kinds[misses] = position, kind
            misses += kind != HIT
            lookups += 1
        previous = line
    if previous != first:
        _look_up(sets, ring, previous)
    return misses, lookups


@inlined
def _look_up(sets: Matrix, ring: Matrix, line: int) -> int:
    """Make `line` the newest in its set and in the ring. Returns HIT, or the kind of miss."""
    at, end = np.uint32(line), np.uint32(len(ring) - 1)
    state = ring[at, STATE]
    if state == HELD or not ring[end, STATE]:
        leaving = at if state == HELD else np.uint32(ring[end, NEWER])
        older, newer = np.uint32(ring[leaving, OLDER]), np.uint32(ring[leaving, NEWER])
        ring[older, NEWER], ring[newer, OLDER], ring[leaving, STATE] = newer, older, EVICTED
    else:
        ring[end, STATE] -= 1
    newest = np.uint32(ring[end, OLDER])
    ring[at, OLDER], ring[at, NEWER], ring[at, STATE] = newest, end, HELD
    ring[newest, NEWER] = ring[end, OLDER] = at

    index, carried = np.uint32(at % np.uint32(len(sets))), np.int32(line)
    for way in range(sets.shape[1]):
        sets[index, way], carried = carried, sets[index, way]
        if carried == line:
            return HIT
    return COMPULSORY + state  # unseen, evicted from the ring too, or still held there


@kernel
def _tally(starts: Array, addresses: Array, missed: Array, kinds: Array, counts: Matrix) -> None:
    """Each array's counts are those at or above its start, less those at or above the next one's."""
    for array, start in enumerate(starts):
        accesses = compulsory = capacity = conflict = 0
        for i in range(len(addresses)):
            accesses += addresses[i] >= start
        for i in range(len(missed)):
            kind = kinds[i] * (missed[i] >= start)
            compulsory += kind == COMPULSORY
            capacity += kind == CAPACITY
            conflict += kind == CONFLICT
        for column, count in enumerate((accesses, compulsory, capacity, conflict)):
            counts[array, column] += count
            if array:
                counts[array - 1, column] -= count
