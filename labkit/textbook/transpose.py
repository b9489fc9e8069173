"""T = Aᵀ. Each kernel fills the given rows of T."""

from labkit.runtime.jit import Matrix, Span, kernel
from labkit.textbook.loops import within


@kernel
def naive(a: Matrix, t: Matrix, rows: Span) -> None:
    """Writes T in order; each read of A is from another cache line."""
    for i in range(*rows):
        for j in range(t.shape[1]):
            t[i, j] = a[j, i]


@kernel
def blocked(a: Matrix, t: Matrix, tile: int, rows: Span) -> None:
    """A tile at a time: the lines of A that its first row fetches serve the rest while still in cache."""
    for i0 in range(*rows, tile):
        for j0 in range(0, t.shape[1], tile):
            for i in within(i0, tile, rows[1]):
                for j in within(j0, tile, t.shape[1]):
                    t[i, j] = a[j, i]
