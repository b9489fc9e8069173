"""A notebook's part of the report: its prose as it is now, with the outputs of its last run."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import quote

import nbformat
from nbconvert import MarkdownExporter

from labkit.report import text
from labkit.report.lab import EXPLORE, NOTEBOOK_ONLY, PARAMETERS, Cell, Lab, Notebook
from labkit.report.runs import CHANGES, Run

_FENCE_OR_HEADING = re.compile(r"^(```|~~~).*?^\1|^(#{1,5} )", re.MULTILINE | re.DOTALL)
_LOCAL_IMAGE = re.compile(r"""(!\[[^\]]*\]\(<?|<img [^>]*src=["'])(?![a-z]+:|/)""")


@dataclass
class Section:
    """One notebook's part of the report."""

    notebook: Notebook
    number: str  # what its figures are numbered by: "3" for a question, or a letter for an appendix
    run: Run | None
    failed: bool = False  # a run was tried just now, and did not finish
    plots: dict[str, bytes] = field(default_factory=dict)  # by their names in plots/

    def __post_init__(self) -> None:
        self.stale = self.run.staleness(self.notebook) if self.run else []
        if self.run and self.failed:
            self.stale.insert(0, "a new run has failed, so these are the results of an earlier one")
        self.missing = not self.run and bool(self.notebook.experiment)
        self._numbers = {"Figure": count(1), "Table": count(1)}
        self.markdown = self._export()
        self.title = self.markdown.partition("\n")[0].removeprefix("## ")

    def _export(self) -> str:
        blocks = []
        for cell in self.notebook.cells:
            if NOTEBOOK_ONLY in cell.tags or EXPLORE in cell.tags:
                continue
            if cell.kind == "markdown":
                blocks.append(self._prose(cell))
            elif cell.kind == "code" and self.run:
                blocks += [self._parameters(self.run)] if PARAMETERS in cell.tags else []
                blocks += map(self._output, self.run.outputs.get(cell.id, []))
        cells = [nbformat.v4.new_markdown_cell(block) for block in blocks]
        body, _ = MarkdownExporter().from_notebook_node(nbformat.v4.new_notebook(cells=cells))
        body = (
            body.strip()
            if body.strip().startswith("## ")
            else f"## {text.escape(self.notebook.name)}\n\n{body}"
        )
        heading, _, rest = body.partition("\n")
        return text.joined(heading, self._notice(), rest.strip(), by="\n\n")

    def _prose(self, cell: Cell) -> str:
        """A Markdown cell with its headings one level down, and its pictures where the report finds them."""
        folder = self.notebook.path.parent.relative_to(self.notebook.lab.root).as_posix()
        source = _FENCE_OR_HEADING.sub(lambda found: text.when(found[2], "#") + found[0], cell.source)
        source = _LOCAL_IMAGE.sub(lambda found: f"{found[0]}{folder}/", source)
        for name, formats in cell.attachments.items():
            path = self._plot(Path(name).suffix, base64.b64decode(next(iter(formats.values()))))
            source = source.replace(f"attachment:{name}", path).replace(f"attachment:{quote(name)}", path)
        return source

    def _output(self, output: dict[str, str]) -> str:
        if "markdown" in output:
            return output["markdown"]
        kind = "Figure" if "svg" in output else "Table"
        name = f"{kind} {self.number}.{next(self._numbers[kind])}"
        caption = f"*{name}. {output['caption']}".strip() + "*"
        if kind == "Table":
            return f"{caption}\n\n{output['table']}"
        return f"![{name}]({self._plot('.svg', output['svg'].encode())})\n\n{caption}"

    def _plot(self, suffix: str, contents: bytes) -> str:
        name = f"{self.notebook.name.replace('/', '_')}-{len(self.plots) + 1}{suffix}"
        self.plots[name] = contents
        return f"plots/{quote(name)}"

    def _parameters(self, run: Run) -> str:
        shown = {name: value for name, value in run.parameters.items() if name not in ("inputs", "quick")}
        values = [f"{name} = {_plain(value)}" for name, value in shown.items() if value != ""]
        used = sum("used" in note for note in run.files.values())
        if used:
            values.append(f"and {text.counted(used, 'input file')}")
        return f"**Parameters.** {text.escape('; '.join(values))}. Run on {run.finished[:10]}."

    def _notice(self) -> str:
        again = f"`labkit run {self.notebook.short_name}`"
        if self.missing:
            return f"> **Not run.** There are no results yet: {again} makes them."
        notices = []
        if self.stale:
            notices.append(
                f"> **Stale.** {text.escape(text.sentence(text.listed(self.stale)))} {again} renews it."
            )
        if self.run and self.run.quick:
            notices.append("> **Quick run.** Small sizes and few samples: a rehearsal, not an answer.")
        if self.run and self.run.busy:
            notices.append(
                f"> **Busy machine.** Other programs took {text.percent(self.run.load)} of the processor's "
                "time during this run, which skews timings, and threaded ones most."
            )
        return "\n\n".join(notices)


def sections(lab: Lab, failed: Sequence[Notebook]) -> list[Section]:
    """Every question, and those notebooks of beyond/ that have been run here: not those of a clone's origin."""
    parts = [Section(nb, nb.label.removeprefix("Q"), Run.read(nb), nb in failed) for nb in lab.questions()]
    letters = map(chr, count(ord("A")))
    for notebook in lab.appendices():
        run = Run.read(notebook)
        if run and CHANGES["machine"] in run.staleness(notebook):
            print(
                f"{notebook.name} was measured elsewhere: `labkit run {notebook.name}` adds it to the report."
            )
        elif run:
            parts.append(Section(notebook, next(letters), run))
    return parts


def _plain(value: Any, nested: bool = False) -> str:
    if not isinstance(value, list):
        return str(value)
    return (" × " if nested else ", ").join(_plain(item, nested=True) for item in value)
