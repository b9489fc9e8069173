"""How far `lk.compare` can be trusted on this machine: `python -m benchmarks.clock`."""

from typing import Any

import numpy as np

import labkit as lk
from labkit.inputs import generate
from labkit.textbook import gemm

RUNS, SIDE = 100, 120


def deeper(a: Any, b: Any) -> tuple[Any, Any]:
    """The same product with a fifth more work: zeros along the shared dimension."""
    return np.pad(a, [(0, 0), (0, SIDE // 5)]), np.pad(b, [(0, SIDE // 5), (0, 0)])


def main() -> None:
    a, b = generate.dense(SIDE, SIDE), generate.dense(SIDE, SIDE, seed=1)
    print("| Candidates | Identical: a tie | 20% more work: found |\n|:--|--:|--:|")
    for name, product in {"A compiled kernel": gemm.gustavson, "A Python call of NumPy": np.matmul}.items():
        rivals = product, lk.Candidate(product, setup=deeper)
        same, slower = (
            [lk.compare({"one": product, "other": rival}, a, b, expect=a @ b).winner for _ in range(RUNS)]
            for rival in rivals
        )
        print(f"| {name} | {same.count(None)} of {RUNS} | {slower.count('one')} of {RUNS} |", flush=True)


if __name__ == "__main__":
    main()
