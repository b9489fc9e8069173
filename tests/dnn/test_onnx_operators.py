"""ONNX's own cases for every operator that the loader accepts: each passes, or is refused by name."""

import importlib
import pkgutil
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case import node as generators

from labkit import dnn
from labkit.dnn.network.constants import FOLDS
from labkit.dnn.network.operators import OPERATORS
from labkit.dnn.network.tracing import ACCEPTED

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:onnx")  # its Cast cases overflow on purpose

# The cases that may be refused. Every other has to pass.
OTHER_TYPES = r"int\d|float16|identity_(sequence|opt)"
TRAINING = r"training|mask|argmax"
BEYOND_MATRICES = r"gemm_(linear|high_rank)|matmul_(?!2d)"
OTHER_LIMITS = r"clip(?!_default_min)|(add|sub)_bcast, 2 inputs|reshape_allowzero|pad_is_1_ceil_mode_is_True"
REFUSED = "|".join([OTHER_TYPES, TRAINING, BEYOND_MATRICES, OTHER_LIMITS])
REFUSED_ON_CONSTANTS = rf"{TRAINING}|cast(like)?_.*_to_(?!(FLOAT|DOUBLE)$)"


def cases(operator):
    """Importing a generator's module makes its cases. Importing all of them would take many seconds."""
    names = {"BatchNormalization": "batch_normalization"}.get(operator), operator.lower()
    for module in pkgutil.iter_modules(generators.__path__):
        if module.name in names or module.name.replace("_", "") in (
            *names,
            operator.lower().removesuffix("alization"),
        ):
            importlib.import_module(f"{generators.__name__}.{module.name}")
    found = [c for c in generators._NodeTestCases if [n.op_type for n in c.model.graph.node] == [operator]]
    assert found
    return [(case.name, case.model, *case.data_sets[0]) for case in found]


def with_constants(model, arrays, first):
    """A copy of `model` whose inputs from the `first` on are initializers, as a network's weights are."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for value, array in list(zip(model.graph.input, arrays, strict=True))[first:]:
        tensor = array if isinstance(array, onnx.TensorProto) else numpy_helper.from_array(np.asarray(array))
        model.graph.initializer.append(tensor)
        model.graph.initializer[-1].name = value.name
    return model


def outcome(model, path, *inputs):
    """The first output, or the refusal."""
    onnx.save(model, path)
    try:
        net = dnn.load_onnx(path)
    except dnn.Unsupported as refusal:
        return str(refusal)
    return net(*inputs)


@pytest.mark.parametrize("operator", sorted(OPERATORS.keys() - {"Shape"}))
def test_an_operator_on_an_input(operator, tmp_path):
    for name, model, inputs, outputs in cases(operator):
        for first in {1, len(inputs)} if operator in ("Add", "Sub", "Sum", "Concat") else {1}:
            result = outcome(with_constants(model, inputs, first), tmp_path / "m.onnx", *inputs[:first])
            if isinstance(result, str):
                assert re.search(f"{operator} node '|input '", result)
                assert re.search(REFUSED, f"{name}, {first} inputs"), result
            else:
                np.testing.assert_allclose(result, outputs[0], 1e-3, 1e-6, err_msg=name, strict=True)


@pytest.mark.parametrize("operator", sorted({*FOLDS, "Shape", "Identity", "Dropout"}))
def test_an_operator_on_constants(operator, tmp_path):
    """The folded result is flattened, cast, and appended to an input, to bring it out."""
    for name, model, inputs, outputs in cases(operator):
        if not all(value.type.HasField("tensor_type") for value in model.graph.input):
            continue
        model = with_constants(model, inputs, 0)
        graph, expected = model.graph, outputs[0]
        graph.input.append(helper.make_tensor_value_info("zero", 1, [1]))
        graph.initializer.append(numpy_helper.from_array(np.array([-1]), "flat"))
        tail = [
            ("Shape", [graph.output[0].name], "sizes", {}),
            ("Cast", ["sizes"], "a", {"to": 1}),
            ("Reshape", [graph.output[0].name, "flat"], "numbers", {}),
            ("Cast", ["numbers"], "b", {"to": 1}),
            ("Concat", ["zero", "a", "b"], "all", {"axis": 0}),
        ]
        graph.node.extend(helper.make_node(op, names, [out], **more) for op, names, out, more in tail)
        graph.output[0].name = "all"
        result = outcome(model, tmp_path / "m.onnx", [0])
        if isinstance(result, str):
            assert f"{operator} node '" in result
            assert re.search(REFUSED_ON_CONSTANTS, name), result
        else:
            expected = numpy_helper.to_array(expected) if isinstance(expected, onnx.TensorProto) else expected
            np.testing.assert_array_equal(result, np.float32([0, *expected.shape, *expected.flat]), name)


def test_the_documents_list_every_operator():
    page = (Path(__file__).parents[2] / "docs/dnn/networks.md").read_text(encoding="utf-8")
    assert [operator for operator in ACCEPTED if f"`{operator}`" not in page] == []
