"""What a call costs besides its kernel: overhead, compiling, loading and scratch memory."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import scipy.sparse

import labkit as lk

# Each function with arguments whose size follows n, as code for a fresh process, and its usual n.
CALLS = {
    "`matmul` float32": ("lk.matmul", "np.ones((n, n), 'f4'), np.ones((n, n), 'f4')", 1000),
    "`matmul` int32": ("lk.matmul", "np.ones((n, n), 'i4'), np.ones((n, n), 'i4')", 1000),
    "`transpose`": ("lk.transpose", "np.ones((n, n), 'f4'),", 1000),
    "`spmm`": ("lk.spmm", "lk.BSR.from_matrix(np.tri(n, dtype='f4'), 4), np.ones((n, n), 'f4')", 1000),
    "`correlate`": ("lk.correlate", "np.ones((n, n), 'f4'), np.tri(5)", 1000),
    "`canny`": ("lk.canny", "np.tri(n, dtype='f4'),", 1000),
}
FIRST_CALL = """
import time
start = time.perf_counter()
import labkit as lk
imported = time.perf_counter()
function = {function}
print(imported - start, time.perf_counter() - imported)
import numpy as np
n = 200
args = {arguments}
start = time.perf_counter()
function(*args)
print(time.perf_counter() - start)
"""
GROWTH = """
import timeit, tracemalloc, numpy as np, labkit as lk
from concurrent.futures import ThreadPoolExecutor
for n in {side}, round({side} * 10**0.5):
    args = {arguments}
    seconds = min(timeit.repeat(lambda: {function}(*args), number=1, repeat=4))
    tracemalloc.start()
    result = ThreadPoolExecutor().submit({function}, *args).result()  # a new thread has no scratch yet
    extra = tracemalloc.get_traced_memory()[1] - result.nbytes
    tracemalloc.stop()
    print(seconds, sum(getattr(x, 'blocks', x).nbytes for x in args), extra)
"""


def small_calls() -> Iterator[dict[str, Any]]:
    """Microseconds for a call on 8 × 8 matrices, by us and by the quickest peer."""
    floats, integers = np.ones((8, 8), np.float32), np.ones((8, 8), np.int32)
    taps = np.tri(3, dtype=np.float32)
    bsr, csr = (
        lk.BSR.from_matrix(np.eye(8, dtype=np.float32), 2),
        scipy.sparse.eye_array(8, dtype="f4").tocsr(),
    )
    races = {
        "`matmul` float32": (lk.matmul, (floats, floats), "NumPy", np.matmul, (floats, floats)),
        "`matmul` int32": (lk.matmul, (integers, integers), "NumPy", np.matmul, (integers, integers)),
        "`transpose`": (lk.transpose, (floats,), "OpenCV", cv2.transpose, (floats,)),
        "`spmm` of a BSR": (lk.spmm, (bsr, floats), "SciPy", type(csr).__matmul__, (csr, floats)),
        "`spmm` of a SciPy CSR": (lk.spmm, (csr, floats), "SciPy", type(csr).__matmul__, (csr, floats)),
        "`correlate` 3×3": (lk.correlate, (floats, taps), "OpenCV", cv2.filter2D, (floats, -1, taps)),
    }
    for name, (ours, args, peer, theirs, their_args) in races.items():
        other = lk.Candidate(theirs, setup=lambda *_, given=their_args: given)
        micros = (
            1e6 * lk.compare({"ours": ours, peer: other}, *args).samples.groupby("candidate").seconds.median()
        )
        yield {
            "Call on 8 × 8": name,
            "labkit": f"{micros['ours']:.1f} µs",
            "Peer": f"{micros[peer]:.1f} µs ({peer})",
            "Extra (target 3 µs)": f"{micros['ours'] - micros[peer]:+.1f} µs",
        }


def first_calls() -> Iterator[dict[str, Any]]:
    """Seconds in a fresh process: with an empty compile cache, and then with the one that this leaves."""
    for name, (function, arguments, _) in CALLS.items():
        code = FIRST_CALL.format(function=function, arguments=arguments)
        with tempfile.TemporaryDirectory() as cache:
            compiled = numbers(code, NUMBA_CACHE_DIR=cache)[-1]
            imported, named, loaded = numbers(code, NUMBA_CACHE_DIR=cache)
        yield {
            "Fresh process": name,
            "`import labkit` (target 0.6 s)": f"{imported:.3f} s",
            "First mention, which imports Numba": f"{named:.2f} s",
            "First call, compiling (5 s)": f"{compiled:.1f} s",
            "First call, from the cache (0.5 s)": f"{loaded:.2f} s",
            "Import to result, from the cache": f"{imported + named + loaded:.2f} s",
        }


def growth() -> Iterator[dict[str, Any]]:
    """Time and scratch memory on all cores, at the usual size and with ten times the elements."""
    for name, (function, arguments, side) in CALLS.items():
        found = numbers(GROWTH.format(function=function, arguments=arguments, side=side))
        cells = (
            f"{1e3 * t:.1f} ms; {extra / 1e6:.1f} of {size / 1e6:.0f} MB"
            for t, size, extra in (found[:3], found[3:])
        )
        yield dict(zip(("Time; scratch of operands' size", "1000²", "3162²"), (name, *cells), strict=True))


def numbers(code: str, **variables: str) -> list[float]:
    run = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | variables, stdout=subprocess.PIPE, check=True
    )
    return [float(word) for word in run.stdout.split()]


TABLES = {"overhead": small_calls, "startup": first_calls, "memory": growth}
