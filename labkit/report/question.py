"""A notebook's link to the report: what it shows is recorded cell by cell, and saved as one run."""

import inspect
import json
import logging
import os
import sys
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from IPython import get_ipython
from IPython.display import SVG, Markdown, display
from matplotlib.figure import Figure

from labkit.measure import machine
from labkit.measure.comparison import Comparison
from labkit.measure.timing import MIN_SAMPLES
from labkit.report import style
from labkit.report.lab import Lab, assigned_names, conformed, digest
from labkit.report.runs import Run, digests, own_modules, package_digest
from labkit.report.supply import Supply
from labkit.report.tables import Table
from labkit.report.verdicts import Answer


class Question:
    """Made in a notebook's first cell. The same calls serve JupyterLab, papermill and `labkit run`.

    `name` is the notebook's, for runners that do not tell a kernel which file it is running.
    """

    _listening: ClassVar["Question | None"] = None

    def __init__(self, name: str) -> None:
        lab, session = Lab.here(), Path(os.environ.get("JPY_SESSION_NAME", "")).name
        own = [nb for nb in lab.questions() + lab.appendices() if nb.path.name == session]
        self._is_scratch = not own and Path(session).is_file()  # a copy that is not one of the questions
        self.notebook = own[0] if own else lab.notebook(name)
        self._shell: Any = get_ipython()
        self._cells: dict[str, str] = {}  # digests of the code, in the order in which it last ran
        self._outputs: dict[str, list[dict[str, str]]] = {}
        self._shown: list[dict[str, str]] = []  # by the cell that is running
        self._defaults: dict[str, Any] = {}
        self._overrides: dict[str, Any] = {}
        self._answer, self._load = "", machine.load_meter()
        for earlier in self._shell.history_manager.input_hist_raw[:-1]:
            self._record(self._cell_of(earlier), earlier, [])
        if Question._listening:
            self._shell.events.unregister("post_run_cell", Question._listening._after_cell)
        self._shell.events.register("post_run_cell", self._after_cell)
        Question._listening = self
        progress = logging.getLogger("labkit")
        progress.handlers, progress.propagate = [logging.StreamHandler(sys.stdout)], False
        progress.setLevel(logging.INFO)
        style.apply()
        package_digest()

    @property
    def parameters(self) -> dict[str, Any]:
        """The present values of the names in the parameters cell, as plain data."""
        values = {name: self._shell.user_ns.get(name) for name in self.notebook.parameters}
        return json.loads(
            json.dumps(values, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v))
        )

    @cached_property
    def supply(self) -> Supply:
        """The source of this run's operands: the files of the parameter `inputs`, and the lab's data/."""
        given = self.parameters
        return Supply(
            self.notebook.lab.root, conformed(given.get("inputs", []), []), given.get("quick", False)
        )

    def show(self, item: Any, caption: str = "") -> None:
        """Show Markdown, a DataFrame, a Table, a figure or a list of them, here and in the report."""
        if isinstance(item, list):
            for position, part in enumerate(item):
                self.show(part, "Continued." if position else caption)
        elif isinstance(item, Figure):
            self._shown.append({"svg": style.svg(item), "caption": caption})
            display(SVG(self._shown[-1]["svg"]), Markdown(f"*{caption}*" if caption else ""))
        elif isinstance(item, str):
            self._shown.append({"markdown": item})
            display(Markdown(item))
        else:
            table = item if isinstance(item, Table) else Table.of(item)
            caption = f"{caption} {table.legend}".strip()
            self._shown.append({"table": table.markdown, "caption": caption})
            display(Markdown(f"*{caption}*\n\n{table.markdown}" if caption else table.markdown))

    def answer(self, answer: Answer | str) -> None:
        """Show the answer, and keep its short form for the report's table of answers."""
        self._answer, full = (answer, answer) if isinstance(answer, str) else answer
        self.show(f"**Answer.** {full}")

    def source(self, *functions: Any) -> None:
        """Show kernels' source, in the notebook only."""
        code = "\n\n".join(inspect.getsource(getattr(f, "py_func", f)) for f in functions)
        display(Markdown(f"```python\n{code}```"))

    def save(self, samples: Comparison, **evidence: Any) -> None:
        """Store this run in data/results/, with the samples and any other comparisons or DataFrames as CSV."""
        if not self._answer:
            raise ValueError("there is no answer to save: call q.answer(...) first")
        if self._is_scratch:
            raise ValueError(
                f"a copy may not replace {self.notebook.label}'s results: name it like q14_mine.ipynb"
            )
        code = self._shell.history_manager.input_hist_raw[-1]
        self._record(
            self._shell.get_parent()["metadata"].get("cellId") or self._cell_of(code), code, self._shown
        )
        parameters, finished = self.parameters, datetime.now(UTC).isoformat(timespec="milliseconds")
        run = Run(
            finished=finished,
            parameters=parameters,
            defaults=self._defaults,
            overrides=self._overrides,
            machine=machine.describe(),
            load=round(self._load(), 2),
            digests=digests(self.notebook, parameters),
            cells=self._cells,
            modules=own_modules(self.notebook.lab.root),
            files=self.supply.notes,
            answer=self._answer,
            outputs=self._outputs,
        )
        tables = {"samples": samples} | evidence
        path = run.save(self.notebook, {name: getattr(t, "samples", t) for name, t in tables.items()})
        display(Markdown(f"Saved as `{path.relative_to(self.notebook.lab.root).as_posix()}`."))

    def _after_cell(self, result: Any) -> None:
        shown, self._shown = self._shown, []
        if result is None or not result.info.raw_cell.strip():
            return
        cell = result.info.cell_id or self._cell_of(result.info.raw_cell)
        self._record(cell, result.info.raw_cell if result.success else "", shown)
        if self.notebook.parameters_cell and cell == self.notebook.parameters_cell.id:
            self._defaults, self._overrides = self.parameters, {}
            self._settle_parameters()
        elif not cell and result.info.raw_cell.startswith("# Parameters"):  # papermill's cell of overrides
            assigned = assigned_names(result.info.raw_cell)
            self._overrides = {
                name: conformed(value, self._defaults.get(name))
                for name, value in self.parameters.items()
                if name in assigned
            }
            self._shell.user_ns.update(self._overrides)
            self._settle_parameters()

    def _settle_parameters(self) -> None:
        """A quick run takes three samples, and the first and last named sizes, which shrink."""
        vars(self).pop("supply", None)
        given = self.parameters
        if given.get("quick"):
            named = [size for size in conformed(given.get("sizes"), []) if isinstance(size, str)]
            brief = {
                "repeats": MIN_SAMPLES,
                "sizes": list(dict.fromkeys(named[:1] + named[-1:])) or given.get("sizes"),
            }
            self._shell.user_ns.update({k: brief[k] for k in brief if k not in self._overrides})

    def _record(self, cell: str | None, code: str, shown: list[dict[str, str]]) -> None:
        if cell:
            self._cells.pop(cell, None)
            self._cells[cell], self._outputs[cell] = digest(code.strip()), shown

    def _cell_of(self, code: str) -> str | None:
        """The id of the cell with this code, which only JupyterLab tells the kernel."""
        same = [cell for cell, source in self.notebook.experiment.items() if source == code.strip()]
        return min(same, key=lambda cell: cell in self._cells, default=None)
