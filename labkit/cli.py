"""The `labkit` command. Each subcommand imports what it needs only when it runs, so that all start quickly."""

import argparse
import signal
import sys
from collections.abc import Sequence

from labkit.commands import lab


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command. Whatever a user can get wrong ends in one line and a non-zero status."""
    parser = argparse.ArgumentParser(prog="labkit", description="Experiments on locality, and their report.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    lab.add_commands(commands)
    options = parser.parse_args(arguments)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    try:
        return options.command(options) or 0
    except KeyboardInterrupt:
        print("labkit: interrupted", file=sys.stderr)
        return 130
    except (ValueError, TypeError, OverflowError, MemoryError, OSError) as error:
        named = isinstance(error, OSError) and error.filename
        print(f"labkit: {f'{error.filename}: {error.strerror}' if named else error}", file=sys.stderr)  # type: ignore[union-attr]
        return 1
