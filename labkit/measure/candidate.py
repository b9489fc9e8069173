"""What competes in a comparison: a function, a kernel, or several kernels in named phases."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numba.extending import is_jitted

from labkit.inputs.checks import positive
from labkit.runtime.jit import Array, Kernel
from labkit.runtime.job import SCHEDULES, Job, Phases
from labkit.runtime.memory import aligned_copy
from labkit.runtime.team import checked_threads
from labkit.runtime.twin import scalar

RUNNING = ("threads", "schedule", "simd")  # the settings that are not the kernel's own options


class Candidate:
    """Something to time, and how to run it. It takes one of three forms:

    - A *kernel*, a Numba function whose last parameter is `rows`: `kernel(*args, out, *options, rows)`.
      A team of `threads` shares out the rows of `out`, in whole tiles if there is an option `tile`.
    - `phases(*args, out, **options)`, which prepares, untimed, a dict of named jobs that are timed apart.
    - Any other *function*: `function(*args, **options)` returns its result, or takes one more argument, `out`,
      and fills that. BLAS and OpenMP are held to `threads`, which is passed on if it has such a parameter.

    `setup(*args)` returns the arguments to use in their place, once, and is not timed. `out` starts as zeros.
    `simd=False` compiles Numba code with vectorisation off.
    """

    def __init__(
        self,
        kernel: Callable[..., Any] | None = None,
        *,
        phases: Callable[..., Phases] | None = None,
        setup: Callable[..., tuple[Any, ...]] | None = None,
        threads: int | None = None,
        schedule: str | None = None,
        simd: bool | None = None,
        **options: Any,
    ) -> None:
        target = phases if kernel is None else kernel
        if not callable(target) or not (kernel is None or phases is None):
            raise TypeError(f"a candidate is one function, kernel or `phases`, not {kernel!r}")
        self.target, self.setup = target, setup
        self.parameters = _parameters(target)
        self.has_phases = phases is not None
        self.on_team = self.has_phases or (is_jitted(target) and list(self.parameters)[-1:] == ["rows"])
        self.settings: dict[str, Any] = {}
        chosen = {"schedule": schedule, "threads": threads, "simd": simd}
        self._set(options | {name: value for name, value in chosen.items() if value is not None})

    @property
    def threads(self) -> int | None:
        """None for a function that is left to choose."""
        return self.settings.get("threads", 1 if self.on_team else None)

    @property
    def schedule(self) -> str:
        return self.settings.get("schedule", "static")

    def is_open_to(self, name: str) -> bool:
        """Whether a sweep can vary the setting `name`: the candidate has it, and has not fixed it."""
        serial = is_jitted(self.target) and not getattr(self.target, "targetoptions", {}).get("parallel")
        running = {"threads": True, "schedule": self.on_team, "simd": self.has_phases or serial}
        return (running.get(name) or name in self.parameters) and name not in self.settings

    def varied(self, **settings: Any) -> "Candidate":
        """A copy with more settings."""
        variant = copy.copy(self)
        variant._set(settings)
        return variant

    def function(
        self, args: tuple[Any, ...], output: Callable[[], Array]
    ) -> tuple[partial[Any], Array | None]:
        """A function candidate, set up and ready to call; and its `out`, from `output()`, if it has one."""
        settings = {k: v for k, v in self.settings.items() if k not in RUNNING or k in self.parameters}
        ready = partial(self._as_set(self.target), *self._arguments(args), **settings)
        wanted = [
            p for p in _parameters(ready).values() if p.default is p.empty and p.kind < p.VAR_POSITIONAL
        ]
        if len(wanted) != 1:
            return ready, None
        out = output()
        return partial(ready, out), out

    def jobs(self, args: tuple[Any, ...], out: Array) -> Phases:
        """A kernel or phases candidate, set up to write into `out`."""
        given = (*self._arguments(args), out)
        options = {k: v for k, v in self.settings.items() if k not in RUNNING}
        if self.has_phases:
            jobs = self.target(*given, **options)
            return {name: replace(job, kernel=self._as_set(job.kernel)) for name, job in jobs.items()}
        bound = inspect.signature(self.target).bind(*given, **options, rows=None)
        bound.apply_defaults()
        chunk = bound.arguments.get("tile", 1)
        return {"kernel": Job(self._as_set(self.target), bound.args[:-1], len(out), chunk)}

    def _as_set(self, kernel: Kernel) -> Kernel:
        return kernel if self.settings.get("simd", True) else scalar(kernel)

    def _arguments(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        prepared = self.setup(*args) if self.setup else args
        return tuple(prepared) if isinstance(prepared, tuple | list) else (prepared,)

    def _set(self, settings: dict[str, Any]) -> None:
        self.settings = self.settings | settings
        if "threads" in settings:
            self.settings["threads"] = checked_threads(settings["threads"])
        if "tile" in settings and self.on_team:
            positive(settings["tile"], "tile")
        if self.on_team and self.schedule not in SCHEDULES:
            raise ValueError(f"schedule must be {' or '.join(SCHEDULES)}, not {self.schedule!r}")


def output_for(args: tuple[Any, ...], expect: Any) -> Array:
    """Zeros like `expect`; but a float64 reference does not make a float32 problem's output wider."""
    if not isinstance(expect, np.ndarray):
        raise TypeError("a candidate fills an array `out`, so `expect` must be an array that gives its shape")
    given = np.result_type(
        bool, *(arg.dtype for arg in args if isinstance(getattr(arg, "dtype", 0), np.dtype))
    )
    return aligned_copy(
        np.zeros(expect.shape, given if given.kind == expect.dtype.kind == "f" else expect.dtype)
    )


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # functions written in C may not tell
        return {}
