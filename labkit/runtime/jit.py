"""The one home of compiler flags, and a compile cache that notices edits to any file a kernel can call."""

import contextlib
import hashlib
import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numba
from numba import config, types
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.extending import is_jitted, typeof_impl
from numpy.typing import NDArray

from labkit.runtime import cpu

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = NDArray[Any]
Span: TypeAlias = tuple[int, int]  # start and stop of the work that one call does
Kernel: TypeAlias = Any  # a function compiled by Numba

FLAGS = {
    "nogil": True,
    "fastmath": {"reassoc", "contract"},  # enough to vectorise sums; NaN and infinity keep their meaning
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
PACKAGE = Path(__file__).parents[1]
IMPORT = re.compile(r"from labkit([\w.]*) import (\([^)]*\)|.*)")

if hasattr(os, "register_at_fork"):  # a child forked during a compilation would wait for it for ever
    _lock = global_compiler_lock
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def kernel(function: Callable[..., Any]) -> Kernel:
    """Compile `function` on first use with labkit's flags; the package's own kernels are cached on disk.

    A kernel may be a closure over numbers, types and other kernels: each set of values is cached apart.
    """
    return compile_with(function, **FLAGS)


def inlined(function: Callable[..., Any]) -> Kernel:
    """Like `kernel`, for a helper that only kernels call, and that must melt into their loops."""
    helper = compile_with(function, **FLAGS, forceinline=True, no_cpython_wrapper=True)
    # Its machine code has no entry for Python, which would crash on it: Python runs the source instead.
    helper._insert, helper._compile_for_args = (lambda *_: None), (lambda *_: function)
    return helper


class Constant(int):
    """An integer argument whose value the compiler knows: a kernel is compiled anew for each value."""


@typeof_impl.register(Constant)
def _typeof_constant(value: Constant, context: Any) -> types.Type:
    return types.literal(int(value))


def compile_with(function: Any, **options: Any) -> Kernel:
    """`numba.njit` with exactly these options, cached on disk if all of the code is the package's."""
    captured = [cell.cell_contents for cell in function.__closure__ or ()]
    if captured:  # Numba names symbols and cache files after the function: closures must not share a name
        labels = [_label(value) for value in captured]
        function.__qualname__ += "_" + hashlib.sha256(repr(labels).encode()).hexdigest()[:12]
    compiled = numba.njit(**options)(function)
    callees = (getattr(value, "modules", {value.__module__}) for value in captured if is_jitted(value))
    compiled.modules = frozenset({function.__module__}).union(*callees)
    if all(module.startswith("labkit.") for module in compiled.modules):
        with contextlib.suppress(RuntimeError):  # no writable folder: compile in every process instead
            compiled._cache = _SourcesCache(function, compiled.modules)
    return compiled


def _label(value: Any) -> str:
    return f"{value.py_func.__module__}.{value.py_func.__qualname__}" if is_jitted(value) else repr(value)


class _SourcesCache(FunctionCache):
    """Numba's cache, in a subfolder named after all that shapes the code; its own watches only one file."""

    def __init__(self, function: Any, modules: frozenset[str]) -> None:
        super().__init__(function)
        self._folder = Path(self._cache_path) / _digest(modules)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Numba would first import all that compiling needs, SciPy included. To run, its allocator will do."""
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target_context)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """Each key gets files of its own: two processes that shared an index could swap their entries."""
        key = signature, codegen.magic_tuple()
        name = f"{self._impl.filename_base}-{hashlib.sha256(repr(key).encode()).hexdigest()[:12]}"
        self._cache_file = IndexDataCacheFile(self._folder, name, source_stamp=None)
        return key

    def _save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs the cache, not the call
            self._folder.mkdir(parents=True, exist_ok=True)
            super()._save_overload(signature, result)


@cache
def _digest(modules: frozenset[str]) -> str:
    """A digest of the runtime, these modules, all that they import, and the settings that reach the compiler."""
    names = {module.removeprefix("labkit") for module in modules}
    found: set[str] = set()
    while names:
        found |= names
        names = {imported for name in names for imported in _source(name)[1]} - found
    found |= {f".runtime.{file.stem}" for file in (PACKAGE / "runtime").glob("*.py")}
    settings = cpu.SIMD, cpu.caches(), config.LOOP_VECTORIZE, config.SLP_VECTORIZE, config.BOUNDSCHECK
    sources = "".join(_source(name)[0] for name in sorted(found))
    return hashlib.sha256(f"{settings}{sources}".encode()).hexdigest()[:16]


@cache
def _source(name: str) -> tuple[str, list[str]]:
    """The text of a module such as ".tuned.gemm", if it is one, and every name that it imports from labkit."""
    file = PACKAGE / f"{name[1:].replace('.', '/')}.py"
    text = file.read_text("utf-8") if file.is_file() else ""
    imported = []
    for module, names in IMPORT.findall(text):
        imported += [module, *(f"{module}.{inner}" for inner in re.findall(r"\b[a-z_]\w*", names))]
    return text, imported
