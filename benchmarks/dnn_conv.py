"""The suites of convolution, deconvolution and inner product: drawn layers, and those of real networks.

`python -m benchmarks.dnn_conv forward mb8ic64oc64ih56kh3ph1` races layers of your own; see `descriptors`.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from numpy.random import Generator

from benchmarks import descriptors
from benchmarks.conv_races import backward, forward, int8
from benchmarks.descriptors import Layer, parse
from benchmarks.race import RACE, Problem, Suite, between, race
from labkit.runtime import cpu

BATCHES = 1, 8
PEERS = {forward: "oneDNN, ONNX Runtime", backward: "oneDNN", int8: "oneDNN, FBGEMM, ONNX Runtime"}


def drawn(rng: Generator) -> Iterator[Layer]:
    """A layer or more of every kind. Channels mostly come in the multiples that networks use."""
    n = partial(between, rng)

    def c(low: int, high: int) -> int:
        return 16 * n(low // 16, high // 16)

    for side, low, high in (n(28, 40), 128, 320), (n(41, 70), 64, 192), (n(71, 120), 64, 96):
        yield parse(f"ic{c(low, high)}oc{c(low, high)}ih{side}kh3ph1")
    yield parse(f"ic{n(65, 150)}oc{n(65, 150)}_ih{n(30, 64)}kh3_iw{n(30, 64)}kw3")
    for side, low, high in (n(7, 12), 192, 512), (n(13, 27), 96, 320), (n(40, 150), 16, 48):
        yield parse(f"ic{c(low, high)}oc{c(low, high)}ih{side}kh3ph1")
    yield parse(f"ic{n(33, 200)}oc{n(33, 200)}ih{n(10, 27)}kh3ph1")

    yield parse(f"ic{c(64, 512)}oc{c(64, 512)}ih{n(10, 40)}kh1npointwise")
    yield parse(f"ic{n(20, 200)}oc{n(20, 200)}ih{n(20, 60)}kh1npointwise")
    yield parse(f"ic{c(64, 256)}oc{c(64, 256)}ih{n(20, 56)}kh3sh2ph1nstrided")
    yield parse(f"ic3oc{c(16, 64)}ih{n(100, 256)}kh{rng.choice([3, 5, 7])}sh2ph1nfirst")
    yield parse(f"ic{c(16, 64)}oc{c(32, 128)}ih{n(14, 36)}kh5ph2nwide")
    yield parse(f"ic{c(32, 128)}oc{c(32, 128)}ih{n(20, 48)}kh3ph2dh1ndilated")
    groups, kernel = c(32, 512), rng.choice([3, 5])
    yield parse(f"g{groups}ic{groups}oc{groups}ih{n(14, 56)}kh{kernel}ph{kernel // 2}ndepthwise")
    yield parse(f"ic{c(32, 256)}oc{c(32, 256)}iw{n(200, 2000)}kw{n(2, 7)}pw1nline")
    yield parse(f"ic{c(16, 64)}oc{c(16, 64)}id{n(8, 18)}kd3pd1nvolume")
    for window in f"ih{2 * n(8, 28)}kh4sh2ph1", f"ih{2 * n(8, 40)}kh2sh2", f"id{2 * n(4, 10)}kd2sd2":
        yield parse(f"ic{c(64, 256)}oc{c(32, 128)}{window}ndeconvolution")._replace(transposed=True)
    yield parse(f"ic{c(2048, 9216)}oc{c(1024, 4096)}ninner product")
    yield parse(f"ic{c(256, 2048)}oc{n(100, 1000)}ninner product")


def is_3x3(layer: Layer) -> bool:
    """Whether it is 3×3 with stride 1, and neither dilated, nor depthwise, nor a first layer."""
    windows = [(axis.kernel, axis.stride, axis.dilation) for axis in layer.axes]
    return windows == [(3, 1, 1)] * 2 and not layer.transposed and layer.ic // layer.groups > 4


def is_large(layer: Layer) -> bool:
    return is_3x3(layer) and min(layer.weights[-4:-2]) >= 64 and min(layer.each("outputs")) >= 28


def is_small(layer: Layer) -> bool:
    return is_3x3(layer) and not is_large(layer)


def is_other(layer: Layer) -> bool:
    return not is_3x3(layer)


def is_2d(layer: Layer) -> bool:
    return len(layer.axes) == 2 and not layer.transposed


def suite(
    name: str,
    title: str,
    targets: tuple[float, float],
    contest: Callable[[Layer], Problem],
    belongs: Callable[[Layer], bool],
    most: int | None = None,
) -> Suite:
    """At each batch size, the layers that belong: those drawn, and each file's, or `most` of them by lot."""

    def problems(rng: Generator, folder: Path | None) -> Iterator[Problem]:
        layers = list(filter(belongs, drawn(rng)))
        for file in descriptors.files(folder):
            real = list(filter(belongs, descriptors.read(file)))
            layers += (real[i] for i in sorted(rng.permutation(len(real))[:most]))
        return (contest(layer._replace(batch=batch)) for layer in layers for batch in BATCHES)

    return Suite(f"dnn-conv-{name}", title, PEERS[contest], targets, problems)


SUITES = [
    suite("large", "3×3, stride 1, from 64 channels and 28²", (3, 2), forward, is_large),
    suite("small", "Other 3×3, stride 1", (1.8, 1), forward, is_small),
    suite("other", "Other convolutions, deconvolution, inner product", (1.05, 0.85), forward, is_other),
    suite("backward", "Backward 3×3, data and weights", (2, 1.2), backward, is_3x3, most=2),
    suite("int8", "int8 convolution", (1.3, 0.85), int8, is_2d, most=3),
]


def main() -> None:
    contests = {contest.__name__: contest for contest in PEERS}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.dnn_conv", description=descriptors.__doc__)
    parser.add_argument("contest", choices=contests)
    parser.add_argument("layers", nargs="+", type=parse, metavar="DESCRIPTOR")
    parser.add_argument("--threads", type=int, default=cpu.cores())
    options = parser.parse_args()
    for layer in options.layers:
        print(RACE.format(**race(contests[options.contest](layer), options.threads)))


if __name__ == "__main__":
    main()
