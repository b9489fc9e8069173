"""The reference marks of each kind of problem: labkit's tuned kernel, and the routes of NumPy and SciPy."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage

import labkit as lk
from labkit.inputs.bsr import BSR
from labkit.measure.candidate import Candidate
from labkit.measure.compare import Candidates
from labkit.runtime.jit import Matrix
from labkit.textbook import border

TUNED, BEST_PEER = "tuned", "NumPy/SciPy"
DENSE_GEMM = "dense GEMM"  # the candidate that sits out where a sparse matrix is too large to make dense
DENSE_BLAS = "NumPy dense"
DENSE_LIMIT = 1 << 26  # elements of a sparse matrix that is worth making dense


def with_best_only(summary: pd.DataFrame) -> pd.DataFrame:
    """A summary in which each case and thread count keeps only its fastest peer, under one name."""
    routes = summary[summary.mark & (summary.kernel != TUNED)]
    best = routes.loc[routes.groupby(["case", "threads"], dropna=False)["mean"].idxmin()]
    names = [name.replace(route, BEST_PEER) for name, route in zip(best.candidate, best.kernel, strict=True)]
    return pd.concat([summary.drop(routes.index), best.assign(kernel=BEST_PEER, candidate=names)])


def exact_float(dtype: Any, bound: float) -> Any:
    """The narrowest float type in which sums of integers up to `bound` are exact; a float type itself."""
    return dtype if np.dtype(dtype).kind == "f" else np.dtype(np.float32 if bound <= 1 << 24 else np.float64)


def of_product(dtype: Any, bound: float, work: int) -> Candidates:
    """BLAS has no integers, so they go through floats; NumPy's own integer loop wins only when tiny."""
    via = exact_float(dtype, bound)
    marks: dict[str, Any] = {TUNED: lk.matmul}
    if via == dtype or work < 1e6:
        marks["NumPy"] = np.matmul
    if via != dtype:
        marks[f"NumPy via {via}"] = lambda a, b: (a.astype(via) @ b.astype(via)).astype(dtype)
    return marks


def of_transpose() -> Candidates:
    return {TUNED: lk.transpose, "NumPy": lambda a: a.T.copy()}


def of_sparse_product(a: BSR, bound: float) -> Candidates:
    """Every route gets A in its favourite form, untimed, as the contest does."""
    via = exact_float(a.dtype, bound)

    def product(a: Any, b: Matrix) -> Matrix:
        return (a @ b.astype(via, copy=False)).astype(b.dtype, copy=False)

    marks = {
        TUNED: Candidate(lk.spmm, setup=lambda a, b: (BSR.from_matrix(a), b)),
        "SciPy CSR": Candidate(product, setup=lambda a, b: (a.to_scipy().astype(via), b)),
    }
    if a.shape[0] * a.shape[1] <= DENSE_LIMIT:
        marks[DENSE_BLAS] = Candidate(product, setup=lambda a, b: (a.to_dense().astype(via), b))
    return marks


def of_filter() -> Candidates:
    def tuned(image: Matrix, weights: Matrix, mode: str, threads: int) -> Matrix:
        return lk.correlate(image, weights, mode=mode, threads=threads)

    return {TUNED: tuned, "SciPy": scipy_correlate, "NumPy": _shifted_sum}


def scipy_correlate(image: Matrix, weights: Matrix, mode: str) -> Matrix:
    """`scipy.ndimage.correlate`, with the mode "valid" as well."""
    if mode != "valid":
        return ndimage.correlate(image, weights, mode=mode)
    height, width = border.output_shape(image.shape, weights.shape, mode)
    return ndimage.correlate(image, weights)[len(weights) // 2 :, weights.shape[1] // 2 :][:height, :width]


def _shifted_sum(image: Matrix, weights: Matrix, mode: str) -> Matrix:
    windows = np.lib.stride_tricks.sliding_window_view(
        border.padded(image, weights.shape, mode), weights.shape
    )
    out = np.zeros(windows.shape[:2], image.dtype)
    for (i, j), weight in np.ndenumerate(weights):
        out += weight * windows[:, :, i, j]
    return out
