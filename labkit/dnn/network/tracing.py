"""From a model's nodes to a graph: each is folded into a constant, or adds layers, or is refused by name."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from labkit.dnn.core.engine import Engine
from labkit.dnn.core.formats import row_major
from labkit.dnn.core.operation import Unsupported
from labkit.dnn.network.constants import FOLDS, MOVES, RESHAPINGS, Batch
from labkit.dnn.network.graph import Graph, Tensor
from labkit.dnn.network.operators import OPERATORS
from labkit.dnn.network.reading import Model, Node

ACCEPTED = sorted(FOLDS | OPERATORS)
ON_ANYTHING = "Dropout", "Identity", "Shape"
SPARE_OUTPUTS = "Dropout", "MaxPool"  # whose mask or indices may be named, as long as nothing reads them


def trace(model: Model, engine: Engine) -> Graph:
    graph = Graph(engine, model.opset, model.inputs)
    values: dict[str, Any] = {"": None} | model.constants | graph.inputs
    wanted = {name for node in model.nodes for name in node.inputs}.union(model.outputs)
    for node in model.nodes:
        graph.node = node.name
        with blaming(f"{node.operator} node {node.name!r}"):
            for name in filter(None, node.outputs[1:]):
                if name in wanted or node.operator not in SPARE_OUTPUTS:
                    raise Unsupported(f"its further output {name!r} is not supported")
            values[node.outputs[0]] = _result(graph, node, [_find(values, name) for name in node.inputs])
    for name in model.outputs:
        graph.node, output = name, _find(values, name)
        if not isinstance(output, Tensor):
            source = "".join(f" of {node.operator}" for node in model.nodes if name in node.outputs)
            raise Unsupported(f"output {name!r}{source} does not depend on the values of any input")
        graph.outputs.append(graph.laid(output, row_major(output.ndim)))
    return graph


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Say where in the model an error arose."""
    try:
        yield
    except (ValueError, TypeError, IndexError, MemoryError) as error:
        raise (Unsupported if isinstance(error, Unsupported) else ValueError)(f"{culprit}: {error}") from None


def _result(graph: Graph, node: Node, inputs: list[Any]) -> Any:
    if node.operator == "CastLike" and isinstance(inputs[1], Tensor):
        inputs = [inputs[0], np.float32(0)]  # only its type matters
    operator, computed = node.operator, [isinstance(value, Tensor) for value in inputs]
    if operator not in (*MOVES, *ON_ANYTHING) and any(map(_has_batch, inputs)):
        raise Unsupported("computing with a free batch size is not supported")
    if operator in FOLDS and not any(computed):
        result = _call(FOLDS[operator], inputs, node.attributes)
    elif operator not in OPERATORS:
        raise Unsupported("it is supported only on constants and shapes")
    elif computed[0] or operator in ON_ANYTHING or (operator in FOLDS and operator not in RESHAPINGS):
        result = _call(OPERATORS[operator], [graph, *inputs], node.attributes)
    else:
        raise Unsupported("a constant is not supported as its first input")
    if isinstance(result, Tensor):
        return result
    result = np.asarray(result)
    return result.astype(np.int64) if result.dtype == object and not _has_batch(result) else result


def _call(function: Any, inputs: list[Any], attributes: dict[str, Any]) -> Any:
    try:
        inspect.signature(function).bind(*inputs, **attributes)
    except TypeError as error:
        raise Unsupported(f"its inputs or attributes are not supported: {error}") from None
    return function(*inputs, **attributes)


def _find(values: dict[str, Any], name: str) -> Any:
    if name not in values:
        raise ValueError(f"{name!r} is used before anything defines it")
    return values[name]


def _has_batch(value: Any) -> bool:
    return getattr(value, "dtype", None) == np.object_ and any(isinstance(n, Batch) for n in value.flat)
