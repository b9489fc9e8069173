"""Arrays that try the tuned kernels: awkward layouts, and memory that ends where the array does."""

import ctypes
import mmap

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)
sizes = st.integers(0, 20) | st.integers(21, 140)
seeds = st.integers(0, 2**32).map(np.random.default_rng)
threads = st.sampled_from([None, 1, 2, 3])


def fenced(values, at_end=True):
    """A copy beside a page that may not be touched: one step past its end, or before its start, crashes."""
    inner = values.nbytes + -values.nbytes % mmap.PAGESIZE
    memory = mmap.mmap(-1, inner + 2 * mmap.PAGESIZE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for page in (start, start + mmap.PAGESIZE + inner):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = np.ndarray(values.shape, values.dtype, memory, mmap.PAGESIZE + at_end * (inner - values.nbytes))
    copy[...] = values
    return copy


def read_only(values):
    return np.frombuffer(values.tobytes(), values.dtype).reshape(values.shape)


def misaligned(values):
    return np.frombuffer(b"." + values.tobytes(), values.dtype, offset=1).reshape(values.shape)


# Each gives an array equal to its argument.
LAYOUTS = {
    "rows": fenced,
    "rows, fenced in front": lambda x: fenced(x, at_end=False),
    "columns": lambda x: fenced(x.T).T,
    "rows reversed": lambda x: fenced(x[::-1])[::-1],
    "columns reversed": lambda x: fenced(x[:, ::-1])[:, ::-1],
    "every other column": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "part of a wider array": lambda x: np.pad(x, 3, constant_values=99)[3:-3, 3:-3],
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "read-only": read_only,
    "misaligned": misaligned,
}
layouts = st.sampled_from(list(LAYOUTS)).map(LAYOUTS.get)


def whole_numbers(rng, shape, dtype, low=-9, high=9):
    """Small ones by default, so that even float products are exact and can be compared without tolerance."""
    return rng.integers(low, high, shape, endpoint=True).astype(dtype)


def fits(exact, dtype):
    return all(np.iinfo(dtype).min <= value <= np.iinfo(dtype).max for value in exact.flat)


def near_edges(dtype):
    """Integers of this type about the limits of every narrower one, and of its own."""
    limits = np.iinfo(dtype)
    edges = {
        sign * 2**bits + step for bits in (0, 7, 8, 15, 31, 53, 63) for sign in (-1, 1) for step in (-1, 0, 1)
    }
    return sorted(edge for edge in edges if limits.min <= edge <= limits.max)
