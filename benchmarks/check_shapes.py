"""Check every layer in a folder's descriptor files against PyTorch in float64: all passes, and int8."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import conv_peers, descriptors, peers
from benchmarks.conv_races import error, floats, operation
from benchmarks.descriptors import Layer
from labkit.runtime import cpu
from labkit.runtime.jit import Array

TOLERANCE = 2e-5  # of the largest value; integers must be exact


def ours(op: Any, **arrays: Array) -> dict[str, Array]:
    primitive = peers.loaded(op, cpu.cores(), **arrays)
    primitive.execute()
    return {name: memory.to_numpy() for name, memory in primitive.outputs.items()}


def theirs(layer: Layer, x: Array, w: Array, b: Array, dy: Array | None = None) -> dict[str, Array]:
    given = torch.from_numpy(x), conv_peers.torch_weights(layer, w), torch.from_numpy(b)
    leaves = [tensor.double().requires_grad_(dy is not None) for tensor in given]
    y = conv_peers.convolve(layer, *leaves)
    gradients = () if dy is None else torch.autograd.grad(y, leaves, torch.from_numpy(dy).double())
    names = "dst", "diff_src", "diff_weights", "diff_bias"
    return {name: tensor.detach().numpy() for name, tensor in zip(names, (y, *gradients), strict=False)}


def errors(layer: Layer) -> Iterator[tuple[str, float, float]]:
    """What was checked, its error, and the most that this may be."""
    x, w, b, dy = floats(layer.src, layer.weights, (layer.oc,), layer.dst)
    expect = theirs(layer, x, w, b, dy)
    passes = {
        "inference": {"src": x, "weights": w, "bias": b},
        "backward_data": {"diff_dst": dy, "weights": w},
        "backward_weights": {"diff_dst": dy, "src": x},
    }
    for options in [{"algorithm": "direct"}, {"algorithm": "auto"}] if layer.axes else [{}]:
        for prop, arrays in passes.items():
            for name, got in ours(operation(layer, prop=prop, **options), **arrays).items():
                yield " ".join([*options.values(), name]), error(got, expect[name]), TOLERANCE

    w, b = np.floor(256 * w).astype(np.int8), (1e4 * b).astype(np.int32)
    for dtype, lowest in ("u8", 0), ("s8", -128):
        op = operation(layer, (dtype, "s8", "s32", "s32"))
        pixels = np.floor(256 * x + 128 + lowest).astype(op.src.numpy_dtype)
        got = ours(op, src=pixels, weights=w, bias=b)["dst"]
        yield f"{dtype} dst", error(got, theirs(layer, pixels, w, b)["dst"]), 0


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.check_shapes", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds .txt files of benchdnn's descriptors, at any depth")
    parser.add_argument("--batch", type=int, default=2, help="in place of each layer's own (default: 2)")
    options = parser.parse_args()
    try:
        layers = [layer for file in descriptors.files(options.folder) for layer in descriptors.read(file)]
    except ValueError as fault:
        parser.error(str(fault))
    if not layers or options.batch < 1:
        parser.error("--batch must be at least 1" if layers else f"{options.folder} holds no descriptors")

    failures, worst = 0, dict[str, float]()
    for layer in (layer._replace(batch=options.batch) for layer in layers):
        found = list(errors(layer))
        wrong = [f"{name} {size:.1e}" for name, size, most in found if not size <= most]
        verdict = f"WRONG: {', '.join(wrong)}" if wrong else f"{max(size for _, size, _ in found):.1e}"
        print(f"{layer!s:80} {verdict}", flush=True)
        failures += bool(wrong)
        worst |= {name: np.maximum(size, worst.get(name, 0)) for name, size, _ in found}
    print("Worst errors:", ", ".join(f"{name} {size:.1e}" for name, size in worst.items()))
    print(f"{len(layers) - failures} of {len(layers)} layers are right")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
