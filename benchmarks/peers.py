"""The contestants in a race of `labkit.dnn`: its primitives and functions, PyTorch, and ONNX Runtime."""

import ctypes
import platform
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import helper, numpy_helper

import labkit.dnn.functional as F
from benchmarks.race import Prepared, Ready
from labkit import dnn
from labkit.runtime import cpu
from labkit.runtime.jit import Array

FUNCTIONAL = "`functional`, with its reorders and packing"
OPSET, IR_VERSION = 19, 9
NCHWC = "com.microsoft.nchwc"  # ONNX Runtime's operators on blocks of channels
BLOCK = 16 if cpu.SIMD.name == "avx512" else 8  # channels in such a block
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


def functional(name: str, *arguments: Any, **settings: Any) -> Prepared:
    """Ours, as one call on NumPy arrays."""

    def build(threads: int) -> Ready:
        F.set_num_threads(threads)
        return Ready(partial(getattr(F, name), *arguments, **settings), lambda result: result)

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


def blocked(x: Array) -> torch.Tensor:
    """x in oneDNN's blocks of channels, which PyTorch hands out only as the result of a convolution."""
    channels, ones = x.shape[1], [1] * (x.ndim - 2)
    src, identity = torch.from_numpy(x), torch.eye(channels).reshape(channels, channels, *ones)
    return torch.mkldnn_convolution(
        src.to_mkldnn(), identity.to_mkldnn(), None, [0] * len(ones), ones, ones, 1
    )


def quantised(x: torch.Tensor) -> torch.Tensor:
    """Bytes, as the quantised tensor in which each stands for itself."""
    return torch._make_per_tensor_quantized_tensor(x, 1.0, 0)


def to_nchwc(x: Array) -> Array:
    """Images as NCHWC's operators take them: padded, laid out in blocks, and yet shaped as if they were plain."""
    n, c, h, w = x.shape
    padded = np.pad(x, [(0, 0), (0, -c % BLOCK), (0, 0), (0, 0)])
    return np.moveaxis(padded.reshape(n, -1, BLOCK, h, w), 2, -1).reshape(padded.shape)


def from_nchwc(channels: int, y: Array) -> Array:
    n, _, h, w = y.shape
    return np.moveaxis(y.reshape(n, -1, h, w, BLOCK), -1, 2).reshape(y.shape)[:, :channels]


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
