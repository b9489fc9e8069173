"""The recurrent primitive, against a float64 reference and its finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from labkit import dnn
from tests.dnn import reference_rnn as reference
from tests.dnn.running import desc, finite_difference, like, memory_of, run

CELLS = [{"cell": "vanilla", "activation": name} for name in reference.ACTIVATIONS]
CELLS += [{"cell": name} for name in ("lstm", "gru", "lbr_gru")]
every_cell = pytest.mark.parametrize("cell", CELLS, ids=lambda cell: "-".join(cell.values()))
SHAPES = [  # layers, steps, batch, channels, hidden; the direction; threads
    ((1, 1, 1, 1, 1), "left2right", 1),
    ((1, 5, 1, 9, 150), "right2left", 3),
    ((3, 4, 9, 37, 37), "bidirectional_concat", 2),
    ((2, 3, 29, 21, 21), "bidirectional_sum", 3),
    ((1, 6, 175, 1030, 6), "left2right", 2),  # its products are too deep for one pass
]


def problem(shape, direction="left2right", state=None, without=(), cell="lstm", **settings):
    """An operation, and arrays for its inputs."""
    layers, steps, batch, channels, hidden = shape
    stack, gates, state = (layers, 1 + direction.startswith("bi")), reference.GATES[cell], state or hidden
    shapes = {
        "src_layer": ((steps, batch, channels), 1),
        "src_iter": ((*stack, 1 + (cell == "lstm"), batch, state), 1),
        "weights_layer": ((*stack, channels, gates, hidden), channels**-0.5),
        "weights_iter": ((*stack, state, gates, hidden), state**-0.5),
        "bias": ((*stack, gates + (cell == "lbr_gru"), hidden), 1),
    }
    rng = np.random.default_rng(shape)
    arrays = {name: np.float32(rng.normal(0, scale, size)) for name, (size, scale) in shapes.items()}
    arrays = {name: array for name, array in arrays.items() if name not in without}
    descs = {name: like(array) for name, array in arrays.items()}
    return dnn.RNN(**descs, cell=cell, direction=direction, **settings), arrays


def assert_forward(op, arrays, threads=None):
    got = run(op, threads=threads, **arrays)
    for name, expected in reference.rnn(op, **arrays).items():
        assert_allclose(got[name], expected, rtol=1e-4, atol=2e-5)
    return got


def backward(op, arrays, workspace, threads=None, **diffs):
    read = {name: arrays[name] for name in ("src_layer", "weights_layer", "weights_iter")}
    ones = {f"diff_{name}": np.ones_like(array) for name, array in arrays.items() if name[:3] != "src"}
    got = run(op.replace(prop="backward"), threads=threads, workspace=workspace, **read, **ones, **diffs)
    return {name: got[f"diff_{name}"] - (f"diff_{name}" in ones) for name in arrays}


def assert_gradients(op, arrays, threads=None, outputs=("dst_layer", "dst_iter")):
    rng, forward = np.random.default_rng(0), assert_forward(op.replace(prop="training"), arrays, threads)
    diffs = {f"diff_{name}": rng.standard_normal(forward[name].shape, np.float32) for name in outputs}
    for name, gradient in backward(op, arrays, forward["workspace"], threads, **diffs).items():

        def loss(value, name=name):
            results = reference.rnn(op, **arrays | {name: value})
            return sum(np.vdot(results[output], diffs[f"diff_{output}"]) for output in outputs)

        way = rng.standard_normal(gradient.shape)
        slope = finite_difference(loss, arrays[name].astype(float), way, step=1e-8)
        assert abs(np.vdot(gradient, way) - slope) < 1e-4 * (1 + np.linalg.norm(gradient)), name


@every_cell
@pytest.mark.parametrize(("shape", "direction", "threads"), SHAPES)
def test_inference_training_and_every_gradient(cell, shape, direction, threads):
    op, arrays = problem(shape, direction, **cell)
    assert_forward(op, arrays, threads)
    assert_gradients(op, arrays, threads)


@every_cell
def test_bias_and_states_are_optional(cell):
    op, arrays = problem((2, 3, 2, 5, 5), "bidirectional_sum", without=("bias", "src_iter"), **cell)
    assert_gradients(op, arrays, outputs=["dst_layer"])


@pytest.mark.parametrize(("cell", "state"), [("lstm", 70), ("lbr_gru", 13), ("vanilla", 40), ("vanilla", 3)])
def test_one_step_may_start_from_states_of_another_width(cell, state):
    assert_gradients(*problem((2, 1, 3, 11, 11), "bidirectional_concat", state, cell=cell))


def test_a_nan_spoils_only_its_own_sequence_from_then_on():
    op, arrays = problem((2, 4, 3, 5, 5))
    arrays["src_layer"][2, 1, 0], arrays["src_layer"][0, 0, 0] = np.nan, np.inf
    spoilt = np.isnan(assert_forward(op, arrays)["dst_layer"])
    assert spoilt[2:, 1].all()
    assert spoilt.sum() == spoilt[2:, 1].size


def test_an_empty_batch_adds_nothing_to_the_gradients():
    op, arrays = problem((1, 3, 0, 4, 5))
    forward = run(op.replace(prop="training"), **arrays)
    gradients = backward(op, arrays, forward["workspace"], diff_dst_layer=forward["dst_layer"])
    assert forward["dst_layer"].shape == (3, 0, 5)
    assert not any(gradient.any() for gradient in gradients.values())


def test_backward_leaves_the_workspace_as_it_was():
    (op, arrays), engine = problem((2, 3, 2, 5, 5), prop="training"), dnn.Engine("cpu")
    forward = run(op, **arrays)
    plan = dnn.PrimitiveDesc(op.replace(prop="backward"), engine, hint=dnn.PrimitiveDesc(op, engine))
    values = arrays | forward | {"diff_dst_layer": forward["dst_layer"], "diff_dst_iter": forward["dst_iter"]}
    memories = {name: memory_of(desc, engine, values.get(name)) for name, desc in plan.arguments.items()}
    dnn.Primitive(plan, **memories).execute()
    assert_array_equal(memories["workspace"].to_numpy(), forward["workspace"])


@pytest.mark.parametrize("state", [6, 12])
def test_states_are_updated_in_place_or_through_a_view(state):
    (op, arrays), engine = problem((2, 1, 3, 6, 6), state=state), dnn.Engine("cpu")
    expected = reference.rnn(op, **arrays)["dst_iter"]
    states = dnn.Memory.from_numpy(arrays["src_iter"].copy(), "ldsnc", engine)
    left = states.view(expected.shape)
    plan = dnn.PrimitiveDesc(op.replace(src_iter=states.desc, dst_iter=left.desc), engine)
    memories = {name: memory_of(desc, engine, arrays.get(name)) for name, desc in plan.arguments.items()}
    dnn.Primitive(plan, **memories | {"src_iter": states, "dst_iter": left}).execute()
    assert_allclose(states.array[..., :6], expected, atol=1e-5)
    assert_array_equal(states.array[..., 6:], arrays["src_iter"][..., 6:])


def test_a_second_run_sees_new_values_and_new_buffers():
    (op, arrays), engine = problem((2, 3, 2, 5, 5)), dnn.Engine("cpu")
    primitive = dnn.connect(dnn.Stream(engine), dnn.PrimitiveDesc(op, engine), **arrays)
    for name in "bias", "src_iter", "src_layer":
        memory, arrays[name] = primitive.inputs[name], -arrays[name]
        memory.attach(arrays[name]) if name == "src_iter" else np.copyto(memory.array, arrays[name])
        primitive.execute()
        assert_allclose(
            primitive.outputs["dst_layer"].array, reference.rnn(op, **arrays)["dst_layer"], atol=1e-5
        )


def test_plain_formats_are_staged():
    op, arrays = problem((1, 3, 2, 7, 5))
    forms = {"src_layer": "ntc", "weights_layer": "ldgoi", "weights_iter": "ldigo"}
    assert_gradients(op.replace(**{name: like(arrays[name], form) for name, form in forms.items()}), arrays)


def quantized(op, arrays, attr, codes=None):
    """The int8 twin of an f32 problem, its arrays, and the numbers that they stand for."""
    scales = np.reshape(attr.weights_scales, (min(len(attr.weights_scales), 4), -1))
    ways = dict.fromkeys(["weights_layer", "weights_iter"], (scales, 0, np.int8))
    ways |= dict.fromkeys(["src_layer", *(codes or ())], (attr.data_scale, attr.data_shift, np.uint8))
    given, meant = dict(arrays), dict(arrays)
    for name, (scale, shift, dtype) in ways.items():
        limits = np.iinfo(dtype)
        given[name] = np.clip(np.rint(arrays[name] * scale + shift), limits.min, limits.max).astype(dtype)
        meant[name] = (given[name].astype(float) - shift) / scale
    return op.replace(**{name: like(array) for name, array in given.items()}), given, meant


@pytest.mark.parametrize(
    ("dtype", "shift", "rounding"), [("f32", 128, "nearest"), ("u8", 100.3, "down"), ("u8", 64, "nearest")]
)
@pytest.mark.parametrize(("shape", "direction", "threads"), SHAPES)
def test_int8(shape, direction, threads, dtype, shift, rounding):
    scales = np.random.default_rng(0).uniform(60, 120, 4 * shape[-1] if dtype == "u8" else 1)
    attr = dnn.Attr(data_scale=63, data_shift=shift, weights_scales=scales, rounding=rounding)
    op, given, meant = quantized(*problem(shape, direction), attr, ["src_iter"] * (dtype == "u8"))

    def code(x):
        return np.clip((np.floor if rounding == "down" else np.rint)(x * 63 + shift + 1e-9), 0, 255)

    expected = reference.rnn(op, **meant, rounded=lambda h: (code(h) - shift) / 63)
    op = op.replace(**{name: dnn.MemoryDesc(array.shape, dtype) for name, array in expected.items()})
    for name, got in run(op, attr=attr, threads=threads, **given).items():
        steps = abs(got - code(expected[name])) if dtype == "u8" else abs(got - expected[name]) * 63
        assert steps.max() < 2.001  # float32 may round a near tie the other way
        assert (steps < 1e-3).mean() > 0.97


@pytest.mark.parametrize("weight", [127, -128])
def test_int8_sums_are_exact_at_the_extremes(weight):
    """The bias cancels the true sum, so that every gate is at its steepest. c shows what is left."""
    total, attr = 255 * weight * 128, dnn.Attr()
    arrays = {
        "src_layer": np.full((1, 7, 125), 255, np.uint8),
        "src_iter": np.full((1, 1, 2, 7, 3), 255, np.uint8),
        "weights_layer": np.full((1, 1, 125, 4, 3), weight, np.int8),
        "weights_iter": np.full((1, 1, 3, 4, 3), weight, np.int8),
        "bias": np.full((1, 1, 4, 3), -total, np.float32),
    }
    op = dnn.RNN(**{name: like(array) for name, array in arrays.items()})
    assert_array_equal(run(op, attr=attr, **arrays)["dst_iter"][:, :, 1], 255 / 2)


def int8_descs(channels):
    weights = {
        "weights_layer": desc(1, 1, channels, 4, 5, dtype="s8"),
        "weights_iter": desc(1, 1, 5, 4, 5, dtype="s8"),
    }
    return {"src_layer": desc(3, 2, channels, dtype="u8"), **weights}


@pytest.mark.parametrize(
    ("changes", "attr", "reason"),
    [
        ({"cell": "elman"}, {}, "cell must be one of"),
        ({"cell": "gru"}, {}, r"weights_layer has shape .* make it \(1, 1, 4, 3, 5\)"),
        ({"activation": "relu"}, {}, "only a vanilla cell"),
        ({"direction": "bidirectional_sum"}, {}, r"make it \(1, 2, 4, 4, 5\)"),
        ({"src_layer": desc(3, 4)}, {}, "src_layer must have 3 axes"),
        ({"src_layer": desc(0, 2, 4)}, {}, "at least one step"),
        ({"weights_layer": desc(1, 1, 4, 4, 0)}, {}, "weights_layer is empty"),
        ({"weights_layer": desc(2, 1, 4, 4, 5)}, {}, "with 2 layers"),
        ({"weights_iter": desc(1, 1, 9, 4, 5)}, {}, "single step"),
        ({"bias": desc(1, 1, 3, 5)}, {}, "bias has shape"),
        ({"dst_iter": desc(1, 1, 2, 2, 5, dtype="u8")}, {}, "dst_iter is u8"),
        ({}, {"data_scale": 2}, "takes no data_scale"),
        (int8_descs(4) | {"prop": "training"}, {}, "for an lstm's inference"),
        (int8_descs(4), {"weights_scales": [1, 2]}, "1 or 20 scales"),
        (int8_descs(4), {"data_scale": 0}, "neither zero"),
        (int8_descs(65789), {}, "could overflow int32"),
    ],
)
def test_refusals(changes, attr, reason):
    op, _ = problem((1, 3, 2, 4, 5), without=("bias", "src_iter"))
    with pytest.raises(ValueError, match=reason):
        dnn.PrimitiveDesc(op.replace(**changes), dnn.Engine("cpu"), dnn.Attr(**attr))
