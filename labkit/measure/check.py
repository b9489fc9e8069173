"""Is a result right? Nothing is timed until it is."""

from typing import Any

import numpy as np


class WrongResult(ValueError):
    """A candidate gave a result other than the one expected."""


def check(name: str, got: Any, expect: Any, rtol: float | None = None) -> None:
    """Raise WrongResult, naming the first differing element, unless `got` matches `expect`.

    Integers must be equal. A float may be off by `rtol` times its own size or that of a typical large element,
    since an element that is small by cancellation carries the rounding of its large terms.
    `expect` may instead be a function that says whether a result is acceptable.
    """
    if callable(expect):
        if not expect(got):
            raise WrongResult(f"{name!r} is wrong: `expect` refused its result")
        return
    if isinstance(expect, tuple) and isinstance(got, tuple) and len(got) == len(expect):
        for got_part, expect_part in zip(got, expect, strict=True):
            check(name, got_part, expect_part, rtol)
        return
    if got is None and expect is not None:
        raise WrongResult(f"{name!r} is wrong: it returned nothing")
    got, expect = _as_array(got), _as_array(expect)
    if got.shape != expect.shape:
        raise WrongResult(f"{name!r} is wrong: its result has shape {got.shape}, not {expect.shape}")
    wrong = np.asarray(got != expect)
    if wrong.any() and got.dtype.kind in "iufc" and expect.dtype.kind in "iufc":
        wrong &= ~_close(got, expect, _default_rtol(got, expect) if rtol is None else rtol)
    if wrong.any():
        first = tuple(int(i) for i in np.unravel_index(wrong.argmax(), wrong.shape))
        raise WrongResult(
            f"{name!r} is wrong in {wrong.sum()} of {wrong.size} elements: "
            f"the first, at {list(first)}, is {got[first]} and should be {expect[first]}"
        )


def _as_array(value: Any) -> np.ndarray:
    return np.asarray(value.toarray() if hasattr(value, "toarray") else value)


def _default_rtol(got: np.ndarray, expect: np.ndarray) -> float:
    """Room for a long sum's rounding in the coarser of the two types."""
    if expect.dtype.kind in "iu":
        return 0
    if expect.dtype == np.float16:
        return 1e-2
    return (
        1e-4 if any(x.dtype.kind in "fc" and np.finfo(x.dtype).bits <= 32 for x in (got, expect)) else 1e-10
    )


def _close(got: np.ndarray, expect: np.ndarray, rtol: float) -> np.ndarray:
    if not rtol and expect.dtype.kind in "iu":
        return np.zeros(expect.shape, bool)  # as floats, distinct 64-bit integers could look equal
    sizes = np.atleast_1d(np.where(np.isfinite(expect), np.abs(expect), 0)).astype(float)
    in_row = np.quantile(sizes, 0.9, axis=-1, keepdims=True, method="lower")  # rows may differ in scale
    allowed = rtol * np.maximum(sizes, np.maximum(in_row, np.quantile(in_row, 0.9)))
    with np.errstate(invalid="ignore", over="ignore"):
        error = np.abs(np.subtract(got, expect, dtype=np.result_type(got, expect, 1.0)))
    return (error <= allowed.reshape(expect.shape)) | np.isnan(got) & np.isnan(expect)
