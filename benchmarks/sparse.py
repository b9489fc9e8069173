"""The races of `spmm`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import torch
from numpy.random import Generator

import labkit as lk
from benchmarks.race import Problem, Suite, between

PEERS = "SciPy and PyTorch CSR and BSR, dense BLAS"
FEWEST = 500  # non-zeros; a matrix with fewer would only measure the cost of a call


def product(name: str, a: Any, n: int, rng: Generator, converts: bool = False) -> Problem:
    """a times n random columns. Every candidate gets `a` in its own format beforehand."""
    b = rng.standard_normal((a.shape[1], n), np.float32)
    csr, dense = a.to_scipy(), a.to_dense()
    tensor, right = torch.from_numpy(dense), torch.from_numpy(b)
    formats = {"SciPy CSR": (csr, b), "NumPy dense": (dense, b), "PyTorch dense": (tensor, right)}
    rows = tensor.to_sparse_csr()  # MKL takes 32-bit indices, and would convert others in every call
    indices = rows.crow_indices().int(), rows.col_indices().int()
    formats["PyTorch CSR"] = torch.sparse_csr_tensor(*indices, rows.values(), a.shape), right
    if a.block[0] == a.block[1] > 1 and not any(side % a.block[0] for side in a.shape):
        formats["SciPy BSR"] = scipy.sparse.bsr_array(csr, blocksize=a.block), b
        arrays = (torch.from_numpy(x.copy()) for x in (a.row_ptr, a.col_idx, a.blocks))
        formats["PyTorch BSR"] = torch.sparse_bsr_tensor(*arrays, a.shape), right
    peers = {peer: lambda *_, x=x, y=y: x @ y for peer, (x, y) in formats.items()}
    expect = csr @ b
    conversion = lk.Candidate(lambda *_: lk.BSR.from_matrix(csr) and expect)
    return Problem(
        f"{name} · {n} columns",
        (a, b),
        lk.spmm,
        peers,
        expect,
        traffic=(
            b[np.unique(csr.indices)].nbytes + min(a.blocks.nbytes + a.col_idx.nbytes, 8 * csr.nnz),
            expect.nbytes,
        ),
        operations=2 * csr.nnz * n,
        rtol=1e-3,
        shown={"`BSR.from_matrix` of a CSR matrix": conversion} if converts else {},
    )


def full_blocks(rng: Generator, folder: Path | None) -> Iterator[Problem]:
    for block in (2, 4, 8, 16):
        widths = rng.permutation([between(rng, *limits) for limits in ((16, 48), (48, 256), (256, 1024))])
        for percents, n in zip(((1, 4), (4, 15), (15, 35)), widths, strict=True):
            percent, (down, across) = between(rng, *percents), rng.integers(512 // block, 2048 // block, 2)
            stored = np.kron(rng.random((down, across)) < percent / 100, np.ones((block, block), np.float32))
            a = lk.BSR.from_matrix(stored * rng.uniform(1, 2, stored.shape).astype(np.float32), block)
            yield product(f"{a.shape[0]}×{a.shape[1]}, {percent}% in blocks of {block}", a, int(n), rng)


def chosen_blocks(rng: Generator, folder: Path | None) -> Iterator[Problem]:
    matrices = {}
    for percent in (1, 10, 30, 50):
        for side in (between(rng, 256, 700), between(rng, 700, 2048)):
            values = rng.integers(1, 11, (side, side)) * (rng.random((side, side)) < percent / 100)
            matrices[f"{side}×{side}, {percent}% scattered"] = values
    for path in sorted(folder.glob("*.mtx")) if folder else ():
        matrices[path.stem] = lk.read_matrix(path)
    for name, matrix in matrices.items():
        a = lk.BSR.from_matrix(matrix).astype(np.float32)
        for limits in ((16, 128), (128, 1024)) if a.nnz >= FEWEST else ():
            yield product(name, a, between(rng, *limits), rng, converts=True)


SUITES = [
    Suite("spmm-blocks", "`spmm`, full blocks of 2–16", PEERS, (3, 1.5), full_blocks),
    Suite("spmm-chosen", "`spmm`, `block=None`", PEERS, (2, 0.9), chosen_blocks),
]
