"""The cases that the questions time: seeded operands of the chosen sizes, and then the user's files.

Every expected result is worked out in float64 by NumPy or SciPy, never by one of labkit's kernels.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from labkit.inputs import generate, images
from labkit.inputs.bsr import BSR
from labkit.measure.compare import Case
from labkit.report import peers, sizes, text
from labkit.report.supply import DENSE, IMAGE, PARTNER_COLUMNS, SPARSE, Supply
from labkit.runtime.jit import Matrix
from labkit.runtime.memory import aligned_copy
from labkit.textbook import border, filters

DTYPES = ("int32", "float32", "float64")
PATTERNS = {
    "scattered": generate.scattered,
    "clustered": generate.clustered,
    "even": generate.scattered,
    "skewed": generate.skewed,
}
FILES = "your own"  # in place of a seeded matrix's pattern
VECTOR_GAIN = 10  # the sparse questions run only loops that vectorise


def products(
    chosen: Any, dtype: str, supply: Supply | None = None, levels: Sequence[str] | None = None
) -> list[Case]:
    """C = A B. A dense file joins if its product's footprint lies in one of the memory `levels`, or in any."""
    supply, itemsize, cases = supply or Supply(), _itemsize(dtype), []
    for m, k, n in sizes.of_dense(chosen, 3, 3 * itemsize, supply.quick):
        name = sizes.name((m, k, n))
        if supply.affords(name, m * k * n, (m * k + k * n + m * n) * itemsize):
            a, b = supply.generated(generate.dense, m, k), supply.generated(generate.dense, k, n, seed=1)
            cases.append(_product(name, a, b, dtype))
    files = dict(supply.files(DENSE))
    for name, a in files.items():
        b = supply.partner(a, [a, *files.values()])
        (m, k), n = a.shape, b.shape[1]
        footprint = (m * k + k * n + m * n) * itemsize
        if (not levels or sizes.level(footprint) in levels) and supply.affords(name, m * k * n, footprint):
            cases.append(_given(_product(name, a, b, dtype), supply))
    return _some(cases, supply)


def transposes(chosen: Any, dtype: str, supply: Supply | None = None) -> list[Case]:
    """T = Aᵀ, whose work is counted in elements."""
    supply, itemsize, cases = supply or Supply(), _itemsize(dtype), []

    def case(name: str, a: Matrix) -> Case:
        a = aligned_copy(a, _holding(dtype, a))
        facts = _facts(a.dtype, 2 * a.nbytes, a.shape) | {"unit": "elements"}
        return Case(name, (a,), a.T, a.size, peers.of_transpose(), facts)

    for shape in sizes.of_dense(chosen, 2, 2 * itemsize, supply.quick):
        if supply.affords(sizes.name(shape), 0, 2 * math.prod(shape) * itemsize):
            cases.append(case(sizes.name(shape), supply.generated(generate.dense, *shape)))
    for name, a in supply.files(DENSE):
        if supply.affords(name, 0, 2 * a.nbytes):
            cases.append(_given(case(name, a), supply))
    return _some(cases, supply)


def sparse_products(
    chosen: Any, densities: Any, patterns: Iterable[str], dtype: str, supply: Supply | None = None
) -> list[Case]:
    """C = A B, with A sparse and n × n, and B n × n/2. Only multiply-adds by non-zeros count as work."""
    supply, itemsize, cases = supply or Supply(), _itemsize(dtype), []
    for pattern, (m, k) in itertools.product(patterns, sizes.of_sparse(chosen, itemsize, supply.quick)):
        n, side = max(k // 2, 1), sizes.name((m, k))
        if pattern not in PATTERNS:
            raise ValueError(f"a pattern is {text.listed(PATTERNS, 'or')}, not {pattern!r}")
        if supply.affords(side, m * k * n // VECTOR_GAIN, (m * k + k * n + m * n) * itemsize):
            b = supply.generated(generate.dense, k, n, seed=1)
            for density in np.atleast_1d(densities).tolist():
                a = supply.generated(PATTERNS[pattern], m, k, density)
                case = _product(f"{100 * density:g}% {pattern} {side}", a, b, dtype)
                cases.append(_with(case, pattern=pattern, family=f"{pattern}, {side}", density=density))
    partners = [b for _, b in supply.files(DENSE)]
    for name, a in supply.files(SPARSE):
        stored = min(a.nnz * 16**2, math.prod(a.shape))  # at worst, in the largest blocks
        footprint = (stored + sum(a.shape) * PARTNER_COLUMNS) * itemsize
        if not a.nnz:
            supply.skip(name, "it has no non-zeros, so there is no work to time")
        elif supply.affords(name, stored * PARTNER_COLUMNS // VECTOR_GAIN, footprint):
            case = _given(_product(name, a, supply.partner(a, partners), dtype), supply)
            cases.append(_with(case, pattern=FILES, family=None, density=a.nnz / math.prod(a.shape)))
    return _some(list({case.name: case for case in cases}.values()), supply)


def filterings(
    chosen: Any,
    name: str,
    widths: Any,
    mode: str,
    dtype: str,
    supply: Supply | None = None,
    patches: bool = False,
) -> list[Case]:
    """A named filter on a photograph, mirrored or cut to each size, with grey levels from 0 to 255.

    With `patches`, a case is left out if im2col's matrix would be too large.
    """
    supply, itemsize, cases = supply or Supply(), _itemsize(dtype), []
    border.mode_number(mode)
    pictures = {
        sizes.name(shape): _photograph(*shape)
        for shape in sizes.of_dense(chosen, 2, 2 * itemsize, supply.quick)
        if supply.affords(sizes.name(shape), 0, 2 * math.prod(shape) * itemsize)
    }
    files = dict(supply.files(IMAGE))
    for width in np.atleast_1d(widths).tolist():
        weights = filters.named(name, width)
        if dtype == "int32" and weights.dtype.kind == "f":
            weights = np.round(16 * weights / weights.max())
        for source, picture in (pictures | files).items():
            image = np.round(255 * picture).astype(dtype)
            if mode == "valid" and min(image.shape) < width:
                supply.skip(source, f"it is smaller than the {width} × {width} filter, which crops it away")
                continue
            if patches and not supply.affords(source, 0, image.nbytes * weights.size):
                continue
            expect = peers.scipy_correlate(image.astype(float), weights, mode)
            facts = _facts(dtype, 2 * image.nbytes, image.shape) | {"filter": f"{width}×{width}"}
            label = source if np.size(widths) == 1 else f"{width}×{width} on {source}"
            args = image, weights.astype(dtype), mode
            case = Case(
                label, args, expect.astype(dtype), expect.size * weights.size, peers.of_filter(), facts
            )
            cases.append(_given(case, supply, source) if source in files else case)
    return _some(cases, supply)


def focus(cases: Iterable[Case]) -> Case:
    """The case to explain, without its marks: the largest seeded one, and not a power of two if avoidable."""
    best = max(cases, key=lambda case: (not case.facts["file"], not _power_of_two(case), case.work))
    return replace(best, marks={})


def largest(cases: Sequence[Case]) -> list[Case]:
    """The seeded cases that share the largest shape; or, if there are none, the largest file."""
    shape = max(cases, key=lambda case: (not case.facts["file"], case.expect.size)).expect.shape
    same = [case for case in cases if case.expect.shape == shape]
    return [case for case in same if not case.facts["file"]] or same[:1]


def pair(cases: Sequence[Case]) -> list[Case]:
    """The largest power-of-two case that has a neighbour within 5%, after that neighbour; or nothing."""
    seeded = [case for case in cases if not case.facts["file"]]
    pairs = [
        [near, exact]
        for near, exact in itertools.permutations(seeded, 2)
        if _power_of_two(exact) and not _power_of_two(near)
        if np.allclose([x.shape for x in near.args], [x.shape for x in exact.args], rtol=0.05)
    ]
    return max(pairs, key=lambda cases: cases[1].expect.size, default=[])


def _photograph(height: int, width: int) -> Matrix:
    part = images.photograph()[:height, :width]
    return np.pad(part, [(0, height - part.shape[0]), (0, width - part.shape[1])], "symmetric")


def _power_of_two(case: Case) -> bool:
    return case.expect.shape[1].bit_count() == 1


def _product(name: str, a: Matrix | BSR, b: Matrix, dtype: str) -> Case:
    exact = (a.to_scipy() if isinstance(a, BSR) else a).astype(float)
    with np.errstate(invalid="ignore", over="ignore"):
        expect, bound = exact @ b.astype(float), (abs(exact) @ abs(b.astype(float))).max()
    values = a.blocks if isinstance(a, BSR) else a
    kind = _holding(dtype, values, b, bound=bound)
    footprint = (values.size + b.size + expect.size) * kind.itemsize
    facts, b = _facts(kind, footprint, (*a.shape, b.shape[1])), aligned_copy(b, kind)
    if not isinstance(a, BSR):
        work = a.size * b.shape[1]
        args = aligned_copy(a, kind), b
        return Case(name, args, expect.astype(kind), work, peers.of_product(kind, bound, work), facts)
    a = a.astype(kind)
    without = [peers.DENSE_GEMM] if math.prod(a.shape) > peers.DENSE_LIMIT else []
    marks = peers.of_sparse_product(a, bound)
    return Case(name, (a, b), expect.astype(kind), a.nnz * b.shape[1], marks, facts, without)


def _holding(dtype: str, *arrays: Matrix, bound: float = 0) -> np.dtype[Any]:
    """`dtype` if it holds these values and sums up to `bound`, or else float64: a file keeps its values."""
    values = np.concatenate([abs(x[x != 0].astype(float)) for x in arrays])
    if dtype == "int32":
        holds = values.max(initial=bound) <= np.iinfo(dtype).max and (values == values.round()).all()
    else:  # nor may a product of two of them underflow
        limits = np.finfo(dtype)
        holds = values.max(initial=bound) <= float(limits.max) and values.min(initial=1) ** 2 >= limits.tiny
    return np.dtype(dtype if holds else float)


def _facts(dtype: Any, footprint: int, shape: tuple[int, ...]) -> dict[str, Any]:
    return {
        "file": False,
        "shape": "×".join(map(str, shape)),
        "dtype": str(dtype),
        "bytes": footprint,
        "level": sizes.level(footprint),
        "unit": "multiply-adds",
    }


def _given(case: Case, supply: Supply, name: str | None = None) -> Case:
    supply.use(name or case.name)
    return _with(case, file=True)


def _with(case: Case, **facts: Any) -> Case:
    return replace(case, facts={**case.facts, **facts})


def _some(cases: list[Case], supply: Supply) -> list[Case]:
    if not cases:
        reasons = [f"{name}: {note['skipped']}" for name, note in supply.notes.items() if "skipped" in note]
        raise ValueError("there is nothing to time" + "".join(f"; {reason}" for reason in reasons))
    return cases


def _itemsize(dtype: str) -> int:
    if dtype not in DTYPES:
        raise ValueError(f"dtype must be {text.listed(DTYPES, 'or')}, not {dtype!r}")
    return np.dtype(dtype).itemsize
