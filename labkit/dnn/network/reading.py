"""An ONNX file as plain Python and NumPy values. Only this module touches the `onnx` package."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from labkit.dnn.core.operation import Unsupported
from labkit.runtime.jit import Array

OLDEST, NEWEST = 7, 29  # the opsets whose definitions the operators follow
DEFAULT_DOMAIN = "", "ai.onnx"


class Node(NamedTuple):
    name: str
    operator: str
    inputs: list[str]  # "" stands for one that is left out
    outputs: list[str]
    attributes: dict[str, Any]


class Model(NamedTuple):
    opset: int
    nodes: list[Node]
    constants: dict[str, Array]
    inputs: dict[str, tuple[int | None, ...]]  # their shapes, in which a free batch size is None
    outputs: list[str]


def read(path: Path, operators: Any) -> Model:
    """The model in a file, if it is well formed and uses only these operators."""
    try:
        import onnx
    except ImportError as error:
        raise ImportError("load_onnx needs the onnx package: pip install onnx") from error
    proto = _parsed(onnx, path)
    graph, opset = proto.graph, max(o.version for o in proto.opset_import if o.domain in DEFAULT_DOMAIN)
    used = {n.op_type if n.domain in DEFAULT_DOMAIN else f"{n.domain}.{n.op_type}" for n in graph.node}
    if lacking := sorted(used - set(operators)):
        raise Unsupported(f"these operators are not supported: {', '.join(lacking)}")
    if not OLDEST <= opset <= onnx.defs.onnx_opset_version():
        raise Unsupported(f"opset {opset} is not supported: export with one from {OLDEST} to {NEWEST}")
    if graph.sparse_initializer:
        raise Unsupported("sparse initializers are not supported")
    nodes = [_node(onnx, node, opset, path.parent) for node in graph.node]
    constants = {tensor.name: _array(onnx, tensor, path.parent) for tensor in graph.initializer}
    inputs = {value.name: _shape(onnx, value) for value in graph.input if value.name not in constants}
    return Model(opset, nodes, constants, inputs, [value.name for value in graph.output])


def _parsed(onnx: Any, path: Path) -> Any:
    from google.protobuf.message import DecodeError

    if path.stat().st_size >= 2**31:
        raise ValueError("this is not an ONNX model, which is under 2 GiB without its external data")
    content = path.read_bytes()
    if not content:
        raise ValueError("the file is empty")
    if content.startswith(b"version https://git-lfs"):
        raise ValueError("this is a Git LFS pointer, and not the model: fetch that with `git lfs pull`")
    try:
        proto = onnx.ModelProto.FromString(content)
    except DecodeError:
        proto = onnx.ModelProto()
    if not (proto.graph.output and any(opset.domain in DEFAULT_DOMAIN for opset in proto.opset_import)):
        raise ValueError("this is not an ONNX model, or it is cut short")
    return proto


def _node(onnx: Any, node: Any, opset: int, folder: Path) -> Node:
    name, attributes = node.name or "".join(node.output[:1]), {}
    for attribute in node.attribute:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            value = _array(onnx, value, folder)
        attributes[attribute.name] = value.decode() if isinstance(value, bytes) else value
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports, node.domain = onnx.IR_VERSION, {"": opset}, ""
    try:
        onnx.checker.check_node(node, context)
    except onnx.checker.ValidationError as error:
        raise ValueError(f"{node.op_type} node {name!r} is malformed: {error}") from None
    if onnx.defs.get_schema(node.op_type, opset).since_version > NEWEST:
        raise Unsupported(f"{node.op_type} as opset {opset} defines it is not supported")
    return Node(name, node.op_type, list(node.input), list(node.output), attributes)


def _array(onnx: Any, tensor: Any, folder: Path) -> Array:
    try:
        if onnx.external_data_helper.uses_external_data(tensor):
            onnx.external_data_helper.load_external_data_for_tensor(tensor, str(folder))
            tensor.data_location = onnx.TensorProto.DEFAULT
        return np.asarray(onnx.numpy_helper.to_array(tensor))
    except (onnx.checker.ValidationError, OSError, ValueError, TypeError, KeyError) as error:
        files = "".join(f" from {entry.value}" for entry in tensor.external_data if entry.key == "location")
        raise ValueError(f"tensor {tensor.name!r} cannot be read{files}: {error}") from None


def _shape(onnx: Any, value: Any) -> tuple[int | None, ...]:
    tensor = value.type.tensor_type
    if tensor.elem_type != onnx.TensorProto.FLOAT:
        kind = onnx.TensorProto.DataType.Name(tensor.elem_type) if tensor.elem_type else "no tensor"
        raise Unsupported(f"input {value.name!r} is {kind}, but only FLOAT (float32) is supported")
    shape = tuple(
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None for d in tensor.shape.dim
    )
    if not shape or 0 in shape or None in shape[1:]:
        sizes = [d.dim_param or size for d, size in zip(tensor.shape.dim, shape, strict=True)]
        raise Unsupported(
            f"input {value.name!r} has shape {sizes}, but it needs a batch axis and then fixed sizes, none of them 0"
        )
    return shape
