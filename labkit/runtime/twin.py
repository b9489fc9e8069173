"""Twins: the source of a Numba function, and of those that it calls, compiled a second way."""

from functools import cache
from types import FunctionType
from typing import Any, ClassVar

from numba import types
from numba.core import compiler, compiler_machinery, lowering, typed_passes
from numba.extending import is_jitted

from labkit.runtime.jit import Kernel, compile_with


class Twin(lowering.Lower):
    """Numba's last step, from typed Python to LLVM. A subclass alters it, and so defines a kind of twin."""

    options: ClassVar[dict[str, Any]] = {}  # compiler options that replace the original's

    @classmethod
    def of(cls: Any, kernel: Kernel) -> Kernel:
        """This kind of twin of `kernel`: it has the same parameters, and a name and a cache of its own."""
        if not is_jitted(kernel):
            raise TypeError(f"kernel must be a Numba function (lk.kernel or numba.njit), not {kernel!r}")
        return _twin(kernel, cls)

    def helper(self, kernel: Kernel) -> Kernel:
        """What a call to `kernel` becomes."""
        return self.of(kernel)

    def _lower_call_normal(self, callee: Any, call: Any, signature: Any) -> Any:
        if not isinstance(callee, types.Dispatcher):
            return super()._lower_call_normal(callee, call, signature)
        twin, target = self.helper(callee.dispatcher), self.fndesc
        if (twin.py_func, signature.args) != (self.func_ir.func_id.func, target.argtypes):  # not recursion
            compiled = twin.get_compile_result(signature)
            self.context.add_linking_libs([compiled.library])
            target = compiled.fndesc
        values = self.fold_call_args(callee, signature, call.args, call.vararg, call.kws)
        return self.context.call_internal(self.builder, target, signature, values)


class _Scalar(Twin):
    """Both of LLVM's vectorisers pass over a `noimplicitfloat` function, and any that it is inlined into."""

    @classmethod
    def of(cls, kernel: Kernel) -> Kernel:
        if is_jitted(kernel) and kernel.targetoptions.get("parallel"):
            raise ValueError(f"SIMD cannot be turned off in {kernel.__name__}, which has parallel=True")
        return super().of(kernel)

    def pre_lower(self) -> None:
        super().pre_lower()
        self.builder.function.attributes.add("noimplicitfloat")


def scalar(kernel: Kernel) -> Kernel:
    """`kernel` without vectorisation. NumPy's functions, such as np.dot, and register tiles keep theirs."""
    return _Scalar.of(kernel)


class _Checked(Twin):
    options: ClassVar[dict[str, Any]] = {"boundscheck": True}


def bounds_checked(kernel: Kernel) -> Kernel:
    """`kernel`, compiled so that an index beyond an array raises IndexError."""
    return _Checked.of(kernel)


@cache
def _twin(kernel: Kernel, kind: Any) -> Kernel:
    source = kernel.py_func
    copy = FunctionType(source.__code__, source.__globals__, None, source.__defaults__, source.__closure__)
    copy.__kwdefaults__, copy.__annotations__ = source.__kwdefaults__, source.__annotations__
    copy.__module__, copy.__qualname__ = source.__module__, source.__qualname__ + kind.__name__
    options = {name: value for name, value in kernel.targetoptions.items() if name != "nopython"}
    twin = compile_with(copy, pipeline_class=_pipeline(kind), locals=kernel.locals, **options | kind.options)
    if not kernel._can_compile:  # it was declared with its signatures
        for signature in kernel.nopython_signatures:
            twin.compile(signature)
        twin.disable_compile()
    return twin


@cache
def _pipeline(kind: Any) -> type:
    """Numba's usual compiler, with `kind` for its lowering."""

    @compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
    class Lowering(typed_passes.NativeLowering):
        _name = f"labkit_{kind.__name__}"
        lowering_class = kind

    class Pipeline(compiler.CompilerBase):
        def define_pipelines(self) -> list[Any]:
            steps = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
            steps.passes = [(Lowering if p is typed_passes.NativeLowering else p, n) for p, n in steps.passes]
            steps.finalize()
            return [steps]

    return Pipeline
