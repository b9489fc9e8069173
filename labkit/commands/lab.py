"""`labkit all`, `run`, `report` and `pdf`, which act on the lab folder."""

import argparse
import ast
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from labkit.report.lab import Lab, Notebook


def add_commands(commands: Any) -> None:
    running, writing = argparse.ArgumentParser(add_help=False), argparse.ArgumentParser(add_help=False)
    running.add_argument("--quick", action="store_true", help="small sizes and three samples, to rehearse")
    running.add_argument(
        "--inputs", action="append", default=[], metavar="PATH", help="a matrix, an image or a folder of them"
    )
    running.add_argument(
        "-p",
        dest="settings",
        action="append",
        default=[],
        nargs=2,
        metavar=("NAME", "VALUE"),
        help="a parameter",
    )
    running.add_argument("--timeout", type=int, metavar="SECONDS", help="fail a cell that takes longer")
    writing.add_argument("--author", metavar="TEXT", help="the report's author; remembered")
    writing.add_argument("--title", metavar="TEXT", help="the report's title; remembered")

    every = commands.add_parser("all", parents=[running, writing], help="run what has changed, then report")
    every.add_argument("--force", action="store_true", help="run every question, changed or not")
    every.set_defaults(command=_all)
    run = commands.add_parser("run", parents=[running, writing], help="run some notebooks, or every question")
    run.add_argument("names", nargs="*", metavar="NOTEBOOK", help="such as q03 or beyond/gemm_ladder")
    run.set_defaults(command=_run)
    report = commands.add_parser("report", parents=[writing], help="write REPORT.md, REPORT.pdf and plots/")
    report.set_defaults(command=_report)
    commands.add_parser("pdf", help="convert REPORT.md, as it stands, to REPORT.pdf").set_defaults(
        command=_pdf
    )


def _all(options: argparse.Namespace) -> int:
    with _claimed_lab() as lab:
        failed = _run_notebooks(lab, lab.questions(), options, options.force)
        _publish(lab, options, failed)
    return int(bool(failed))


def _run(options: argparse.Namespace) -> int:
    with _claimed_lab() as lab:
        notebooks = list(dict.fromkeys(map(lab.notebook, options.names))) or lab.questions()
        return int(bool(_run_notebooks(lab, notebooks, options, force=True)))


def _report(options: argparse.Namespace) -> None:
    with _claimed_lab() as lab:
        _publish(lab, options)


def _pdf(options: argparse.Namespace) -> None:
    from labkit.report import publish

    publish.pdf_of_report(Path())


@contextmanager
def _claimed_lab() -> Iterator["Lab"]:
    """The lab, locked: two runs at once would spoil each other's timings and files."""
    from filelock import FileLock, Timeout

    from labkit.report.lab import Lab

    lab = Lab.here()
    try:
        with FileLock(lab.data / ".lock", blocking=False):
            yield lab
    except Timeout:
        raise ValueError("another labkit is at work in this folder; wait for it to finish") from None


def _run_notebooks(
    lab: "Lab", notebooks: list["Notebook"], options: argparse.Namespace, force: bool
) -> list["Notebook"]:
    """Return those that failed."""
    from labkit.report import batch, supply

    settings = {name: _value(value) for name, value in options.settings}
    for name in settings:
        known = dict.fromkeys(known for notebook in notebooks for known in notebook.parameters)
        if name not in known:
            raise ValueError(f"there is no parameter {name!r}; there are {', '.join(known)}")
    if options.quick:
        settings["quick"] = True
    if options.inputs:
        for name, reason in supply.survey(Path(), options.inputs).items():
            print(f"labkit: leaving out {name}: {reason}", file=sys.stderr)
        at_root = Path.cwd() == lab.root
        settings["inputs"] = [path if at_root else str(Path(path).absolute()) for path in options.inputs]
    _byline(lab, options)
    failed = batch.run_all(notebooks, settings, force, options.timeout)
    if failed:
        print(f"labkit: failed: {', '.join(notebook.name for notebook in failed)}", file=sys.stderr)
    return failed


def _publish(lab: "Lab", options: argparse.Namespace, failed: Sequence["Notebook"] = ()) -> None:
    from labkit.report import publish

    publish.report(lab, failed, **_byline(lab, options))


def _byline(lab: "Lab", options: argparse.Namespace) -> dict[str, str]:
    """The title and author: as given now, or else as given last."""
    from labkit.inputs.files import atomic_write, blaming

    path = lab.data / "byline.json"
    with blaming(path):
        byline = json.loads(path.read_bytes()) if path.exists() else {}
    if given := {key: vars(options)[key] for key in ("author", "title") if vars(options)[key] is not None}:
        with atomic_write(path) as temporary:
            temporary.write_text(json.dumps(byline | given))
    return byline | given


def _value(typed: str) -> Any:
    """A parameter as typed in Python or, with its words unquoted, in YAML: [small, 300]."""
    import yaml

    with suppress(ValueError, SyntaxError):
        return json.loads(json.dumps(ast.literal_eval(typed)))  # tuples become lists
    with suppress(yaml.YAMLError):
        return yaml.safe_load(typed)
    raise ValueError(f"cannot read the value {typed!r}")
