"""Choosing a kernel by name, and running a textbook one, for `multiply` and `canny`."""

import argparse
import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from labkit.commands.arguments import whole

if TYPE_CHECKING:
    from labkit.runtime.job import Phases

TILE = 16
HOUR = 3600e9  # nanoseconds


def add_options(parser: argparse.ArgumentParser, textbook: Iterable[str]) -> None:
    names = ["tuned", *textbook]
    parser.add_argument("--kernel", choices=names, default="tuned", metavar="NAME", help=", ".join(names))
    parser.add_argument(
        "--threads", type=whole(1, 256), metavar="N", help="default: 1; for tuned, all that pay"
    )
    parser.add_argument("--tile", type=whole(1, 1 << 24), metavar="N", help=f"a tile's side; default: {TILE}")
    parser.add_argument("--schedule", choices=["static", "dynamic"], help="how textbook threads share rows")


def check_options(options: argparse.Namespace) -> None:
    """Refuse an option that the kernel would ignore."""
    if options.tile and not options.kernel.startswith("tiled"):
        raise ValueError(f"--tile is for tiled kernels, not for --kernel {options.kernel}")
    if options.schedule and options.kernel == "tuned":
        raise ValueError("--schedule is for textbook kernels: name one with --kernel")


def check_time(options: argparse.Namespace, nanoseconds: float) -> None:
    """Refuse a textbook run that one core would finish in `nanoseconds`, if it would take over an hour."""
    from labkit.runtime import cpu

    hours = nanoseconds / min(options.threads or 1, cpu.cores()) / HOUR
    if hours > 1:
        raise ValueError(
            f"skipped: --kernel {options.kernel} would take about {hours:,.1f} hours; use the tuned kernel"
        )


def run(phases: "Phases", options: argparse.Namespace) -> None:
    for job in phases.values():
        job.run(options.threads or 1, options.schedule or "static")


@contextmanager
def interruptible() -> Iterator[None]:
    """Let Ctrl-C or a kill end the process at once: Python's handlers would wait for the kernel to return."""
    handlers = {number: signal.signal(number, signal.SIG_DFL) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
