"""`connect`: what it allocates, what it copies once, and what it reorders on every run."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from labkit import dnn
from tests.dnn.reference_conv import convolution, small_integers
from tests.dnn.running import like

ENGINE = dnn.Engine("cpu")


@pytest.fixture
def layer():
    rng = np.random.default_rng(0)
    x, w = (small_integers(rng, shape).astype(np.float32) for shape in [(2, 5, 6, 7), (5, 5, 3, 3)])
    return x, w, dnn.PrimitiveDesc(dnn.Convolution(like(x), like(w), padding=1, algorithm="direct"), ENGINE)


@pytest.mark.parametrize("kind", ["eager", "lazy"])
def test_memory_is_read_on_every_run_and_an_array_only_once(layer, kind):
    (x, w, plan), stream = layer, dnn.Stream(ENGINE, kind)
    first = dnn.connect(stream, plan, src=dnn.Memory.from_numpy(x, "nchw", ENGINE), weights=w)
    second = dnn.connect(stream, plan, src=first, weights=w[::-1])
    assert [p.plan.op.kind for p in stream.wait().primitives] == ["reorder", "convolution", "convolution"]

    x += 1
    expected = convolution(convolution(x, w, padding=1), w[::-1], padding=1)
    w += 1
    stream.rerun().wait()
    assert_array_equal(second.outputs["dst"].to_numpy(), expected)


def test_each_item_of_a_list_is_connected(layer):
    x, *_ = layer
    plan = dnn.PrimitiveDesc(dnn.Sum([like(x, "nhwc")] * 2), ENGINE)
    total = dnn.connect(dnn.Stream(ENGINE), plan, src=[2 * x, dnn.Memory.from_numpy(x, "nchw", ENGINE)])
    assert_array_equal(total.outputs["dst"].to_numpy(), 3 * x)


def test_a_given_output_is_the_one_written(layer):
    x, w, plan = layer
    dst = dnn.Memory(plan.dst, ENGINE)
    dnn.connect(dnn.Stream(ENGINE), plan, src=x, weights=w, dst=dst)
    assert_array_equal(dst.to_numpy(), convolution(x, w, padding=1))


def test_a_refusal_names_the_argument_and_submits_nothing(layer):
    (x, w, plan), stream = layer, dnn.Stream(ENGINE)
    src = dnn.Memory.from_numpy(x, "nchw", ENGINE)
    for changes, error, message in (
        ({"weights": w[1:]}, ValueError, "weights has shape"),
        ({"weights": w.astype(float)}, TypeError, "weights is float64"),
        ({"src": dnn.Memory(src.desc.as_("nhwc", "u8"), ENGINE)}, TypeError, "src is uint8"),
        ({"weights": None}, TypeError, "needs weights"),
        ({"dst": x}, TypeError, "dst is an output"),
        ({"bias": w}, TypeError, "takes no bias"),
        ({"dst": dnn.Memory(src.desc, ENGINE)}, ValueError, "dst is .* but the plan takes"),
    ):
        with pytest.raises(error, match=message):
            dnn.connect(stream, plan, **{"src": src, "weights": w} | changes)
    assert not stream.primitives
