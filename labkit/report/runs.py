"""A notebook's finished run as it is stored in data/results/, and whether it still describes the lab."""

import json
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from labkit.inputs.files import atomic_write, blaming
from labkit.measure import machine
from labkit.report import supply
from labkit.report.lab import Notebook, conformed, digest

FORMAT = 1
BUSY = 0.15  # the share of the processor's time, taken by other programs, that spoils a run
CHANGES = {
    "package": "the package's code has changed",
    "machine": "it was measured on another machine, installation or copy of the lab",
    "inputs": "its input files have changed",
}


@dataclass(frozen=True)
class Run:
    """Everything that the report needs from one notebook. docs/results.md describes each field."""

    finished: str
    parameters: dict[str, Any]
    defaults: dict[str, Any]
    overrides: dict[str, Any]
    machine: dict[str, Any]
    load: float
    digests: dict[str, str]
    cells: dict[str, str]
    modules: dict[str, str]
    files: dict[str, dict[str, str]]
    answer: str
    outputs: dict[str, list[dict[str, str]]]
    format: int = FORMAT

    @property
    def quick(self) -> bool:
        return bool(self.parameters.get("quick"))

    @property
    def busy(self) -> bool:
        return self.load > BUSY

    def save(self, notebook: Notebook, tables: Mapping[str, Any]) -> Path:
        """Write each DataFrame as CSV, then the run. All are whole on disk before any replaces an old file."""
        path = _path(notebook)
        path.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as files:
            record = files.enter_context(atomic_write(path))
            record.write_text(json.dumps(asdict(self), indent=1, ensure_ascii=False) + "\n", "utf-8")
            for name, table in tables.items():
                suffix = ".csv" if name == "samples" else f".{name}.csv"
                table.to_csv(files.enter_context(atomic_write(path.with_suffix(suffix))), index=False)
        return path

    @classmethod
    def read(cls, notebook: Notebook) -> "Run | None":
        path = _path(notebook)
        if not path.exists():
            return None
        with blaming(path):
            fields = json.loads(path.read_bytes())
            if fields["format"] > FORMAT:
                raise ValueError("it was written by a later version of labkit")
            return cls(**fields)

    def staleness(self, notebook: Notebook) -> list[str]:
        """The reasons why running `notebook` again, with the same parameters, would be another experiment."""
        now = digests(notebook, self.parameters)
        reasons = [reason for name, reason in CHANGES.items() if self.digests[name] != now[name]]
        root = notebook.lab.root
        reasons += [
            f"{name} has changed" for name, was in self.modules.items() if supply.hashed(root / name) != was
        ]
        aside = {cell.id for cell in notebook.cells} - notebook.experiment.keys()
        ran = [code for cell, code in self.cells.items() if cell not in aside]
        if ran != [digest(code) for code in notebook.experiment.values()]:
            reasons.insert(0, "the notebook's code cells are not those that ran, in that order")
        return reasons

    def is_current(self, notebook: Notebook, overrides: Mapping[str, Any]) -> bool:
        """Whether this is the run that `notebook` would make with these parameters."""
        same = self.defaults | self.overrides == self.defaults | dict(overrides)
        return same and not self.staleness(notebook)


def digests(notebook: Notebook, parameters: Mapping[str, Any]) -> dict[str, str]:
    """Fingerprints of what a result depends on, besides its notebook's code."""
    inputs = conformed(parameters.get("inputs", []), [])
    return {
        "package": package_digest(),
        "machine": digest([machine.describe(), notebook.lab.identity]),
        "parameters": digest(parameters),
        "inputs": digest(supply.fingerprints(notebook.lab.root, inputs)),
    }


def own_modules(root: Path) -> dict[str, str]:
    """A hash of each module that has been imported from the lab folder itself."""
    paths = {
        Path(str(getattr(module, "__dict__", {}).get("__file__"))) for module in list(sys.modules.values())
    }
    elsewhere = Path(sys.prefix), Path(__file__).parents[1]
    own = [p for p in paths if p.is_relative_to(root) and not any(map(p.is_relative_to, elsewhere))]
    return {path.relative_to(root).as_posix(): supply.hashed(path) for path in sorted(own)}


@cache
def package_digest() -> str:
    """Of the code as it was when first asked for: a running kernel does not see later edits."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest([source.read_text("utf-8") for source in sources])


def _path(notebook: Notebook) -> Path:
    return notebook.lab.data / "results" / f"{notebook.name}.json"
