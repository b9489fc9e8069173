"""Matrix Market files.

NumPy parses the numbers, because `scipy.io.mmread` stops at the first character it does not expect: it reads
"1,5" and "1.5D+02" as 1 and 1.5, and some damaged files crash it.
"""

import io
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from labkit.inputs.bsr import BSR
from labkit.inputs.checks import check_size
from labkit.runtime.jit import Array, Matrix

FIELDS = {"real": "f8", "double": "f8", "integer": "i8", "unsigned-integer": "u8", "pattern": None}
MIRRORS = {"general": 0, "symmetric": 1, "hermitian": 1, "skew-symmetric": -1}  # m[j, i] / m[i, j]
BANNER = rf"%+matrixmarket matrix (coordinate|array) ({'|'.join(FIELDS)}) ({'|'.join(MIRRORS)})"


def read(file: Any) -> Matrix | BSR:
    """An array for the "array" layout, and a BSR for "coordinate"."""
    import scipy.sparse

    with io.TextIOWrapper(file, "utf-8-sig", "replace") as text:
        layout, field, mirror = _banner(text.readline(1024))
        lines = ((n, line) for n, line in enumerate(text, 2) if line.lstrip()[:1] not in ("", "%"))
        sparse = layout == "coordinate"
        sizes = dict.fromkeys(("rows", "columns", "entries")[: 2 + sparse], "i8")
        rows, cols, *stated = _records(lines, sizes, 1).item()
        if mirror and rows != cols:
            raise ValueError(f"a symmetric matrix must be square, not {rows} × {cols}")
        count = stated[0] if sparse else rows * (rows + mirror) // 2 if mirror else rows * cols
        check_size((rows, cols), count if sparse else rows * cols)
        columns = {"row": "i8", "column": "i8"} if sparse else {}
        entries = _records(lines, columns | ({"value": field} if field else {}), count)
        if extra := next(lines, None):
            raise ValueError(f"line {extra[0]} is beyond the {count:,} entries that the header claims")
    values = entries["value"] if field else np.ones(count)
    if not (sparse or mirror):
        return values.reshape(cols, rows).T.copy()
    j, i = (entries["column"] - 1, entries["row"] - 1) if sparse else np.triu_indices(rows, mirror < 0)
    for k in np.flatnonzero((i < 0) | (i >= rows) | (j < 0) | (j >= cols))[:1]:
        raise ValueError(f"entry ({i[k] + 1}, {j[k] + 1}) is out of range: (1, 1) to ({rows}, {cols})")
    if mirror:
        if np.isin((i * cols + j)[i > j], (j * cols + i)[i < j]).any():
            raise ValueError('a symmetric file lists only half the matrix; with both halves, say "general"')
        if mirror < 0 and (field == "u8" or (field == "i8" and -(2**63) in values)):
            raise ValueError(f"negating its values for the other half overflows {values.dtype}")
        off = i != j
        i, j, values = np.r_[i, j[off]], np.r_[j, i[off]], np.r_[values, mirror * values[off]]
    m = scipy.sparse.coo_array((values, (i, j)), (rows, cols))
    return BSR.from_matrix(m) if sparse else m.toarray()


def write(file: Any, m: Matrix | BSR) -> None:
    import scipy.io

    wide = m.astype({"f": np.float64, "u": np.uint64}.get(m.dtype.kind, np.int64))  # to keep every digit
    scipy.io.mmwrite(file, wide.to_scipy() if isinstance(wide, BSR) else wide, symmetry="general")


def _banner(line: str) -> tuple[str, str | None, int]:
    """The layout, the type of the values if there are any, and how one half mirrors the other."""
    words = line.lower().split()
    if "complex" in words:
        raise ValueError("values must be real numbers, not complex")
    found = re.fullmatch(BANNER, " ".join(words[:5]))
    if not found or words[2:4] == ["array", "pattern"]:
        raise ValueError(f"line 1 should be a '%%MatrixMarket matrix …' banner, not {line[:80]!r}")
    return found[1], FIELDS[found[2]], MIRRORS[found[3]]


def _records(lines: Iterator[tuple[int, str]], columns: dict[str, str], count: int) -> Array:
    """The next `count` of the numbered lines. Memory grows with those found, whatever the header claims."""
    dtype, number, line = np.dtype(list(columns.items())), 0, ""

    def texts() -> Iterator[str]:
        nonlocal number, line
        yield "0 " * len(columns)  # spares NumPy's warning when no line follows
        for number, line in itertools.islice(lines, count):  # noqa: B007 (kept for the message)
            yield line

    try:
        records = np.loadtxt(texts(), dtype, comments="%", ndmin=1)[1:]
    except ValueError:
        wanted = ", ".join(f"{name} ({np.dtype(kind)})" for name, kind in columns.items())
        raise ValueError(f"line {number} should hold {wanted}, not {line.strip()[:80]!r}") from None
    if len(records) < count:
        raise ValueError(f"the file is truncated: {count - len(records):,} more lines should follow")
    return records
