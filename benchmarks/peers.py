"""The contestants in a race of `labkit.dnn`: a primitive, a call of PyTorch, and an ONNX Runtime session."""

import ctypes
import platform
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import helper, numpy_helper

from benchmarks.race import Prepared, Ready
from labkit import dnn
from labkit.runtime.jit import Array

OPSET, IR_VERSION = 19, 9
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # of glibc's malloc.h


def keep_freed_memory() -> None:
    """PyTorch allocates each result. Left alone, glibc hands large ones back, and every call faults them in."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, -1)


def loaded(op: Any, threads: int, attr: Any = None, **arrays: Array) -> dnn.Primitive:
    """`op` as a primitive, with these arrays, in logical order, reordered into the formats that it chose."""
    engine = dnn.Engine("cpu", threads)
    hint = None if op.is_forward else dnn.PrimitiveDesc(op.replace(prop="training"), engine)
    return dnn.connect(dnn.Stream(engine, "lazy"), dnn.PrimitiveDesc(op, engine, attr, hint), **arrays)


def primitive(op: Any, attr: Any = None, **arrays: Array) -> Prepared:
    """Ours. Its result is the primitive's first output."""

    def build(threads: int) -> Ready:
        ready = loaded(op, threads, attr, **arrays)
        return Ready(ready.execute, lambda _: dnn.primitive_at(ready).memory.to_numpy())

    return Prepared(build)


def pytorch(build: Callable[[], Callable[[], Any]]) -> Prepared:
    """`build()` lays out its tensors, and returns the call to time. That gives a tensor, or a tuple of them."""

    def read(result: Any) -> Any:
        if isinstance(result, tuple | list):
            return tuple(map(read, result))
        return (result.int_repr() if result.is_quantized else result.detach().to_dense()).numpy()

    keep_freed_memory()
    return Prepared(lambda threads: Ready(build(), read))


def channels_last(array: Array) -> torch.Tensor:
    """A tensor of this logical shape, laid out as nwc, nhwc or ndhwc."""
    return torch.from_numpy(array).movedim(1, -1).contiguous().movedim(-1, 1)


def model(nodes: Sequence[Any], inputs: Mapping[str, Array], constants: Mapping[str, Array]) -> bytes:
    """An ONNX model of these nodes, whose result is the last one's first output."""
    described = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    result = helper.make_empty_tensor_value_info(nodes[-1].output[0])
    graph = helper.make_graph(nodes, "race", described, [result], weights)
    opsets = [helper.make_opsetid("", OPSET), *(helper.make_opsetid(n.domain, 1) for n in nodes if n.domain)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION).SerializeToString()


def session(source: Any, threads: int) -> Any:
    """ONNX Runtime on a model's bytes or path, with all of its optimisations."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def onnx_runtime(
    nodes: Sequence[Any], inputs: Mapping[str, Array], constants: Mapping[str, Array], read: Any = np.asarray
) -> Prepared:
    """ONNX Runtime on a `model`, with its inputs and its output bound beforehand, so that none is copied."""

    def build(threads: int) -> Ready:
        runtime = session(model(nodes, inputs, constants), threads)
        (result,), binding = runtime.run(None, inputs), runtime.io_binding()
        for name, array in inputs.items():
            binding.bind_cpu_input(name, array)
        binding.bind_ortvalue_output(nodes[-1].output[0], onnxruntime.OrtValue.ortvalue_from_numpy(result))
        return Ready(lambda: runtime.run_with_iobinding(binding), lambda _: read(result))

    return Prepared(build)
