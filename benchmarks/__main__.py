"""Race labkit against its peers. Markdown tables go to standard output, and each race to standard error."""

import argparse
import secrets
import sys
import warnings
import zlib
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_info

from benchmarks import costs, dense, dnn_conv, dnn_data, dnn_layers, dnn_networks, dnn_rnn, images, sparse
from benchmarks.race import RACE, Suite, race
from labkit.measure import ceilings
from labkit.runtime import cpu

MODULES = [dense, sparse, images, dnn_data, dnn_layers, dnn_conv, dnn_rnn, dnn_networks]
SUITES = {suite.name: suite for module in MODULES for suite in module.SUITES}
TABLES = costs.TABLES | dnn_networks.TABLES
PACKAGES = "numba", "numpy", "scipy", "torch", "onnxruntime", "opencv-python-headless"
AT_CEILING = 0.9


def main() -> None:
    names = [*SUITES, *TABLES]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names", nargs="*", help=f"what to run, or how its name starts (default: all): {', '.join(names)}"
    )
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10_000), help="draws the shapes")
    parser.add_argument(
        "--inputs", type=Path, metavar="FOLDER", help="real matrices, photographs and layer sizes"
    )
    parser.add_argument("--threads", type=int, help="only this thread count (default: 1 and all cores)")
    parser.add_argument("--cases", default="", metavar="TEXT", help="only the cases whose names contain it")
    options = parser.parse_args()
    if unknown := [start for start in options.names if not any(name.startswith(start) for name in names)]:
        parser.error(f"no such benchmark: {', '.join(unknown)}; choose from {', '.join(names)}")
    if options.inputs and not options.inputs.is_dir():
        parser.error(f"--inputs: {options.inputs} is not a folder")
    warnings.filterwarnings("ignore", "Sparse .*(beta|invariant)|torch.quantize_per_tensor")  # PyTorch's

    chosen = [name for name in names if name.startswith(tuple(options.names) or "")]
    print(machine(options.seed), end="\n\n", flush=True)
    results = {name: run(SUITES[name], options) for name in chosen if name in SUITES}
    results = {name: races for name, races in results.items() if len(races)}
    show(row for name, races in results.items() for row in summary(SUITES[name], races))
    show(row for name, races in results.items() for row in asides(SUITES[name], races))
    for name in chosen:
        if name in TABLES:
            show(TABLES[name]())


def machine(seed: int) -> str:
    caches = ", ".join(f"L{level} {cache.size >> 10:,} KiB" for level, cache in enumerate(cpu.caches(), 1))
    packages = ", ".join(f"{package} {version(package)}" for package in PACKAGES)
    blas = [pool.get("architecture") for pool in threadpool_info() if "numpy" in pool["filepath"]]
    return (
        f"Seed {seed}. {cpu.name()}, {cpu.cores()} cores, {cpu.SIMD.name}; {caches}; "
        f"{ceilings.compute() / 1e9:.0f} GFLOP/s a core in float32.\n"
        f"{packages}." + "".join(f" NumPy's BLAS runs its {kernels} kernels." for kernels in blas if kernels)
    )


def run(suite: Suite, options: argparse.Namespace) -> pd.DataFrame:
    """Every race of a suite. Its shapes depend on the seed alone, and not on what else is run."""
    races, rng = [], np.random.default_rng([options.seed, zlib.crc32(suite.name.encode())])
    counts = [options.threads] if options.threads else sorted({1, cpu.cores()})
    for problem in suite.problems(rng, options.inputs):
        for threads in counts if options.cases in problem.name else ():
            races.append(race(problem, threads))
            print(f"{suite.name:14}", RACE.format(**races[-1]), file=sys.stderr)
    return pd.DataFrame(races)


def summary(suite: Suite, results: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for threads, races in results.groupby("threads"):
        mean, worst = geometric_mean(races.ratio), races.loc[races.ratio.idxmin()]
        misses = (
            " **missed**" * int(ratio < target)
            for ratio, target in zip((mean, worst.ratio), suite.targets, strict=True)
        )
        yield {
            "Function": suite.title,
            "Peers": suite.peers,
            "Threads": threads,
            "Mean (target)": f"{mean:.2f}× ({suite.targets[0]}){next(misses)}",
            "Worst (target)": f"{worst.ratio:.2f}× ({suite.targets[1]}){next(misses)}",
            "Worst case": f"{worst.case}, against {worst.peer}",
            "Share of ceiling": f"{geometric_mean(races.ceiling):.0%}",
            f"Cases at {AT_CEILING:.0%} of it": f"{(races.ceiling >= AT_CEILING).sum()} of {len(races)}",
        }


def asides(suite: Suite, results: pd.DataFrame) -> Iterator[dict[str, Any]]:
    shown = pd.DataFrame(list(results.shown[results.threads == 1]))
    for name in shown:
        ratios = shown[name].dropna()
        against = results.ratio[results.threads == 1].to_numpy()[ratios.index]
        yield {
            "Also timed, on 1 thread": name,
            "Beside": suite.title,
            "Its time over ours": f"{geometric_mean(ratios):.1f}× ({ratios.min():.1f}–{ratios.max():.1f})",
            "The fastest peer's over its": f"{geometric_mean(against / ratios):.2f}×",
            "Cases": len(ratios),
        }


def show(rows: Iterable[dict[str, Any]]) -> None:
    """A Markdown table, with no padding to make its lines longer still."""
    if table := list(rows):
        lines = [table[0], ["---"] * len(table[0]), *(row.values() for row in table)]
        print("".join(f"| {' | '.join(map(str, line))} |\n" for line in lines), flush=True)


if __name__ == "__main__":
    main()
