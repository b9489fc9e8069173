"""The `labkit` command. Each subcommand imports what it needs only when it runs, to start quickly."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from labkit.commands import canny, init, lab, matrix, multiply


class _Parser(argparse.ArgumentParser):
    """Complains in one line, without the usage block. The subcommands' parsers are of this class too."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command. Whatever a user can get wrong ends in one line and a non-zero status."""
    parser = _Parser(prog="labkit", description="Experiments on locality, and their report.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in init, lab, matrix, multiply, canny:
        module.add_commands(commands)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name may not fit the console's encoding
    try:
        try:
            options = parser.parse_args(arguments)
            return options.command(options) or 0
        finally:
            _flush()
    except BrokenPipeError:  # the reader has seen enough
        return 141
    except KeyboardInterrupt:
        print("labkit: interrupted", file=sys.stderr)
        return 130
    except (ValueError, TypeError, OverflowError, MemoryError, OSError) as error:
        print("labkit:", *_cause(error).splitlines(), file=sys.stderr)
        return 1


def _flush() -> None:
    """Let standard output fail now, and not once more, at greater length, as Python exits."""
    try:
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise OSError(error.errno, error.strerror, "standard output") from error


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__
