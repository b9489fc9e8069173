"""A lab folder and its notebooks."""

import ast
import hashlib
import json
import secrets
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from labkit.inputs.files import blaming

QUESTIONS = "q[0-9]*.ipynb"
PARAMETERS, EXPLORE, NOTEBOOK_ONLY = "parameters", "explore", "notebook-only"  # cell tags


def digest(value: Any) -> str:
    """A short fingerprint of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def assigned_names(code: str) -> list[str]:
    nodes = [node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Assign | ast.AnnAssign)]
    targets = [node.targets[0] if isinstance(node, ast.Assign) else node.target for node in nodes]
    return [target.id for target in targets if isinstance(target, ast.Name)]


def conformed(value: Any, default: Any) -> Any:
    """A parameter's value, as a list if its default is one: a command line gives "[300, 600]", or 300."""
    if not isinstance(default, list) or isinstance(value, list):
        return value
    return yaml.safe_load(value) if str(value).startswith("[") else [value]


class Cell(NamedTuple):
    id: str
    kind: str  # "code", "markdown" or "raw"
    source: str
    tags: list[str]
    attachments: dict[str, dict[str, str]]  # pasted pictures, by name and MIME type, in base 64


@dataclass(frozen=True)
class Lab:
    """The folder that holds notebooks/, data/, plots/ and the report."""

    root: Path

    @classmethod
    def here(cls) -> "Lab":
        """The lab around the current directory, which in JupyterLab is a notebook's own."""
        for folder in (Path.cwd(), *Path.cwd().parents):
            if any((folder / "notebooks").glob(QUESTIONS)):
                return cls(folder)
        raise ValueError("this is not a lab folder: it has no notebooks/. Make one with `labkit init DIR`")

    @property
    def data(self) -> Path:
        return self.root / "data"

    @cached_property
    def identity(self) -> str:
        """A random name for this copy of the lab, kept out of git: results that came with a clone lack it."""
        path = self.data / ".identity"
        if not path.exists():
            self.data.mkdir(exist_ok=True)
            path.write_text(secrets.token_hex(8))
        return path.read_text()

    def questions(self) -> list["Notebook"]:
        return [Notebook(self, path) for path in sorted((self.root / "notebooks").glob(QUESTIONS))]

    def appendices(self) -> list["Notebook"]:
        return [Notebook(self, path) for path in sorted((self.root / "notebooks/beyond").glob("*.ipynb"))]

    def notebook(self, name: str) -> "Notebook":
        """A notebook by its name ("q03_large_gemm", "beyond/gemm_ladder"), number ("q03", "q3") or path."""
        wanted = Path(name).as_posix().removesuffix(".ipynb").rpartition("notebooks/")[2]
        notebooks = self.questions() + self.appendices()
        found = [nb for nb in notebooks if nb.name == wanted]
        found = found or [nb for nb in notebooks if wanted.lower() in (nb.short_name, nb.label.lower())]
        if len(found) != 1:
            names = ", ".join(nb.name for nb in found) or ", ".join(nb.short_name for nb in notebooks)
            raise ValueError(
                f"{'several notebooks are' if found else 'no notebook is'} called {name!r}: {names}"
            )
        return found[0]


@dataclass(frozen=True)
class Notebook:
    """A source notebook, as it was on disk when first looked at."""

    lab: Lab
    path: Path

    @property
    def name(self) -> str:
        return self.path.relative_to(self.lab.root / "notebooks").with_suffix("").as_posix()

    @property
    def is_appendix(self) -> bool:
        return "/" in self.name

    @property
    def short_name(self) -> str:
        return self.name if self.is_appendix else self.name.partition("_")[0]

    @property
    def label(self) -> str:
        """What the report calls it: "Q3"."""
        return self.name if self.is_appendix else "Q" + self.short_name[1:].lstrip("0")

    @cached_property
    def cells(self) -> list[Cell]:
        """Read as plain JSON: importing nbformat would add a second to every notebook's start."""
        with blaming(self.path):
            return [
                Cell(
                    cell.get("id", f"cell-{position}"),
                    cell["cell_type"],
                    "".join(cell["source"]),
                    cell["metadata"].get("tags", []),
                    cell.get("attachments", {}),
                )
                for position, cell in enumerate(json.loads(self.path.read_bytes())["cells"])
            ]

    @cached_property
    def experiment(self) -> dict[str, str]:
        """The code that makes the result, by cell id: the cells up to `q.save(...)`, sliders aside."""
        code = {}
        for cell in self.cells:
            if cell.kind == "code" and cell.source.strip() and EXPLORE not in cell.tags:
                code[cell.id] = cell.source.strip()
                if "q.save(" in cell.source:
                    break
        return code

    @cached_property
    def parameters_cell(self) -> Cell | None:
        return next((cell for cell in self.cells if PARAMETERS in cell.tags), None)

    @cached_property
    def parameters(self) -> list[str]:
        """The names that the parameters cell assigns."""
        with blaming(f"the parameters cell of {self.path.name}"):
            return assigned_names(self.parameters_cell.source) if self.parameters_cell else []
