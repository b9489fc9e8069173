import inspect
import re
import subprocess
import sys

import numba
import numpy as np
import pytest

from labkit.runtime import job
from labkit.runtime.jit import kernel
from labkit.runtime.twin import scalar
from labkit.textbook import gemm


def vectorised(function):
    return bool(re.search(r"= (fadd|fmul)[a-z ]* <", "".join(function.inspect_llvm().values())))


@numba.njit
def add_row(source, target, scale=2.0):
    for j in range(len(source)):
        target[j] += scale * source[j]


@kernel
def add_rows(a, out, rows):
    for i in range(*rows):
        add_row(a[i], out[i])


def test_a_twin_stays_scalar_through_helpers_and_the_launcher():
    a = np.arange(300.0).reshape(3, 100)
    for function, simd in ((scalar(add_rows), False), (add_rows, True)):
        out = np.zeros_like(a)
        job.Job(function, (a, out), len(a)).run()
        assert np.array_equal(out, 2 * a)
        assert vectorised(function) == vectorised(job._repeated(function)) == simd


def test_a_twin_keeps_parameters_declared_types_and_recursion():
    assert inspect.signature(scalar(gemm.tiled_inner)) == inspect.signature(gemm.tiled_inner)
    assert scalar(gemm.inner) is scalar(gemm.inner)
    assert scalar(numba.njit("int8(int8)")(lambda x: x + 1))(127) == -128
    assert scalar(factorial)(5) == 120


@numba.njit
def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)


def test_what_has_no_scalar_twin_is_refused():
    with pytest.raises(TypeError, match="must be a Numba function"):
        scalar(np.dot)
    with pytest.raises(ValueError, match="parallel=True"):
        scalar(numba.njit(parallel=True)(lambda a: a.sum()))


def test_twins_and_their_launchers_are_cached_apart_from_the_originals():
    script = """
import numpy as np
from labkit.runtime import job, twin
from labkit.textbook import gemm
for f in (gemm.gustavson, twin.scalar(gemm.gustavson)):
    job.Job(f, tuple(np.ones((3, 2, 2))), 2).run()
    launcher = job._repeated(f)
    code = str(launcher.overloads[launcher.signatures[0]].library._get_module_for_linking())
    print(len(launcher.stats.cache_hits), "noimplicitfloat" in code)
"""
    exec(script, {})
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout.split() == ["1", "False", "1", "True"]
