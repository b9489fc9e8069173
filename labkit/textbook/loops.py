"""Index ranges that do not stand in the compiler's way, and the empty loop."""

import numpy as np

from labkit.runtime.jit import Matrix, Span, inlined, kernel


@inlined
def within(start: int, length: int, limit: int) -> range:
    """The `length` indices from `start`, cut short at `limit`.

    They are unsigned: Numba tests a signed index for counting from the end, which stops a loop vectorising.
    """
    return range(np.uint64(start), np.uint64(min(start + length, limit)))


@inlined
def unsigned(start: int, stop: int) -> range:
    """range(start, stop), unsigned for the same reason."""
    return range(np.uint64(start), np.uint64(stop))


@kernel
def idle(out: Matrix, rows: Span) -> None:
    """No loop at all: its time is what it costs to start a team and wait for it."""
