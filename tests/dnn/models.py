"""ONNX models for tests, and ONNX Runtime as their reference."""

import math
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"


class Builder:
    """`b.Relu(x, attribute=...)` appends a node and gives its output's name. Arrays become initializers."""

    def __init__(self, opset=18, **inputs):
        self.opset, self.inputs, self.nodes, self.constants = opset, inputs, [], []
        self.rng = np.random.default_rng(0)

    def __getattr__(self, operator):
        def append(*inputs, **attributes):
            name, names = f"{operator.lower()}{len(self.nodes)}", list(map(self._named, inputs))
            self.nodes.append(helper.make_node(operator, names, [f"{name}_out"], name, **attributes))
            return f"{name}_out"

        return append

    def _named(self, value):
        if isinstance(value, str):
            return value
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def random(self, *shape):
        return normal(self.rng, *shape) / np.float32(math.prod(shape[1:]) ** 0.5)

    def conv(self, x, inputs, outputs, size=3, stride=1):
        weights = self.random(outputs, inputs, size, size)
        return self.Conv(x, weights, self.random(outputs), pads=[size // 2] * 4, strides=[stride] * 2)

    def norm(self, x, channels):
        return self.BatchNormalization(
            x, *(self.random(channels) for _ in range(3)), self.random(channels) ** 2 + 1
        )

    def model(self, *outputs):
        inputs = [helper.make_tensor_value_info(name, 1, shape) for name, shape in self.inputs.items()]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs or self.nodes[-1].output]
        graph = helper.make_graph(self.nodes, "test", inputs, results, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=9)


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def light(name):
    """One of the networks that ship with onnx, on random weights, with its logits as a further output."""
    model, rng = onnx.load(LIGHT / f"light_{name}.onnx"), np.random.default_rng(0)
    graph, shapes = model.graph, {t.name: numpy_helper.to_array(t) for t in model.graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = tuple(shapes[node.input[0]])
        values = rng.random(shape, np.float32)
        if len(shape) == 1:  # biases and statistics, of which variances must be positive
            values = values / 2 + 0.25
        else:
            values = (values - 0.5) * np.float32((24 / max(shape[-1], math.prod(shape[1:]))) ** 0.5)
        graph.initializer.append(numpy_helper.from_array(values, node.output[0]))
        graph.node.remove(node)
    if graph.node[-1].op_type == "Softmax":
        graph.output.append(helper.make_empty_tensor_value_info(graph.node[-1].input[0]))
    model.ir_version = 4  # the first whose initializers need not be inputs too
    return model


def reference(path, *inputs):
    """Every output, by ONNX Runtime."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return session.run(None, {value.name: x for value, x in zip(session.get_inputs(), inputs, strict=True)})


def assert_close(results, expected):
    for ours, theirs in zip(results if isinstance(results, tuple) else [results], expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, np.float32)
        assert np.abs(ours - theirs).max() <= 1e-4 * np.abs(theirs).max()
