"""Matrix Market files."""

import io
from typing import Any

from labkit.inputs.bsr import BSR, dense_matrix
from labkit.inputs.checks import check_size
from labkit.runtime.jit import Matrix


def read(file: Any) -> Matrix | BSR:
    import scipy.io

    text = file.read() + b"\n"
    rows, cols, entries, layout, _, _ = scipy.io.mminfo(io.BytesIO(text))
    check_size((rows, cols), entries)
    m = scipy.io.mmread(io.BytesIO(text), spmatrix=False)
    return dense_matrix(m) if layout == "array" else BSR.from_matrix(m)


def write(file: Any, m: Matrix | BSR) -> None:
    import scipy.io

    scipy.io.mmwrite(file, m.to_scipy() if isinstance(m, BSR) else m, symmetry="general")
