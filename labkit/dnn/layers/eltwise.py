"""Eltwise: one function of every element. The kernels stream through the buffer, whatever its format."""

from dataclasses import dataclass

import numpy as np

from labkit.dnn.core.attr import FUNCTIONS, Attr
from labkit.dnn.core.checks import one_of, real
from labkit.dnn.core.operation import Implementation, Run
from labkit.dnn.layers.functions import apply, gradient, slope_at_result
from labkit.dnn.layers.layer import WIDEST, Layer, dense, implementation, threaded
from labkit.runtime import lanes, tile
from labkit.runtime.jit import Array, Span, inlined
from labkit.runtime.memory import pointer


@dataclass(frozen=True)
class Eltwise(Layer):
    """dst = f(src), and diff_src = diff_dst × f′(src). With `use_dst`, f′ is worked out from dst instead."""

    kind = "eltwise"

    algorithm: str
    alpha: float = 0.0
    beta: float = 0.0
    use_dst: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of(self.algorithm, FUNCTIONS, "algorithm")
        self.check_src(integers=self.algorithm == "relu")
        real(self.alpha, "alpha")
        real(self.beta, "beta")
        if self.use_dst:
            one_of(self.algorithm, ("tanh", "logistic"), "with use_dst, algorithm")

    @property
    def auxiliary(self) -> str:
        return f"alg:{self.algorithm} alpha:{self.alpha:g} beta:{self.beta:g}"

    def implement(self, threads: int, attr: Attr, hint: Implementation | None) -> Implementation:
        data = dense(self.given(hint))
        dtypes = [data.numpy_dtype] * (2 if self.is_forward else 3)
        settings = FUNCTIONS.index(self.algorithm), np.float32(self.alpha), np.float32(self.beta)
        kept = "dst" if self.use_dst else "src"

        def prepare() -> Run:
            if not self.is_forward:
                back = threaded(_backward, data.span, dtypes, *settings[:2], kept == "dst", unit=WIDEST)
                return lambda team, scratch, diff_dst, diff_src, **x: back(team, x[kept], diff_dst, diff_src)
            if data.dtype == "f32":
                run = threaded(_forward, data.span, dtypes, *settings, unit=WIDEST)
            else:
                ends = np.iinfo(data.numpy_dtype)
                run = threaded(
                    _integer_relu, data.span, dtypes, float(self.alpha), ends.min, ends.max, unit=WIDEST
                )
            return lambda team, scratch, src, dst: run(team, src, dst)

        reads, result = (["src"], "dst") if self.is_forward else ([kept, "diff_dst"], "diff_src")
        pairs = [(name, result) for name in reads]
        return implementation(
            "flat", dict.fromkeys(reads, data), {result: data}, prepare, flops=data.size, in_place=pairs
        )


@inlined
def _forward(src: Array, dst: Array, function: int, alpha: float, beta: float, _: int, span: Span) -> None:
    row = lanes.registers(src, 1, 4)
    for at in range(span[0], span[1], lanes.count(row)):
        x = tile.load_part(row, src, at, 0, 1, min(span[1] - at, WIDEST))
        tile.store_part(apply(function, x, alpha, beta), dst, at, 0, 1, min(span[1] - at, WIDEST))


@inlined
def _backward(
    kept: Array,
    diff_dst: Array,
    diff_src: Array,
    function: int,
    alpha: float,
    is_dst: bool,
    _: int,
    span: Span,
) -> None:
    row = lanes.registers(kept, 1, 4)
    for at in range(span[0], span[1], lanes.count(row)):
        cols = min(span[1] - at, WIDEST)
        x, dy = tile.load_part(row, kept, at, 0, 1, cols), tile.load_part(row, diff_dst, at, 0, 1, cols)
        dx = dy * slope_at_result(function, x) if is_dst else gradient(function, x, dy, alpha)
        tile.store_part(dx, diff_src, at, 0, 1, cols)


@inlined
def _integer_relu(src: Array, dst: Array, alpha: float, least: int, most: int, _: int, span: Span) -> None:
    """αx is cut toward zero, and saturates."""
    row, x, y = lanes.registers(src, 1, 2), pointer(src), pointer(dst)
    whole = span[1] - (span[1] - span[0]) % lanes.count(row) if alpha == 0 else span[0]
    for at in range(span[0], whole, lanes.count(row)):
        tile.store(lanes.maximum(tile.load(row, x, at, 0), 0), y, at, 0)
    for at in range(whole, span[1]):
        y[at] = x[at] if x[at] > 0 else np.int32(min(max(alpha * x[at], least), most))
