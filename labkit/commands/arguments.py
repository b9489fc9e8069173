"""The arguments that the test bench's commands share."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path


def whole(least: int, most: int) -> Callable[[str], int]:
    """The argparse type of a whole number in a range."""

    def number(typed: str) -> int:
        if not (typed.isdecimal() and least <= int(typed) <= most):
            raise argparse.ArgumentTypeError(
                f"must be a whole number from {least} to {most:,}, not {typed!r}"
            )
        return int(typed)

    return number


def add_input(parser: argparse.ArgumentParser, name: str, meaning: str, *spellings: str) -> None:
    """A file that is given by its position or, as in the course, after an option."""
    parser.add_argument("files", action="append", metavar=name, help=meaning).required = False
    parser.add_argument(*spellings, dest=name, help=f"{name}, as an option")


def inputs(options: argparse.Namespace, *names: str) -> list[str]:
    """The files called `names`. Those given by position fill the places that options left."""
    loose = iter(options.files or ())
    paths = [vars(options)[name] or next(loose, "") for name in names]
    if not all(paths):
        raise ValueError(f"the file {names[paths.index('')]} is required")
    if extra := next(loose, ""):
        raise ValueError(f"{extra}: one file too many, after {' and '.join(paths)}")
    return paths


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", "-output", required=True, metavar="FILE", help="its extension names the format"
    )


def check_output(path: str, suffixes: Sequence[str]) -> None:
    """Refuse a hopeless output before the work rather than after it."""
    if not path.lower().endswith(tuple(suffixes)):
        raise ValueError(f"{path}: the output's name must end in one of {', '.join(suffixes)}")
    if not Path(path).parent.is_dir():
        raise ValueError(f"{path}: there is no folder {Path(path).parent}")
