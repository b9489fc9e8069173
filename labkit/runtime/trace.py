"""Twins that report a kernel's array accesses: the address of each, or only how many there are.

They write to one tape, which they find by its symbol's name, so that they can be cached on disk.
"""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numba.core import ir as numba_ir

from labkit.runtime import traceable
from labkit.runtime.jit import Array, Kernel
from labkit.runtime.native import BYTES, WORD
from labkit.runtime.twin import Twin

BATCH = 1 << 15  # accesses that the tape holds
SITES = 256  # an access's site is its line in the source, modulo this

_FIELDS = [("used", "i8"), ("drain", "i8"), ("addresses", "i8", BATCH), ("sites", "u1", BATCH)]
_tape = np.zeros((), [*_FIELDS, ("counts", "i8", SITES)])
_tape_lock = threading.Lock()
binding.add_symbol("labkit_tape", _tape.ctypes.data)


class Steered(Exception):
    """The values in the arrays decide which accesses the kernel makes."""


def trace(kernel: Kernel, args: tuple[Any, ...], consume: Callable[[Array, Array], None]) -> None:
    """Run `kernel(*args)`, calling `consume(addresses, sites)` on each batch, until that raises."""

    def drain() -> None:
        used, _tape["used"] = int(_tape["used"]), 0
        consume(_tape["addresses"][:used], _tape["sites"][:used])

    with _tape_lock:
        _tape["used"], _tape["drain"] = 0, id(drain)
        _Traced.of(kernel)(*args)
        drain()


def census(kernel: Kernel, args: tuple[Any, ...], *, dry: bool) -> Array:
    """How many accesses `kernel(*args)` makes at each site.

    A `dry` run touches no array, so the compiler reduces whole loops to a product. It may raise Steered.
    """
    with _tape_lock:
        _tape["counts"] = 0
        (_DryCounted if dry else _Counted).of(kernel)(*args)
        return _tape["counts"].copy()


class _Watched(Twin):
    """Calls `access` in place of every load and store of an array's element."""

    options: ClassVar = {"parallel": False, "nogil": False, "error_model": "numpy", "no_cfunc_wrapper": True}

    def pre_lower(self) -> None:
        super().pre_lower()
        traceable.check(self.func_ir, self.fndesc.typemap)
        self.tape = ir.GlobalVariable(self.module, BYTES.pointee, "labkit_tape")
        load, store = self.context.unpack_value, self.context.pack_value  # this context is our own copy

        def watch(move: Callable[[], Any], builder: Any, kind: Any, pointer: Any) -> Any:
            return self.access(move, kind, pointer) if builder is self.builder else move()

        self.context.unpack_value = lambda builder, kind, pointer, align=None: watch(
            partial(load, builder, kind, pointer, align), builder, kind, pointer
        )
        self.context.pack_value = lambda builder, kind, value, pointer, align=None: watch(
            partial(store, builder, kind, value, pointer, align), builder, kind, pointer
        )

    def access(self, move: Callable[[], Any], kind: Any, pointer: Any) -> Any:
        """Emit the code for one access; `move()` emits the load or store itself."""
        raise NotImplementedError

    def field(self, name: str, index: Any = None) -> Any:
        """A pointer to the tape's field `name`, or to one of its elements."""
        element = ir.IntType(8 * _tape[name].itemsize)
        start = self.builder.gep(self.tape, [WORD(_tape[name].ctypes.data - _tape.ctypes.data)])
        return self.builder.gep(self.builder.bitcast(start, element.as_pointer()), [index or WORD(0)])


class _Traced(_Watched):
    options: ClassVar = _Watched.options | {"boundscheck": True}

    def access(self, move: Callable[[], Any], kind: Any, pointer: Any) -> Any:
        builder = self.builder
        used = builder.load(self.field("used"))
        builder.store(builder.ptrtoint(pointer, WORD), self.field("addresses", used))
        builder.store(BYTES.pointee(self.loc.line % SITES), self.field("sites", used))
        builder.store(builder.add(used, WORD(1)), self.field("used"))
        with cgutils.if_unlikely(builder, builder.icmp_signed("==", used, WORD(BATCH - 1))):
            python = self.context.get_python_api(builder)
            drain = builder.inttoptr(builder.load(self.field("drain")), python.pyobj)
            result = python.call_function_objargs(drain, [])
            with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
                self.call_conv.return_exc(builder)
            python.decref(result)
        return move()


class _Counted(_Watched):
    """Counts in local variables, which cost the loops nothing, and adds them to the tape on returning."""

    def pre_lower(self) -> None:
        super().pre_lower()
        sites = {line.loc.line % SITES for block in self.blocks.values() for line in block.body}
        self.counters = {site: cgutils.alloca_once_value(self.builder, WORD(0)) for site in sites}

    def access(self, move: Callable[[], Any], kind: Any, pointer: Any) -> Any:
        self.add(self.counters[self.loc.line % SITES], WORD(1))
        return move()

    def lower_inst(self, statement: Any) -> None:
        if isinstance(statement, numba_ir.Return):
            for site, counter in self.counters.items():
                self.add(self.field("counts", WORD(site)), self.builder.load(counter))
        super().lower_inst(statement)

    def add(self, pointer: Any, amount: Any) -> None:
        self.builder.store(self.builder.add(self.builder.load(pointer), amount), pointer)


class _DryCounted(_Counted):
    def pre_lower(self) -> None:
        super().pre_lower()
        if traceable.is_steered(self.func_ir, self.fndesc.typemap):
            with self.builder.if_then(cgutils.true_bit):
                self.return_exception(Steered)

    def access(self, move: Callable[[], Any], kind: Any, pointer: Any) -> Any:
        return super().access(lambda: self.context.get_constant_null(kind), kind, pointer)

    def helper(self, kernel: Kernel) -> Kernel:
        return _Counted.of(kernel)
