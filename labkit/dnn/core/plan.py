"""Primitive descriptors: an operation on an engine, with its implementation and formats chosen."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from labkit.dnn.core.attr import DEFAULT, Attr
from labkit.dnn.core.checks import checked
from labkit.dnn.core.desc import MemoryDesc
from labkit.dnn.core.engine import Engine
from labkit.dnn.core.operation import Implementation, Operation, Run, Unsupported
from labkit.dnn.data.copying import copier
from labkit.runtime.jit import Array
from labkit.runtime.memory import LINE
from labkit.runtime.team import Team


class PrimitiveDesc:
    """The plan for `op`. Each argument's descriptor is an attribute: `plan.src`, `plan.diff_weights`, ...

    A backward plan takes the forward one as its `hint`. An argument in a format that the kernels do not take
    is *staged*: reordered through scratch memory on every run, as `implementation` then says.
    """

    def __init__(
        self, op: Operation, engine: Engine, attr: Attr | None = None, hint: "PrimitiveDesc | None" = None
    ) -> None:
        self.op: Operation = checked(op, Operation, "op")
        self.engine: Engine = checked(engine, Engine, "engine")
        self.attr: Attr = DEFAULT if attr is None else checked(attr, Attr, "attr")
        if unheeded := attr and attr.used - (op.attributes if op.is_forward else set()):
            raise Unsupported(f"{op.kind} ({op.prop}) takes no {' or '.join(sorted(unheeded))}")
        self.hint = hint
        self.chosen: Implementation = op.implement(engine.seats, self.attr, _forward(op, hint))
        self.inputs, self.outputs = self._as_given(self.chosen.inputs), self._as_given(self.chosen.outputs)
        self.arguments = self.inputs | self.outputs
        self.flops = self.chosen.flops
        self.traffic = sum(desc.size * desc.numpy_dtype.itemsize for desc in self.arguments.values())

        self.scratch_bytes = _in_lines(self.chosen.scratch_bytes)
        self.staged: dict[str, tuple[int, MemoryDesc]] = {}  # its place in scratch, and its format there
        for name, native in {**self.chosen.inputs, **self.chosen.outputs}.items():
            if native != self.arguments[name]:
                self.staged[name] = self.scratch_bytes, native
                self.scratch_bytes += _in_lines(native.nbytes)

    @property
    def implementation(self) -> str:
        return self.chosen.name + (f"+reorder({' '.join(self.staged)})" if self.staged else "")

    @property
    def workspace(self) -> MemoryDesc | None:
        """What a training pass leaves for the backward one, if anything."""
        return self.arguments.get("workspace")

    @cached_property
    def run(self) -> Run:
        """The compiled implementation, between the reorders of its staged arguments."""
        if self.op.is_empty:
            return self._clear
        run, updates = self.chosen.prepare(), self.chosen.updates
        if not self.staged:
            return run
        staged = [(name, self.arguments[name], native) for name, (_, native) in self.staged.items()]
        before = {n: copier(given, native) for n, given, native in staged if n in self.inputs or n in updates}
        after = {n: copier(native, given) for n, given, native in staged if n in self.outputs}

        def run_staged(team: Team, scratch: Array, **buffers: Array) -> None:
            stages = {
                name: scratch[at // 8 : (at + _in_lines(native.nbytes)) // 8].view(native.numpy_dtype)
                for name, (at, native) in self.staged.items()
                if name in buffers
            }
            for name in before.keys() & stages:
                before[name](team, buffers[name], stages[name])
            run(team, scratch, **buffers | stages)
            for name in after.keys() & stages:
                after[name](team, stages[name], buffers[name])

        return run_staged

    def _clear(self, team: Team, scratch: Array, **buffers: Array) -> None:
        for name in self.outputs.keys() & buffers.keys() - set(self.chosen.updates):
            desc = self.outputs[name]
            desc.array(buffers[name])[...] = 0
            if desc.derived:
                desc.derived.derive(team, desc, buffers[name])

    def _as_given(self, natives: Mapping[str, MemoryDesc]) -> dict[str, MemoryDesc]:
        wanted = {name: self.op.wanted(name) for name in natives}
        return {name: desc if desc and not desc.is_any else natives[name] for name, desc in wanted.items()}

    def __getattr__(self, name: str) -> Any:
        arguments = self.__dict__.get("arguments", {})
        if name not in arguments:
            raise AttributeError(f"this plan has no {name}; its arguments are {', '.join(arguments)}")
        return arguments[name]

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is planned anew, since compiled code cannot be pickled."""
        return PrimitiveDesc, (self.op, self.engine, self.attr, self.hint)

    def __repr__(self) -> str:
        formats = ", ".join(f"{name}={desc.label}" for name, desc in self.arguments.items())
        return f"PrimitiveDesc({self.op.kind}, {self.op.prop}, {self.implementation}, {formats})"


def _forward(op: Operation, hint: PrimitiveDesc | None) -> Implementation | None:
    if op.is_forward:
        if hint is not None:
            raise ValueError("only a backward pass takes a hint")
        return None
    if hint is None:
        raise ValueError(f"a {op.prop} pass needs the PrimitiveDesc of its forward pass as its hint")
    forward = checked(hint, PrimitiveDesc, "hint").op
    if forward.prop != "training":
        raise ValueError(f"the hint must be made with prop='training', not {forward.prop!r}")
    ours, theirs = (f"{o.kind} {o.problem} {o.auxiliary}".strip() for o in (op, forward))
    if ours != theirs:
        raise ValueError(f"the hint is for {theirs}, but this is {ours}")
    return hint.chosen


def _in_lines(nbytes: int) -> int:
    return nbytes + -nbytes % LINE
