"""What the thread team needs and Python cannot say: atomic words, locks without the GIL, calls by address."""

import hashlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import callconv, cgutils
from numba.extending import intrinsic

from labkit.runtime import cpu

WORD, INT, BYTES, VOID = ir.IntType(64), ir.IntType(32), ir.IntType(8).as_pointer(), ir.VoidType()
BOUND_CALL = ir.FunctionType(WORD, [BYTES, WORD, WORD])  # (arguments, start, stop) -> exception or 0


def _word(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """A pointer to words[index], the first two arguments."""
    return builder.gep(context.make_array(signature.args[0])(context, builder, args[0]).data, [args[1]])


def call_by_name(builder: Any, name: str, result: Any, values: Sequence[Any]) -> Any:
    """Emit a call of an LLVM intrinsic or a C function."""
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


@intrinsic
def peek(typing: Any, words: Any, index: Any) -> Any:
    """Read words[index] afresh, seeing what other threads wrote before it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_word(context, builder, signature, args), "acquire", 8)

    return types.int64(words, types.intp), emit


@intrinsic
def fetch_add(typing: Any, words: Any, index: Any, amount: Any) -> Any:
    """Add to words[index] in one indivisible step; return its old value."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", _word(context, builder, signature, args), args[2], "acq_rel")

    return types.int64(words, types.intp, types.int64), emit


@intrinsic
def replace(typing: Any, words: Any, index: Any, old: Any, new: Any) -> Any:
    """Set words[index] to `new` if it holds `old`, in one indivisible step; return whether it did."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = _word(context, builder, signature, args)
        return builder.extract_value(builder.cmpxchg(word, args[2], args[3], "acq_rel", "acquire"), 1)

    return types.boolean(words, types.intp, types.int64, types.int64), emit


@intrinsic
def pause(typing: Any) -> Any:
    """Idle for some tens of cycles in a spin loop, leaving the core to its other hardware thread."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if cpu.X86:
            call_by_name(builder, "llvm.x86.sse2.pause", VOID, [])
        elif cpu.ARM:
            call_by_name(builder, "llvm.aarch64.isb", VOID, [INT(15)])
        return context.get_dummy_value()

    return types.void(), emit


def _python_api(name: str, result: Any, *parameters: Any) -> Any:
    """An intrinsic that calls one of CPython's portable thread functions, none of which needs the GIL."""

    @intrinsic
    def call(typing: Any, *values: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            words = zip(cgutils.unpack_tuple(builder, args[0]), parameters, strict=True)
            value = call_by_name(builder, name, result, [builder.trunc(*word) for word in words])
            return value if result == WORD else WORD(0)

        return types.int64(types.StarArgTuple.from_types([types.int64] * len(values))), emit

    return call


@intrinsic
def clock(typing: Any) -> Any:
    """`time.perf_counter_ns()`, which older Pythons return and newer ones write through a pointer."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if sys.version_info < (3, 13):
            return call_by_name(builder, "_PyTime_GetPerfCounter", WORD, [])
        now = cgutils.alloca_once(builder, WORD)
        call_by_name(builder, "PyTime_PerfCounterRaw", INT, [now])
        return builder.load(now)

    return types.int64(), emit


thread_id = _python_api("PyThread_get_thread_ident", WORD)
new_lock = _python_api("PyThread_allocate_lock", WORD)
acquire = _python_api("PyThread_acquire_lock", INT, WORD, INT)
release = _python_api("PyThread_release_lock", VOID, WORD)


def linked(*parameters: Any) -> Callable[[Any], Any]:
    """Compile a kernel now, for arguments of these Numba types, and let other kernels call that machine code.

    Numba would otherwise optimise a callee over again as a part of each caller, and of each caller's caller.
    """

    def link(kernel: Any) -> Any:
        kernel.compile(parameters)
        compiled = kernel.overloads[parameters]
        identity = kernel.py_func.__module__, kernel.py_func.__qualname__, parameters
        name, result = (
            f"linked_{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}",
            compiled.signature,
        )
        binding.add_symbol(name, compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            convention, values = context.call_conv, cgutils.unpack_tuple(builder, args[0])
            values = [
                context.cast(builder, *cast)
                for cast in zip(values, signature.args[0], parameters, strict=True)
            ]
            kind = convention.get_function_type(result.return_type, parameters)
            callee = cgutils.get_or_insert_function(builder.module, kind, name)
            status, value = convention.call_function(builder, callee, result.return_type, parameters, values)
            with cgutils.if_unlikely(builder, status.is_error):
                convention.return_status_propagate(builder, status)
            return value

        def invoke(typing: Any, *values: Any) -> Any:
            return result.return_type(types.StarArgTuple.from_types(values)), emit

        invoke.__name__ = name  # the compile cache tells closures apart by the names of what they capture
        return intrinsic(invoke)

    return link


@intrinsic(prefer_literal=True)
def bind(typing: Any, kernel: Any, arguments: Any) -> Any:
    """The two addresses with which any thread can `call` kernel(*arguments, span).

    They are valid until the function that binds them returns.
    """
    span = types.UniTuple(types.int64, 2)
    compiled = kernel.dispatcher.get_compile_result(types.none(*arguments, span))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        record = cgutils.alloca_once_value(builder, args[1])
        entry = ir.Function(builder.module, BOUND_CALL, builder.module.get_unique_name("bound"))
        entry.linkage = "internal"
        body = ir.IRBuilder(entry.append_basic_block())
        values = cgutils.unpack_tuple(body, body.load(body.bitcast(entry.args[0], record.type)))
        values.append(context.make_tuple(body, span, entry.args[1:]))
        context.add_linking_libs([compiled.library])
        status, _ = context.call_internal_no_propagate(body, compiled.fndesc, compiled.signature, values)
        exception = body.ptrtoint(status.excinfoptr, WORD)
        body.ret(body.select(status.is_user_exc, exception, body.sext(status.is_error, WORD)))
        addresses = [builder.ptrtoint(pointer, WORD) for pointer in (entry, record)]
        return context.make_tuple(builder, signature.return_type, addresses)

    return types.UniTuple(types.int64, 2)(kernel, arguments), emit


@intrinsic
def call(typing: Any, entry: Any, record: Any, start: Any, stop: Any) -> Any:
    """Run a bound kernel on the span (start, stop); return 0, or what `rethrow` needs if it raised."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function = builder.inttoptr(args[0], BOUND_CALL.as_pointer())
        return builder.call(function, [builder.inttoptr(args[1], BYTES), *args[2:]])

    return types.int64(*[types.int64] * 4), emit


@intrinsic
def rethrow(typing: Any, exception: Any) -> Any:
    """Raise in this thread what a `call` returned in any thread; do nothing for 0."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convention = context.call_conv
        with cgutils.if_unlikely(builder, builder.icmp_signed("==", args[0], WORD(-1))):
            convention.return_user_exc(builder, RuntimeError, ("a kernel failed in Python code",))
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, args[0])):
            info = builder.inttoptr(args[0], callconv.excinfo_ptr_t)
            status = convention._get_return_status(builder, callconv.RETCODE_USEREXC, info)
            convention.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.void(types.int64), emit
