"""C += A B, with A of m × k and B of k × n, in every order of the three loops.

Each kernel computes the given rows of C, so threads never write to the same element.
"""

from labkit.runtime.jit import Matrix, Span, kernel
from labkit.runtime.job import Job, Phases
from labkit.runtime.memory import aligned
from labkit.textbook import transpose
from labkit.textbook.loops import unsigned, within


@kernel
def inner(a: Matrix, b: Matrix, c: Matrix, rows: Span) -> None:
    """M-N-K order: c[i, j] stays in a register while row i of A meets column j of B."""
    for i in range(*rows):
        for j in range(b.shape[1]):
            total = c[i, j]
            for k in range(a.shape[1]):
                total = c.dtype.type(total + a[i, k] * b[k, j])
            c[i, j] = total


@kernel
def inner_nmk(a: Matrix, b: Matrix, c: Matrix, rows: Span) -> None:
    """N-M-K order: the inner product, filling C column by column."""
    for j in range(b.shape[1]):
        for i in range(*rows):
            total = c[i, j]
            for k in range(a.shape[1]):
                total = c.dtype.type(total + a[i, k] * b[k, j])
            c[i, j] = total


@kernel
def outer(a: Matrix, b: Matrix, c: Matrix, rows: Span) -> None:
    """K-M-N order: column k of A times row k of B is added to the whole of C, once for each k."""
    for k in range(a.shape[1]):
        for i in range(*rows):
            scale = a[i, k]
            for j in range(b.shape[1]):
                c[i, j] += scale * b[k, j]


@kernel
def outer_knm(a: Matrix, b: Matrix, c: Matrix, rows: Span) -> None:
    """K-N-M order: the outer product, added to C column by column."""
    for k in range(a.shape[1]):
        for j in range(b.shape[1]):
            scale = b[k, j]
            for i in unsigned(*rows):
                c[i, j] += a[i, k] * scale


@kernel
def gustavson(a: Matrix, b: Matrix, c: Matrix, rows: Span) -> None:
    """M-K-N order: a[i, k] stays in a register while row k of B streams into row i of C."""
    for i in range(*rows):
        for k in range(a.shape[1]):
            scale = a[i, k]
            for j in range(b.shape[1]):
                c[i, j] += scale * b[k, j]


@kernel
def gustavson_nkm(a: Matrix, b: Matrix, c: Matrix, rows: Span) -> None:
    """N-K-M order: b[k, j] stays in a register while column k of A streams into column j of C."""
    for j in range(b.shape[1]):
        for k in range(a.shape[1]):
            scale = b[k, j]
            for i in unsigned(*rows):
                c[i, j] += a[i, k] * scale


@kernel
def tiled_gustavson(a: Matrix, b: Matrix, c: Matrix, tile: int, rows: Span) -> None:
    """M-K-N order between tiles and inside them: a tile of B is reused by `tile` rows of A."""
    depth, n = b.shape
    for i0 in range(*rows, tile):
        for k0 in range(0, depth, tile):
            for j0 in range(0, n, tile):
                for i in within(i0, tile, rows[1]):
                    for k in within(k0, tile, depth):
                        scale = a[i, k]
                        for j in within(j0, tile, n):
                            c[i, j] += scale * b[k, j]


@kernel
def tiled_inner(a: Matrix, b: Matrix, c: Matrix, tile: int, rows: Span) -> None:
    """M-N-K order between tiles and inside them: a column of B is walked only `tile` rows at a time."""
    depth, n = b.shape
    for i0 in range(*rows, tile):
        for j0 in range(0, n, tile):
            for k0 in range(0, depth, tile):
                for i in within(i0, tile, rows[1]):
                    for j in within(j0, tile, n):
                        total = c[i, j]
                        for k in within(k0, tile, depth):
                            total = c.dtype.type(total + a[i, k] * b[k, j])
                        c[i, j] = total


DATAFLOWS = {"inner product": inner, "outer product": outer, "Gustavson": gustavson}
OTHER_ORDERS = {"inner NMK": inner_nmk, "outer KNM": outer_knm, "Gustavson NKM": gustavson_nkm}


def plan_inner_preferred(a: Matrix, b: Matrix, c: Matrix) -> Phases:
    """Store B by columns, so that the inner product reads both operands in order."""
    b_columns = aligned(b.T.shape, b.dtype).T
    return {
        "transpose": Job(transpose.naive, (b, b_columns.T), b.shape[1]),
        "multiply": Job(inner, (a, b_columns, c), len(c)),
    }


def plan_outer_preferred(a: Matrix, b: Matrix, c: Matrix) -> Phases:
    """Store A by columns, so that the outer product reads it in order."""
    a_columns = aligned(a.T.shape, a.dtype).T
    return {
        "transpose": Job(transpose.naive, (a, a_columns.T), a.shape[1]),
        "multiply": Job(outer, (a_columns, b, c), len(c)),
    }
