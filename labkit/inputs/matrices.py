"""Matrix files, in the format that their extension names."""

import gzip
import math
import os
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from labkit.inputs import course, market
from labkit.inputs.bsr import BSR, canonical, dense_matrix
from labkit.inputs.checks import check_size
from labkit.inputs.files import PathLike, atomic_write, blaming, reading
from labkit.runtime.jit import Matrix

SUFFIXES = (".bin", ".npy", ".npz", ".mtx", ".mtx.gz")


def read_matrix(path: PathLike) -> Matrix | BSR:
    """The matrix in a file: an array if it is stored dense, a BSR if sparse. A bad file is a ValueError."""
    with reading(path) as file:
        match _suffix(path):
            case ".bin":
                return course.read(file)
            case ".npy":
                _check_npy(file, os.fstat(file.fileno()).st_size)
                file.seek(0)
                return dense_matrix(np.load(file, allow_pickle=False))
            case ".npz":
                return _read_npz(file)
            case suffix:
                return market.read(gzip.GzipFile(fileobj=file) if suffix == ".mtx.gz" else file)


def write_matrix(path: PathLike, m: Any) -> None:
    """Write a dense, SciPy sparse or BSR matrix whole, or leave `path` as it was.

    .npy is always dense and .npz always sparse; the other formats follow `m`.
    """
    with blaming(path):
        suffix = _suffix(path)
        if hasattr(m, "tocsr"):  # SciPy's: in the course's blocks of 2, where they fit
            m = BSR.from_matrix(m, math.gcd(2, *m.shape))
        elif not isinstance(m, BSR):
            m = dense_matrix(m)
        with atomic_write(path) as temporary, temporary.open("wb") as file:
            match suffix:
                case ".bin":
                    course.write(file, m)
                case ".npy":
                    np.save(file, m.to_dense() if isinstance(m, BSR) else m)
                case ".npz":
                    import scipy.sparse

                    scipy.sparse.save_npz(file, canonical(m))
                case ".mtx":
                    market.write(file, m)
                case _:
                    with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
                        market.write(packed, m)


def _suffix(path: PathLike) -> str:
    for suffix in SUFFIXES:
        if Path(path).name.lower().endswith(suffix):
            return suffix
    raise ValueError(f"a matrix file's name must end in one of {', '.join(SUFFIXES)}")


def _check_npy(file: IO[bytes], size: int) -> None:
    """Refuse an array of `size` bytes that NumPy would unpickle, or allocate in vain."""
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which are never loaded")
    if (claimed := file.tell() + math.prod(shape) * dtype.itemsize) > size:
        raise ValueError(f"the file is truncated: its header claims {claimed:,} bytes, and it holds {size:,}")
    check_size((0, 0), math.prod(shape))


def _read_npz(file: IO[bytes]) -> BSR:
    import scipy.sparse

    if not zipfile.is_zipfile(file):
        raise ValueError("the file is truncated, or is not a zip archive")
    with zipfile.ZipFile(file) as archive:
        if "format.npy" not in archive.namelist():
            raise ValueError("it was not written by scipy.sparse.save_npz; save a dense matrix as .npy")
        for member in archive.infolist():
            with archive.open(member) as array:
                _check_npy(array, member.file_size)
    file.seek(0)
    m = scipy.sparse.load_npz(file)
    return BSR.from_matrix(m, m.blocksize if m.format == "bsr" else None)
