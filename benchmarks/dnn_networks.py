"""Whole networks on random weights, from a NumPy array to a NumPy array; and what loading one costs.

Each is written once in PyTorch. labkit and ONNX Runtime load its export. oneDNN runs it in two ways: frozen by
TorchScript into its blocked layout, and as the prepacked, fused channels-last calls that Inductor would emit.
"""

import copy
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import costs, peers
from benchmarks.race import Prepared, Problem, Ready, Suite
from labkit import dnn
from labkit.runtime.jit import Array

IMAGE = 3, 224, 224
mkldnn = torch.ops.mkldnn


class Unit(nn.Module):
    """A convolution, with the batch norm, residual sum and ReLU that may follow it."""

    def __init__(
        self, ic: int, oc: int, size: int, stride: int = 1, relu: bool = True, norm: bool = True
    ) -> None:
        super().__init__()
        self.conv, self.relu = nn.Conv2d(ic, oc, size, stride, size // 2, bias=not norm), relu
        self.norm = nn.BatchNorm2d(oc) if norm else nn.Identity()
        nn.init.kaiming_uniform_(self.conv.weight)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        y = self.norm(self.conv(x))
        y = y if residual is None else y + residual
        return y.relu() if self.relu else y

    def fused(self, shape: tuple[int, ...]) -> Callable[..., Tensor]:
        is_plain = isinstance(self.norm, nn.Identity)
        conv = self.conv if is_plain else nn.utils.fuse_conv_bn_eval(self.conv, self.norm)
        window, relu = (conv.padding, conv.stride, conv.dilation, 1), "relu" if self.relu else "none"
        operands = mkldnn._reorder_convolution_weight(conv.weight, *window, shape), conv.bias, *window

        def forward(x: Tensor, residual: Tensor | None = None) -> Tensor:
            if residual is None:
                return mkldnn._convolution_pointwise.default(x, *operands, relu, [], "")
            return mkldnn._convolution_pointwise_.binary(residual, x, *operands, "add", 1.0, relu, [], "")

        return forward


class Block(nn.Module):
    def __init__(self, *units: Unit) -> None:
        super().__init__()
        ic, oc = units[0].conv.in_channels, units[-1].conv.out_channels
        stride = max(unit.conv.stride[0] for unit in units)
        self.body, self.last = nn.Sequential(*units[:-1]), units[-1]
        self.shortcut = nn.Identity() if ic == oc else Unit(ic, oc, 1, stride, relu=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.last(self.body(x), self.shortcut(x))


def resnet(depths: tuple[int, ...], is_bottlenecked: bool) -> nn.Module:
    layers, ic = [Unit(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)], 64
    for stage, depth in enumerate(depths):
        for stride in [2 if stage else 1] + [1] * (depth - 1):
            width = 64 << stage
            if is_bottlenecked:
                layers.append(
                    Block(Unit(ic, width, 1), Unit(width, width, 3, stride), Unit(width, 4 * width, 1))
                )
            else:
                layers.append(Block(Unit(ic, width, 3, stride), Unit(width, width, 3)))
            ic = layers[-1].last.conv.out_channels
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(ic, 1000))


def vgg19() -> nn.Module:
    layers, ic = [], 3
    for oc, depth in (64, 2), (128, 2), (256, 4), (512, 4), (512, 4):
        layers += [*(Unit(oc if i else ic, oc, 3, norm=False) for i in range(depth)), nn.MaxPool2d(2)]
        ic = oc
    head = nn.Linear(512 * 7 * 7, 4096), nn.ReLU(), nn.Linear(4096, 4096), nn.ReLU(), nn.Linear(4096, 1000)
    return nn.Sequential(*layers, nn.Flatten(), *head)


NETWORKS = {
    "VGG-19": vgg19,
    "ResNet-18": partial(resnet, (2, 2, 2, 2), False),
    "ResNet-50": partial(resnet, (3, 4, 6, 3), True),
}


@cache
def exported(name: str) -> tuple[nn.Module, Path, Any]:
    """A network, its ONNX file, and the temporary folder that lasts as long as they are kept."""
    torch.manual_seed(0)
    module, folder = NETWORKS[name]().eval().requires_grad_(False), tempfile.TemporaryDirectory()
    path, free = Path(folder.name, "model.onnx"), {"x": {0: "batch"}}
    with warnings.catch_warnings(action="ignore"):  # that this exporter, which needs no other package, is old
        torch.onnx.export(
            module, torch.ones(1, *IMAGE), path, input_names=["x"], dynamic_axes=free, dynamo=False
        )
    return module, path, folder


def blocked(module: nn.Module, x: Array) -> Callable[[], Tensor]:
    with warnings.catch_warnings(action="ignore"):  # that TorchScript is old
        frozen = torch.jit.optimize_for_inference(
            torch.jit.trace(module, torch.from_numpy(x[:1]), check_trace=False)
        )
    return lambda: frozen(torch.from_numpy(x))


def channels_last(module: nn.Module, x: Array) -> Callable[[], Tensor]:
    """Each layer is packed for the images that a first run brings it, in a batch as large as x."""

    def pack(layer: Any, inputs: tuple[Tensor, ...]) -> None:
        if isinstance(layer, Unit):
            layer.forward = layer.fused((len(x), *inputs[0].shape[1:]))
        else:
            weights = mkldnn._reorder_linear_weight(layer.weight, len(x))
            layer.forward = lambda y: mkldnn._linear_pointwise.default(y, weights, layer.bias, "none", [], "")
        hooks[layer].remove()

    module = copy.deepcopy(module)
    hooks = {
        m: m.register_forward_pre_hook(pack) for m in module.modules() if isinstance(m, Unit | nn.Linear)
    }
    module(torch.from_numpy(x[:1]))
    return lambda: module(peers.channels_last(x))


def problem(name: str, batch: int, x: Array) -> Problem:
    expect = cache(lambda: exported(name)[0](torch.from_numpy(x)).numpy())
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        module = NETWORKS[name]().eval()
        module(torch.empty(x.shape))

    def runtime(threads: int) -> Ready:
        return Ready(partial(peers.session(exported(name)[1], threads).run, None, {"x": x}), lambda ys: ys[0])

    return Problem(
        f"{name}, batch {batch}",
        (),
        Prepared(lambda threads: Ready(partial(dnn.load_onnx(exported(name)[1], threads), x))),
        {
            "oneDNN, blocked": peers.pytorch(lambda: blocked(exported(name)[0], x)),
            "oneDNN, channels-last": peers.pytorch(lambda: channels_last(exported(name)[0], x)),
            "ONNX Runtime": Prepared(runtime),
        },
        lambda y: np.abs(y - expect()).max() < 1e-4 * np.abs(expect()).max(),
        (x.nbytes + sum(weights.nbytes for weights in module.parameters()), 4000 * batch),
        counter.get_total_flops(),
    )


def suite(name: str, title: str, networks: Any, batch: int, target: float) -> Suite:
    def problems(rng: np.random.Generator, folder: Path | None) -> Iterator[Problem]:
        return (
            problem(network, batch, rng.standard_normal((batch, *IMAGE), np.float32)) for network in networks
        )

    return Suite(
        f"dnn-net-{name}", f"{title}, batch {batch}", "oneDNN, ONNX Runtime", (target, target), problems
    )


# Prints the seconds from its start to a first result, the peak of resident memory, and the packed weights' size.
LOAD = """
import time
start = time.perf_counter()
import pathlib, re, numpy as np
path, x = {path!r}, np.ones((8, 3, 224, 224), 'f4')
{code}
print(time.perf_counter() - start)
try:  # Linux counts the parent process in getrusage
    print(1024 * int(re.search(r'VmHWM:\\s*(\\d+)', pathlib.Path('/proc/self/status').read_text())[1]))
except OSError:
    import resource
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
print(weights)
"""
OURS = "from labkit import dnn; net = dnn.load_onnx(path); net(x); weights = net.weight_bytes"
THEIRS = "import onnxruntime; onnxruntime.InferenceSession(path).run(None, {'x': x}); weights = 0"
LOADS = [
    ("ResNet-50", "compiling", 60),
    ("ResNet-50", "from the cache", 5),
    ("ResNet-18", "from the cache", None),
    ("VGG-19", "from the cache", None),
]


def loading() -> Iterator[dict[str, Any]]:
    """Seconds and peak memory in fresh processes. The first has an empty compile cache, and fills it."""

    @cache
    def theirs(path: Path) -> list[float]:
        return costs.numbers(LOAD.format(path=str(path), code=THEIRS))

    with tempfile.TemporaryDirectory() as folder:
        for name, kernels, most_seconds in LOADS:
            path = exported(name)[1]
            seconds, peak, weights = costs.numbers(
                LOAD.format(path=str(path), code=OURS), NUMBA_CACHE_DIR=folder
            )
            their_seconds, their_peak, _ = theirs(path)
            transformed = weights - path.stat().st_size
            yield {
                "Import to first result, batch 8, all cores": f"{name}, {kernels}",
                "Seconds (target)": _against(seconds, most_seconds, 1),
                "Peak MB (target)": _against(peak / 1e6, (1.5 * their_peak + transformed) / 1e6, 0),
                "Transformed weights, MB": f"{transformed / 1e6:.0f}",
                "ONNX Runtime": f"{their_seconds:.1f} s, {their_peak / 1e6:.0f} MB",
            }


def _against(value: float, most: float | None, digits: int) -> str:
    return f"{value:.{digits}f}" + (f" ({most:.0f})" + " **missed**" * (value > most) if most else "")


SUITES = [
    suite("vgg19", "VGG-19", ["VGG-19"], 8, 2.5),
    suite("resnet18", "ResNet-18", ["ResNet-18"], 8, 1.8),
    suite("resnet50", "ResNet-50", ["ResNet-50"], 8, 1.3),
    suite("single", "VGG-19, ResNet-18 and ResNet-50", NETWORKS, 1, 1.2),
]
TABLES = {"dnn-net-loading": loading}
