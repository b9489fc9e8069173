"""Whole networks against ONNX Runtime: what is fused, how they are called, and what is refused."""

import gc
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from labkit import dnn
from tests.dnn.models import LIGHT, Builder, assert_close, light, normal, reference

IMAGES = "n", 5, 6, 7
rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _same_data_in_any_order():
    rng.bit_generator.state = np.random.default_rng(0).bit_generator.state


@pytest.fixture
def path(tmp_path):
    yield tmp_path / "model.onnx"
    (tmp_path / "model.onnx").unlink(missing_ok=True)  # some are large


def checked(path, model, *batches, threads=None):
    """The network, once it has agreed with ONNX Runtime on batches of these sizes."""
    onnx.save(model, path)
    net = dnn.load_onnx(path, threads)
    for batch in batches or [3]:
        inputs = [normal(rng, shape[0] or batch, *shape[1:]) for shape in net.inputs.values()]
        assert_close(net(*inputs), reference(path, *inputs))
    return net


def layers(net):
    """The nodes of each layer, reorders aside."""
    table = net.profile(*(np.ones((s[0] or 1, *s[1:])) for s in net.inputs.values()), repeats=1)
    return list(table.nodes[table.kind != "reorder"])


def small_net(batch="n"):
    b = Builder(x=(batch, *IMAGES[1:]))
    x = b.Relu(b.norm(b.conv("x", 5, 9), 9))
    x = b.Relu(b.Add(b.conv(b.Relu(b.conv(x, 9, 9)), 9, 9), x))
    b.Gemm(b.Flatten(x), b.random(11, 9 * 6 * 7), b.random(11), transB=1)
    return b.model()


@pytest.mark.parametrize(
    "name",
    [
        "bvlc_alexnet",
        "vgg19",
        "resnet50",
        "inception_v1",
        "squeezenet",
        "shufflenet",
        "densenet121",
        "inception_v2",
    ],
)
def test_the_networks_that_ship_with_onnx(name, path):
    checked(path, light(name))


def test_weights_that_are_filled_in_at_load_time():
    x = normal(rng, 1, 3, 224, 224)
    assert_close(
        dnn.load_onnx(LIGHT / "light_squeezenet.onnx")(x), reference(LIGHT / "light_squeezenet.onnx", x)
    )


@pytest.mark.parametrize(("batch", "exporter", "threads"), [("n", "old", 1), (2, "new", 2), ("n", "new", 3)])
def test_resnet18_as_pytorch_exports_it(batch, exporter, threads, path):
    b, width = Builder(x=(batch, 3, 64, 64)), 64
    x = b.MaxPool(b.Relu(b.conv("x", 3, 64, 7, 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for wider in 64, 64, 128, 128, 256, 256, 512, 512:
        y = b.conv(b.Relu(b.conv(x, width, wider, 3, wider // width)), wider, wider)
        x, width = b.Relu(b.Add(y, x if wider == width else b.conv(x, width, wider, 1, 2))), wider
    if exporter == "old":
        x = b.Flatten(b.GlobalAveragePool(x))
    else:
        shape = b.Concat(b.Shape("x", end=1), [512], axis=0) if batch == "n" else [batch, 512]
        x = b.Reshape(b.ReduceMean(x, [-1, -2]), shape, allowzero=1)
    b.Gemm(x, b.random(10, 512), b.random(10), transB=1)
    assert len(layers(checked(path, b.model(), 1, 5, threads=threads))) == 20 + 3


def test_norms_activations_sums_and_flattening_are_fused(path):
    net = checked(path, small_net())
    assert layers(net) == ["conv0, batchnormalization1, relu2", "conv3, relu4", "conv5, add6, relu7", "gemm9"]
    table = net.profile(np.ones((40, 5, 6, 7)))
    assert list(table.kind).count("reorder") == 1
    assert table.flops.iloc[-1] == 2 * 40 * 11 * 9 * 6 * 7
    assert (table.milliseconds > 0).all()


@pytest.mark.parametrize("seed", range(60))
def test_fusing_and_reusing_buffers_never_spoil_a_tensor_that_is_still_needed(seed, path):
    """Random graphs, in which any tensor may be read again later, or be an output."""
    b, draw, xs = Builder(x=IMAGES), np.random.default_rng(seed), ["x"]
    steps = [
        lambda x, y: b.conv(x, 5, 5),
        lambda x, y: b.Add(b.conv(x, 5, 5, 1), y),
        lambda x, y: b.Add(y, x),
        lambda x, y: b.Sub(x, y),
        lambda x, y: b.Relu(x),
        lambda x, y: b.Clip(x, np.float32(0), np.float32(1.5)),
        lambda x, y: b.LeakyRelu(x),
        lambda x, y: b.norm(x, 5),
        lambda x, y: b.Sub(b.random(5, 1, 1), b.Div(x, np.float32(-2))),
        lambda x, y: b.Reshape(b.Transpose(x, perm=[0, 2, 3, 1]), [0, 5, 6, 7]),
        lambda x, y: b.Add(b.Mul(b.random(6, 1), x), b.random(1, 5, 6, 7)),
        lambda x, y: b.Sum(x, b.random(1, 5, 1, 1), y),
        lambda x, y: b.Reshape(b.Flatten(x), [-1, 5, 6, 7]),
    ]
    for _ in range(12):
        x = xs[-1] if draw.random() < 0.8 else draw.choice(xs)
        xs.append(steps[draw.choice([0, 1, *range(len(steps))])](str(x), str(draw.choice(xs[-4:]))))
    checked(path, b.model(*dict.fromkeys([xs[-1], str(draw.choice(xs[1:]))])))


def test_a_long_chain_of_activations(path):
    b = Builder(x=IMAGES)
    b.Softplus(b.Abs(b.Elu(b.Tanh(b.Sigmoid(b.conv("x", 5, 4))))))
    assert len(layers(checked(path, b.model()))) == 2


def test_a_shape_that_is_computed_from_the_batch(path):
    b = Builder(11, x=IMAGES)
    x = b.Dropout(b.Identity(b.conv("x", 5, 4)))
    rows = b.Unsqueeze(b.Gather(b.Shape(x), np.int64(0)), axes=[0])
    b.Softmax(b.Add(b.MatMul(b.Reshape(x, b.Concat(rows, [-1], axis=0)), b.random(168, 3)), b.random(3)))
    assert layers(checked(path, b.model(), 1, 4)) == ["conv0", "matmul8, add9", "softmax10"]


def test_a_zero_bias_as_the_unoptimised_exporter_writes_it(path):
    b = Builder(x=IMAGES)
    weights = b.Identity(b.random(4, 5, 1, 1))
    b.Conv("x", weights, b.Expand(b.CastLike(np.int64(0), "x"), b.Shape(weights, end=1)))
    assert layers(checked(path, b.model())) == ["conv4"]


def test_softmax_spans_the_later_axes_in_old_opsets(path):
    b = Builder(9, x=IMAGES)
    checked(path, b.model(b.Softmax("x"), b.Softmax(b.conv("x", 5, 4), axis=2)))


def test_means_over_any_axes_of_an_image(path):
    b = Builder(x=IMAGES)
    x = b.conv("x", 5, 4)
    checked(
        path, b.model(*(b.ReduceMean(x, axes, keepdims=k) for axes in ([1], [2], [-1, 1]) for k in (0, 1)))
    )


def test_several_inputs(path):
    b = Builder(x=IMAGES, y=IMAGES)
    net = checked(path, b.model(b.Concat(b.Add("x", "y"), "x", axis=1)), 2, 35)
    with pytest.raises(TypeError, match=r"each of \['x', 'y'\], but was given 1"):
        net(np.ones((1, 5, 6, 7)))
    with pytest.raises(ValueError, match="'y' has a batch of 2, but the first has 1"):
        net(np.ones((1, 5, 6, 7)), np.ones((2, 5, 6, 7)))


def test_any_batch_strides_and_type(path):
    net = checked(path, small_net(), 1, 2, 70, 3, 4, 5, 1)
    x = rng.integers(0, 9, (3, 5, 6, 7))
    first = net(np.float32(x))
    for same in x, x.tolist(), np.asfortranarray(x, ">f8"), np.uint8(x[::-1])[::-1]:
        np.testing.assert_array_equal(net(same), first)
    assert not np.shares_memory(net(x), net(x))
    assert net(x[:0]).shape == (0, 11)
    with pytest.raises(ValueError, match=r"'x' must have shape \(batch, 5, 6, 7\), not \(5, 6, 7\)"):
        net(x[0])
    with pytest.raises(TypeError, match="'x' must be a dense array of real numbers"):
        net(x * 1j)


def test_a_nan_stays_in_its_image_and_its_call(path):
    net, x = checked(path, small_net()), normal(rng, 3, 5, 6, 7)
    clean, spoilt = net(x), x.copy()
    spoilt[1, 0, 0, 0] = np.nan
    assert np.isnan(net(spoilt)).all(1).tolist() == [False, True, False]
    np.testing.assert_array_equal(net(x), clean)


def test_a_fixed_batch_is_explained(path):
    with pytest.raises(ValueError, match="batch of 3, but the model fixes the batch size at 40 by the shape"):
        checked(path, small_net(40))(np.ones((3, 5, 6, 7)))
    b = Builder(x=IMAGES)
    with pytest.raises(ValueError, match="fixes the batch size at 1 by its Reshape node 'reshape0'"):
        checked(path, b.model(b.Reshape("x", [1, -1])))(np.ones((3, 5, 6, 7)))


def test_a_fixed_batch_may_mix_its_images(path):
    b = Builder(x=(40, 5))
    checked(path, b.model(b.Softmax("x", axis=0), b.Transpose("x"), b.Add("x", b.random(40, 1))))


def test_batch_sizes_share_weights_and_few_are_kept(path):
    b = Builder(x=("n", 1000))
    net = checked(path, b.model(b.Relu(b.MatMul("x", b.random(1000, 1000)))), 1, 2, 7, 32)
    tracemalloc.start()
    for batch in range(1, 100):
        net(np.ones((batch, 1000)))
    gc.collect()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 2e6  # the weights are 4 MB, as are the buffers of all sizes


def test_calls_from_several_threads(path):
    net, xs = checked(path, small_net(), threads=2), [normal(rng, 1 + i % 6, 5, 6, 7) for i in range(60)]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(xs, list(pool.map(net, xs)), strict=True):
            np.testing.assert_array_equal(y, net(x))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda b: b.Erf(b.Floor("x")), "operators are not supported: Erf, Floor"),
        (lambda b: b.Relu("x", domain="com.example"), "not supported: com.example.Relu"),
        (lambda b: b.Relu("x", slope=2.0), "Relu node 'relu0' is malformed: .*slope"),
        (lambda b: b.Relu("y"), "'y' is used before anything defines it"),
        (lambda b: b.Conv("x", "x"), "Conv node 'conv0': its weights must be constant"),
        (lambda b: b.Conv("x", np.ones((2, 5, 1, 1))), "float64 is not supported for its weights"),
        (lambda b: b.Conv("x", b.random(2, 5, 1, 1), auto_pad="SAME"), "auto_pad=SAME is not supported"),
        (lambda b: b.Conv("x", b.random(2, 5, 1, 1), kernel_shape=[3, 3]), "kernel_shape"),
        (lambda b: b.conv("x", 4, 4), "Conv node 'conv0'"),
        (lambda b: b.Clip("x", np.float32(-1)), "min=-1.0 with max=inf is not supported"),
        (lambda b: b.ReduceMean("x", [0, 2]), "averaging across the batch axis"),
        (lambda b: b.Mul("x", b.random(2, 1, 1, 1, 1)), r"constant=\(2, 1, 1, 1, 1\) is not supported"),
        (lambda b: b.Mul("x", "x"), "Mul node 'mul0': its factor must be constant"),
        (lambda b: b.Add("x", b.GlobalMaxPool("x")), "broadcasting computed tensors"),
        (lambda b: b.Gather("x", [0]), "Gather node 'gather0': it is supported only on constants"),
        (lambda b: b.Softmax("x", axis=0), "softmax across the batch axis"),
        (lambda b: b.Concat("x", "x", axis=-4), "concatenating across the batch axis"),
        (lambda b: b.Transpose("x"), "transposing across the batch axis"),
        (lambda b: b.Reshape("x", [5, -1]), "reshaping across the batch axis"),
        (lambda b: b.Flatten("x", axis=0), "reshaping across the batch axis"),
        (lambda b: b.Cast(b.Shape("x"), to=1), "computing with a free batch size"),
        (lambda b: b.Shape("x"), "of Shape does not depend on the values of any input"),
    ],
)
def test_what_is_lacking_is_refused_by_name(build, message, path):
    b = Builder(x=IMAGES)
    onnx.save(b.model(build(b)), path)
    with pytest.raises(ValueError, match=f"model.onnx: .*{message}"):
        dnn.load_onnx(path)


def test_opsets_types_and_free_sizes_are_refused(path):
    old, new, doubles, free = (small_net() for _ in range(4))
    old.opset_import[0].version, new.opset_import[0].version = 6, 999
    doubles.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.DOUBLE
    free.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "height"
    for model, message in (old, "opset 6"), (new, "opset 999"), (doubles, "'x' is DOUBLE"), (free, "height"):
        onnx.save(model, path)
        with pytest.raises(dnn.Unsupported, match=message):
            dnn.load_onnx(path)


def test_files_that_are_no_model(path):
    with pytest.raises(FileNotFoundError, match=r"model\.onnx"):
        dnn.load_onnx(path)
    with pytest.raises(TypeError, match="path must be the name of an ONNX file, not ModelProto"):
        dnn.load_onnx(small_net())
    whole = small_net().SerializeToString()
    contents = {
        b"": "empty",
        b"version https://git-lfs.github.com/spec/v1\n": "Git LFS",
        b"<html>": "not an ONNX",
    }
    for content, message in (contents | {whole[:n]: "cut short" for n in (2, 5000, -6, -1)}).items():
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"model.onnx: .*{message}"):
            dnn.load_onnx(path)


def test_a_damaged_file_loads_or_is_a_value_error(path):
    b, draw, refused = Builder(x=("n", 1, 4, 4)), np.random.default_rng(0), 0
    x = b.MaxPool(b.Relu(b.norm(b.conv("x", 1, 1), 1)), kernel_shape=[2, 2], strides=[2, 2])
    whole = b.model(b.Softmax(b.Gemm(b.Reshape(x, [0, -1]), b.random(4, 1), alpha=2.0))).SerializeToString()
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + draw.bytes(1) + whole[place + 1 :])
        try:
            dnn.load_onnx(path)
        except ValueError:
            refused += 1
    assert refused > len(whole) / 2


def test_external_data(path):
    onnx.save(small_net(), path, save_as_external_data=True, location="weights.data")
    x, data = normal(rng, 2, 5, 6, 7), path.with_name("weights.data")
    assert_close(dnn.load_onnx(str(path))(x), reference(path, x))
    for spoil in lambda: data.write_bytes(data.read_bytes()[:-8]), data.unlink:
        spoil()
        with pytest.raises(ValueError, match=r"cannot be read from weights\.data"):
            dnn.load_onnx(path)


def test_onnx_is_needed_only_to_load():
    code = "import sys; sys.modules['onnx'] = None; from labkit import dnn; dnn.load_onnx('model.onnx')"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stderr.splitlines()[-1].startswith("ImportError: load_onnx needs the onnx package")
