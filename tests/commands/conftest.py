import signal
from pathlib import Path

import pytest

from labkit.cli import main


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Run a command line in an empty folder; give its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more):
        try:
            status = main([*line.split(), *more])
        except SystemExit as stop:
            status = stop.code
        return status, *capfd.readouterr()

    handler = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def labkit(command):
    """Run a command line that must succeed; give its output."""

    def run(line, *more):
        status, output, errors = command(line, *more)
        assert (status, errors) == (0, "")
        return output

    return run


@pytest.fixture
def refused(command):
    """Run a command line that must fail in one line and change no file; give that line."""

    def run(line):
        before = contents()
        status, output, errors = command(line)
        assert status != 0
        assert (output, errors.count("\n")) == ("", 1)
        assert contents() == before
        return errors

    return run
