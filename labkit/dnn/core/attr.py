"""Attributes: what a primitive does to its result before storing it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from labkit.dnn.core.checks import one_of, real
from labkit.tuned.arguments import numbers

FUNCTIONS = "relu", "tanh", "elu", "square", "sqrt", "abs", "linear", "bounded_relu", "soft_relu", "logistic"
MOST_POST_OPS = 4


@dataclass(frozen=True)
class PostSum:
    """t += scale × what dst held before."""

    scale: float = 1.0

    def __post_init__(self) -> None:
        real(self.scale, "scale")


@dataclass(frozen=True)
class PostEltwise:
    """t = scale × f(t), for one of the functions of `Eltwise`."""

    algorithm: str
    alpha: float = 0.0
    beta: float = 0.0
    scale: float = 1.0

    def __post_init__(self) -> None:
        one_of(self.algorithm, FUNCTIONS, "algorithm")
        for name in "alpha", "beta", "scale":
            real(getattr(self, name), name)


@dataclass(frozen=True)
class Attr:
    """dst = round and saturate(post_ops(scales × result)).

    Bit i of `mask` gives each index along logical axis i a scale of its own. `rounding` is "nearest", with
    ties to even, or "down". An int8 LSTM's data are u8 = data_scale × x + data_shift, and its weights are
    s8 = weights_scales × w, with one scale, or one for each gate and output channel.
    """

    scales: Any = 1.0
    mask: int = 0
    rounding: str = "nearest"
    post_ops: Sequence[PostSum | PostEltwise] = ()
    data_scale: float = 1.0
    data_shift: float = 0.0
    weights_scales: Any = 1.0

    def __post_init__(self) -> None:
        for name in "scales", "weights_scales":
            scales = numbers(getattr(self, name), name).ravel().astype(np.float32)
            if not (scales.size and np.isfinite(scales).all()):
                raise ValueError(f"{name} must be one or more finite numbers")
            object.__setattr__(self, name, tuple(scales.tolist()))
        if not isinstance(self.mask, int | np.integer) or self.mask < 0:
            raise ValueError(f"mask must be a whole number, with a bit for each axis, not {self.mask!r}")
        one_of(self.rounding, ("nearest", "down"), "rounding")
        real(self.data_scale, "data_scale")
        real(self.data_shift, "data_shift")
        chain = tuple(self.post_ops) if isinstance(self.post_ops, Sequence) else (self.post_ops,)
        if not all(isinstance(op, PostSum | PostEltwise) for op in chain):
            raise TypeError(f"post_ops must be PostSum and PostEltwise objects, not {self.post_ops!r}")
        if len(chain) > MOST_POST_OPS:
            raise ValueError(f"there may be at most {MOST_POST_OPS} post-ops, not {len(chain)}")
        object.__setattr__(self, "post_ops", chain)

    @property
    def used(self) -> set[str]:
        """The names of the fields that are not at their defaults."""
        return {f.name for f in fields(self) if getattr(self, f.name) != getattr(DEFAULT, f.name)}

    @property
    def sums(self) -> bool:
        """Whether the post-ops read dst."""
        return any(isinstance(op, PostSum) for op in self.post_ops)

    def scales_for(self, shape: Sequence[int]) -> Any:
        """The scales, as an array that broadcasts to a tensor of this shape."""
        if self.mask >> len(shape):
            raise ValueError(f"mask {self.mask} names an axis that shape {tuple(shape)} does not have")
        sizes = [size if self.mask >> axis & 1 else 1 for axis, size in enumerate(shape)]
        if len(self.scales) != np.prod(sizes):
            raise ValueError(
                f"mask {self.mask} on shape {tuple(shape)} takes {np.prod(sizes)} scales, not {len(self.scales)}"
            )
        return np.array(self.scales, np.float32).reshape(sizes)


DEFAULT = Attr()
