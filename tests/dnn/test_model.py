"""Plans, primitives, streams and verbose mode."""

import copy
import os
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from labkit import dnn
from tests.dnn.running import like, memory_of

ENGINE = dnn.Engine("cpu")
X = np.arange(-60, 60, dtype=np.float32).reshape(2, 5, 3, 4)


def chain():
    """X → nhwc → squared, and the memory that ends up holding that."""
    middle, end = (dnn.Memory(like(X, "nhwc"), ENGINE) for _ in range(2))
    first = dnn.Reorder(dnn.Memory.from_numpy(X, "nchw", ENGINE), middle)
    plan = dnn.PrimitiveDesc(dnn.Eltwise(middle.desc, "square"), ENGINE)
    return first, dnn.Primitive(plan, src=dnn.primitive_at(first, 0), dst=end), end


@pytest.mark.parametrize("kind", ["eager", "lazy"])
def test_when_a_stream_runs_its_work(kind):
    first, second, end = chain()
    stream = dnn.Stream(ENGINE, kind).submit(first).submit([second])
    assert end.array.any() == (kind == "eager")
    stream.wait()
    np.testing.assert_array_equal(end.to_numpy(), X**2)


@pytest.mark.parametrize("kind", ["eager", "lazy"])
def test_a_stream_takes_more_after_waiting_and_reruns_it_all(kind):
    first, second, end = chain()
    stream = dnn.Stream(ENGINE, kind).submit(first).wait().submit(second).wait()
    first.inputs["src"].attach(X + 1)
    stream.rerun().wait()
    np.testing.assert_array_equal(end.to_numpy(), (X + 1) ** 2)


def test_a_rerun_needs_a_wait():
    with pytest.raises(ValueError, match="wait"):
        dnn.Stream(ENGINE, "lazy").submit(chain()[:2]).rerun()


def test_a_consumer_cannot_come_before_its_producer():
    first, second, _ = chain()
    stream = dnn.Stream(ENGINE)
    for order in [second], [second, first]:
        with pytest.raises(ValueError, match="submitted before"):
            stream.submit(order)
    assert not first.has_run
    stream.submit([first, second])
    with pytest.raises(ValueError, match="submitted before"):
        stream.submit([second, first])


def test_primitive_at_is_range_checked():
    first, _, end = chain()
    assert dnn.primitive_at(end).memory is end
    for primitive, index in (first, 1), (first, -1), (end, 1):
        with pytest.raises(ValueError, match="no output"):
            dnn.primitive_at(primitive, index)


def test_arguments_must_be_those_of_the_plan():
    first, second, end = chain()
    frozen = np.zeros(X.size, np.float32)
    frozen.flags.writeable = False
    for arguments, message in [
        ({"src": end}, "needs dst"),
        ({"src": end, "dst": end, "bias": end}, "takes no bias"),
        ({"src": X, "dst": end}, "src must be"),
        ({"src": end, "dst": first}, "dst must be"),
        ({"src": first.inputs["src"], "dst": end}, "the plan takes"),
        ({"src": end, "dst": dnn.Memory(end.desc, ENGINE, frozen)}, "read-only"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            dnn.Primitive(second.plan, **arguments)


def test_an_overlap_is_refused_unless_it_is_in_place():
    _, second, end = chain()
    buffer = np.ones(X.size + 1, np.float32)
    low, high = (dnn.Memory(end.desc, ENGINE, part) for part in (buffer[:-1], buffer[1:]))
    with pytest.raises(ValueError, match="overlaps"):
        dnn.Primitive(second.plan, src=low, dst=high)
    primitive = dnn.Primitive(second.plan, src=low, dst=end)
    end.attach(buffer[1:])
    with pytest.raises(ValueError, match="overlaps"):
        primitive.execute()
    low.array[...] = 3
    dnn.Primitive(second.plan, src=low, dst=low).execute()
    assert (low.array == 9).all()


def test_a_backward_plan_needs_its_own_forward_one():
    op = dnn.Pooling(like(X, "nhwc"), 2, prop="training")
    forward, backward = dnn.PrimitiveDesc(op, ENGINE), op.replace(prop="backward")
    assert dnn.PrimitiveDesc(backward, ENGINE, hint=forward).workspace == forward.workspace is not None
    for hint, message in [
        (None, "needs the PrimitiveDesc"),
        (dnn.PrimitiveDesc(op.replace(prop="inference"), ENGINE), "training"),
        (dnn.PrimitiveDesc(op.replace(kernel=3), ENGINE), "the hint is for"),
    ]:
        with pytest.raises(ValueError, match=message):
            dnn.PrimitiveDesc(backward, ENGINE, hint=hint)


def test_an_attribute_is_never_ignored():
    with pytest.raises(dnn.Unsupported, match="takes no post_ops"):
        dnn.PrimitiveDesc(dnn.Softmax(like(X, "nchw")), ENGINE, dnn.Attr(post_ops=[dnn.PostSum()]))


def convolution(form, seed=0):
    x = np.random.default_rng(seed).integers(-3, 4, (4, 16, 40, 40)).astype(np.float32)
    w = np.ones((16, 16, 1, 1), np.float32)
    plan = dnn.PrimitiveDesc(dnn.Convolution(like(x, form), like(w), dst=like(x, form)), ENGINE)
    src, weights = memory_of(plan.src, ENGINE, x), memory_of(plan.weights, ENGINE, w)
    primitive = dnn.Primitive(plan, src=src, weights=weights, dst=dnn.Memory(plan.dst, ENGINE))
    return primitive, np.broadcast_to(x.sum(1, keepdims=True), x.shape)


@pytest.mark.parametrize("form", ["any", "nchw", "nChw8c"])
def test_staging_is_reported_and_allocates_nothing_large(form):
    primitive, expected = convolution(form)
    plan = primitive.plan
    assert ("reorder(src dst)" in plan.implementation) == (form != "any")
    assert (plan.scratch_bytes >= 2 * expected.size * 4) == (form != "any")
    assert plan.flops == 2 * expected.size * 16
    tracemalloc.start()
    primitive.execute()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000
    np.testing.assert_array_equal(primitive.outputs["dst"].to_numpy(), expected)


def test_python_threads_do_not_share_scratch():
    def is_right(seed):
        primitive, expected = convolution("nchw", seed)
        results = (primitive.execute() and primitive.outputs["dst"].to_numpy() for _ in range(20))
        return all(np.array_equal(result, expected) for result in results)

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(is_right, range(3)))


@pytest.mark.parametrize(
    ("level", "events"), [(0, []), (1, ["exec"] * 2), (2, ["create"] * 2 + ["exec"] * 2)]
)
def test_verbose_mode_prints_what_it_logs(level, events, capsys):
    dnn.verbose_log(clear=True)
    dnn.set_verbose(level)
    try:
        dnn.Stream(ENGINE).submit(chain()[:2])
    finally:
        dnn.set_verbose(0)
    log, lines = dnn.verbose_log(), [line.split(",") for line in capsys.readouterr().out.splitlines()]
    assert list(log.event) == events
    assert [line[1:-1] for line in lines] == log.iloc[:, :7].to_numpy().tolist()
    assert all(float(line[-1]) > 0 for line in lines)
    assert not events or lines[0][5:8] == ["src:f32_nchw dst:f32_nhwc", "", "2x5x3x4"]


def test_verbose_mode_is_set_by_the_environment():
    code = "from labkit.dnn import *; m = lambda: Memory(MemoryDesc([3], 'f32', 'x'), Engine()); Reorder(m(), m())"
    environment = os.environ | {"LABKIT_VERBOSE": "2"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.startswith("labkit_verbose,create,reorder,")


def test_a_profile_has_a_row_for_each_primitive():
    profile = dnn.Stream(ENGINE, "lazy").submit(chain()[:2]).profile()
    assert list(profile.kind) == ["reorder", "eltwise"]
    assert (profile.milliseconds > 0).all()


def test_the_lab_never_imports_the_library():
    code = "import sys, labkit.cli, labkit.report.question; from labkit import *; print(*sys.modules)"
    assert "labkit.dnn" not in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_replace_works_out_anew_only_what_was_left_out():
    weights = dnn.MemoryDesc((5, 5, 1, 1))
    op = dnn.Deconvolution(like(X), weights, stride=2, output_padding=1)
    assert op.replace(prop="training").replace(output_padding=0).dst.shape == (2, 5, 5, 7)
    assert dnn.Convolution(like(X), weights).replace(src=like(X[:1]), stride=2).dst.shape == (1, 5, 2, 2)
    assert dnn.Sum([like(X)] * 2).replace(srcs=[like(X)] * 3) == dnn.Sum([like(X)] * 3)
    with pytest.raises(ValueError, match="dst has shape"):
        op.replace(dst=op.dst).replace(stride=3)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_of_a_stream_runs_on_its_own_memory(duplicate):
    whole, stream = dnn.Memory.from_numpy(X.copy(), "nchw", ENGINE), dnn.Stream(ENGINE)
    view = whole.view((1, 5, 3, 4), (1, 0, 0, 0))
    forward = dnn.PrimitiveDesc(dnn.Eltwise(view.desc, "square", prop="training"), ENGINE)
    backward = dnn.PrimitiveDesc(forward.op.replace(prop="backward"), ENGINE, hint=forward)
    original = dnn.connect(stream, backward, src=view, diff_dst=np.ones_like(X[1:]))

    whole, stream = duplicate((whole, stream))
    whole.array[...] += 1
    np.testing.assert_array_equal(stream.rerun().primitives[0].outputs["diff_src"].array, 2 * X[1:] + 2)
    np.testing.assert_array_equal(original.outputs["diff_src"].array, 2 * X[1:])
