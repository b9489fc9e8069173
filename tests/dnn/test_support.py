"""A case for every marked cell of the support table, which must be the table that the docs show."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from labkit import dnn
from tests.dnn import reference_conv, reference_layers, reference_rnn
from tests.dnn.reference_conv import small_integers
from tests.dnn.reference_data import quantized
from tests.dnn.running import finite_difference, like, memory_of, run

# A row of the table makes (operation, its input arrays, a formula of those arrays), from `draw(shape, role)`.


def image(dimensions, channels=11):
    return 2, channels, *(4, 6, 7)[-dimensions:]


def weighted(draw, src, weights):
    arrays = {"src": draw(src), "weights": draw(weights, "weights"), "bias": draw(weights[:1], "bias")}
    return {name: like(array) for name, array in arrays.items()}, arrays


def convolution(dimensions, algorithm, draw):
    descs, arrays = weighted(draw, image(dimensions), (19, 11, *[3] * dimensions))
    op = dnn.Convolution(**descs, padding=1, algorithm=algorithm)
    return op, arrays, lambda src, weights, bias: reference_conv.convolution(src, weights, bias, padding=1)


def deconvolution(dimensions, draw):
    descs, arrays = weighted(draw, image(dimensions), (19, 11, *[3] * dimensions))
    op = dnn.Deconvolution(**descs, stride=2)
    size = [2 * side + 1 for side in image(dimensions)[2:]]
    return op, arrays, lambda src, weights, bias: reference_conv.deconvolution(src, weights, size, bias, 2)


def inner_product(dimensions, draw):
    descs, arrays = weighted(draw, image(dimensions), (19, *image(dimensions)[1:]))
    op = dnn.InnerProduct(**descs)
    return op, arrays, lambda src, weights, bias: reference_conv.inner_product(src, weights, bias)


def recurrent(cell, draw):
    gates = reference_rnn.GATES[cell]
    arrays = {
        "src_layer": draw((3, 2, 7)),
        "weights_layer": draw((1, 1, 7, gates, 5), "weights"),
        "weights_iter": draw((1, 1, 5, gates, 5), "weights"),
    }
    op = dnn.RNN(**{name: like(array) for name, array in arrays.items()}, cell=cell)

    def formula(src_layer, **weights):
        if not op.is_int8:
            return reference_rnn.rnn(op, src_layer, **weights)["dst_layer"]
        scale, shift, meant = CODE.data_scale, CODE.data_shift, {n: w / 128 for n, w in weights.items()}
        results = reference_rnn.rnn(
            op, (src_layer - shift) / scale, **meant, rounded=lambda h: np.rint(h * scale) / scale
        )
        return results["dst_layer"]

    return op, arrays, formula


def layer(operation, formula, dimensions, *settings):
    """The row of an operation on `src` alone, whose formula takes the same settings."""

    def row(draw):
        x = draw(image(dimensions))
        return operation(like(x), *settings), {"src": x}, lambda src: formula(src, *settings)

    return row


def pooling(dimensions, algorithm):
    window = [3] * dimensions, [2] * dimensions, [(1, 1)] * dimensions
    return layer(dnn.Pooling, reference_layers.pooling, dimensions, *window, algorithm)


def lrn(algorithm):
    return layer(dnn.LRN, reference_layers.lrn, 2, 3, 0.5, 0.75, 1, algorithm)


def batch_norm(dimensions):
    return layer(dnn.BatchNorm, reference_layers.batch_norm, dimensions)


def eltwise(algorithm, alpha=0.75):
    return layer(dnn.Eltwise, reference_layers.eltwise, 2, algorithm, alpha, 2)


def shuffle(draw):
    x = draw(image(2, channels=6))
    return dnn.Shuffle(like(x), 2), {"src": x}, lambda src: src[:, [0, 2, 4, 1, 3, 5]]


def joining(operation, formula, draw):
    arrays = {"src0": draw(image(2)), "src1": draw(image(2))}
    return operation([like(arrays["src0"], "nchw"), like(arrays["src1"], "nChw8c")]), arrays, formula


CODE = dnn.Attr(data_scale=100, data_shift=128, weights_scales=[128])
ROWS = {
    "1D direct convolution": partial(convolution, 1, "direct"),
    "2D direct convolution": partial(convolution, 2, "direct"),
    "2D direct deconvolution": partial(deconvolution, 2),
    "2D Winograd convolution": partial(convolution, 2, "winograd"),
    "3D direct convolution": partial(convolution, 3, "direct"),
    "3D direct deconvolution": partial(deconvolution, 3),
    "2D inner product": partial(inner_product, 2),
    "3D inner product": partial(inner_product, 3),
    "Vanilla RNN": partial(recurrent, "vanilla"),
    "LSTM": partial(recurrent, "lstm"),
    "GRU": partial(recurrent, "gru"),
    "Linear-before-reset GRU": partial(recurrent, "lbr_gru"),
    "2D max pooling": pooling(2, "max"),
    "2D average pooling": pooling(2, "avg_exclude_padding"),
    "3D max pooling": pooling(3, "max"),
    "3D average pooling": pooling(3, "avg_include_padding"),
    "LRN within a channel": lrn("within_channel"),
    "LRN across channels": lrn("across_channels"),
    "2D batch normalisation": batch_norm(2),
    "3D batch normalisation": batch_norm(3),
    "ReLU": eltwise("relu", 0),
    "Tanh": eltwise("tanh"),
    "ELU": eltwise("elu"),
    "Square": eltwise("square"),
    "Sqrt": eltwise("sqrt"),
    "Abs": eltwise("abs"),
    "Linear": eltwise("linear"),
    "Bounded ReLU": eltwise("bounded_relu"),
    "Soft ReLU": eltwise("soft_relu"),
    "Logistic": eltwise("logistic"),
    "Softmax": layer(dnn.Softmax, reference_layers.softmax, 2, 1),
    "Sum": partial(joining, dnn.Sum, lambda src0, src1: src0 + src1),
    "Concat": partial(joining, dnn.Concat, lambda src0, src1: np.concatenate([src0, src1], 1)),
    "Shuffle": shuffle,
}
REORDER = "Reorder and quantisation"  # the one primitive that is made without an operation
INT8 = [
    *(name for name in ROWS if re.match("2D.*(convolution|product|pooling)", name)),
    *("LSTM", "ReLU", "Sum", "Concat", "Shuffle"),
]


def normal(seed):
    rng = np.random.default_rng(seed)
    return lambda shape, role="data": rng.standard_normal(shape, np.float32)


def assert_forward(op, arrays, formula):
    results = run(op, **arrays)
    expected = formula(**{name: np.float64(array) for name, array in arrays.items()})
    assert_allclose(next(iter(results.values())), expected, 0, 2e-5 * abs(expected).max())
    return results


@pytest.mark.parametrize("name", ROWS)
def test_float32_inference(name):
    assert_forward(*ROWS[name](normal(0)))


@pytest.mark.parametrize("name", ROWS)
def test_float32_training(name):
    """Sum and concat have no pass of their own back: their gradients are reorders, of a view in concat's case."""
    op, arrays, formula = ROWS[name](draw := normal(1))
    op, engine = op.replace(prop="training"), dnn.Engine("cpu")
    results = assert_forward(op, arrays, formula)
    output, gradients = next(iter(results)), {}
    dy = draw(results[output].shape)
    known = arrays | results | {f"diff_{output}": dy}
    for prop in (prop for prop in op.props if prop.startswith("backward")):
        plan = dnn.PrimitiveDesc(op.replace(prop=prop), engine, hint=dnn.PrimitiveDesc(op, engine))
        zeros = {update: np.zeros(plan.outputs[update].shape) for update in plan.chosen.updates}
        gradients |= run(plan.op, **{n: known[n] for n in plan.inputs if n in known}, **zeros)

    exact = {argument: np.float64(array) for argument, array in arrays.items()}
    for argument in arrays if name not in ("Sum", "Concat") else ():

        def loss(value, argument=argument):
            return np.vdot(formula(**exact | {argument: value}), dy)

        gradient, way = gradients[f"diff_{argument}"], np.float64(draw(arrays[argument].shape))
        slope = finite_difference(loss, exact[argument], way, 1e-8)
        assert abs(np.vdot(gradient, way) - slope) < 1e-4 * np.linalg.norm(gradient), argument


@pytest.mark.parametrize(
    ("name", "source"), [(n, s) for n in INT8 for s in (np.uint8, np.int8) if (n, s) != ("LSTM", np.int8)]
)
def test_int8_inference(name, source):
    rng, types = np.random.default_rng(2), {"data": source, "weights": np.int8, "bias": np.int32}
    op, arrays, formula = ROWS[name](lambda shape, role="data": small_integers(rng, shape, types[role]))
    expected = formula(**{argument: np.float64(array) for argument, array in arrays.items()})
    if name == "LSTM":
        assert_allclose(run(op, attr=CODE, **arrays)["dst_layer"], expected, atol=1e-6)
    else:
        result = run(op, **arrays)["dst"]
        assert_array_equal(result, quantized(expected, like(result).dtype), strict=True)
        assert result.dtype == (np.int32 if "weights" in arrays else source)


@pytest.mark.parametrize("dtype", ["f32", "u8", "s8"])
def test_reorder_and_quantisation(dtype):
    """A reorder is the same primitive in training as in inference."""
    x, engine = normal(3)(image(2)), dnn.Engine("cpu")
    dst = memory_of(dnn.MemoryDesc(x.shape, dtype, "nChw8c"), engine)
    dnn.Reorder(dnn.Memory.from_numpy(x, "nchw", engine), dst, dnn.Attr(scales=[128])).execute()
    assert_array_equal(dst.to_numpy(), quantized(x * 128, dtype), strict=True)


def test_the_docs_mark_the_cells_that_are_tested():
    page = (Path(__file__).parents[2] / "docs/dnn/README.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\|[^|]*\| (.+) \| ✓ \| ✓ \| (✓ )?\|$", page, re.MULTILINE)
    assert {name: bool(mark) for name, mark in rows} == {n: n in INT8 for n in ROWS} | {REORDER: True}
    assert page.count("✓") == 2 * len(rows) + len(INT8) + 1
