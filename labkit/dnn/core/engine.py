"""The device that primitives run on."""

from dataclasses import dataclass

from labkit.runtime import cpu
from labkit.runtime.team import Team, checked_threads
from labkit.tuned.arguments import team_for


@dataclass(frozen=True)
class Engine:
    """The processor, with a count of `threads`. None is as many of its cores as each primitive pays for."""

    kind: str = "cpu"
    threads: int | None = None

    def __post_init__(self) -> None:
        if self.kind != "cpu":
            raise ValueError(f"the only kind of engine is 'cpu', not {self.kind!r}")
        if self.threads is not None:
            object.__setattr__(self, "threads", checked_threads(self.threads))

    @property
    def seats(self) -> int:
        """The most threads that a primitive may be given."""
        return self.threads or cpu.cores()

    def team(self, flops: float, nbytes: float) -> Team:
        """The team for so much arithmetic and traffic."""
        return team_for(self.threads, flops / 100 + nbytes / 40)
