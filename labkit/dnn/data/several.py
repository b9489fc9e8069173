"""Handing any number of buffers to a kernel that is compiled once, as a table of their addresses."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numba import literal_unroll, typeof, types

from labkit.runtime import native
from labkit.runtime.jit import Array, Kernel, kernel
from labkit.runtime.memory import TEAM, any_array
from labkit.runtime.team import Team

FEW = 8  # buffers: up to so many, a small entry point for each count is worth the microsecond that it saves
ADDRESSES = types.intp[::1]


def launcher(launch: Kernel, itemsizes: Sequence[int], *settings: Any) -> Callable[[Team, Any], None]:
    """`run(team, buffers)`, which is `launch(team, addresses, *settings)` for a tuple of flat buffers."""
    kinds, arrays = tuple(map(typeof, settings)), [any_array(f"u{size}", 1) for size in itemsizes]
    if len(arrays) > FEW:
        run = launch.compile((TEAM, ADDRESSES, *kinds))
        return lambda team, buffers: run(team, np.array([x.ctypes.data for x in buffers]), *settings)
    enter = _entry(launch, kinds).compile((TEAM, types.Tuple(arrays), types.Tuple(kinds)))
    return lambda team, buffers: enter(team, buffers, settings)


@cache
def _entry(launch: Kernel, kinds: tuple[Any, ...]) -> Kernel:
    linked = native.linked(TEAM, ADDRESSES, *kinds)(launch)

    @kernel
    def enter(team: Team, buffers: tuple[Array, ...], settings: tuple[Any, ...]) -> None:
        addresses, i = np.empty(len(buffers), np.intp), 0
        for buffer in literal_unroll(buffers):
            addresses[i] = buffer.ctypes.data
            i += 1  # noqa: SIM113
        linked(team, addresses, *settings)

    return enter
