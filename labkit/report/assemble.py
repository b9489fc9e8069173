"""REPORT.md: the table of answers, the machine, the method and the input files, then each section."""

import json
import re
from collections import defaultdict
from pathlib import Path
from string import Template
from typing import Any

from labkit.report import tables, text
from labkit.report.section import Section

TITLE = "Locality: thirteen questions, answered by experiment"


def report(parts: list[Section], author: str, title: str) -> str:
    files = _files(parts)
    headings = ["Answers", "Machine", "Method", text.when(files, "Input files"), *(p.title for p in parts)]
    return Template(Path(__file__).with_name("front.md").read_text("utf-8")).substitute(
        title=text.escape(title),
        byline=_byline(parts, author),
        contents="\n".join(f"- [{heading}](#{_anchor(heading)})" for heading in headings if heading),
        answers=_answers(parts),
        machine=_machines(parts),
        files=text.when(files, f"\n## Input files\n\n{files}\n"),
        sections="\n\n".join(part.markdown for part in parts),
    )


def _anchor(heading: str) -> str:
    """The id that GitHub, and pandoc after it, give a heading."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def _byline(parts: list[Section], author: str) -> str:
    runs = [part.run for part in parts if part.run]
    date = max((run.finished[:10] for run in runs), default="")
    facts = text.when(author, f"By {text.escape(author)}"), text.when(date, f"Measured on {date}")
    warnings = {
        "Quick run, with small sizes and few samples": [
            part for part in parts if part.run and part.run.quick
        ],
        "Stale, and not to be taken as current": [part for part in parts if part.stale],
        "Measured while other programs kept the machine busy": [p for p in parts if p.run and p.run.busy],
        "Not run": [part for part in parts if part.missing],
    }
    notices = [f"> **{words}:** {_labels(found)}." for words, found in warnings.items() if found]
    return text.joined(text.joined(*facts, by=" · "), *notices, by="\n\n")


def _answers(parts: list[Section]) -> str:
    rows = []
    for part in parts:
        if not part.notebook.is_appendix and (part.run or part.missing):
            answer = "**Not run.**"
            if part.run:
                flags = {"**Stale.**": part.stale, "**Quick.**": part.run.quick, "**Busy.**": part.run.busy}
                answer = " ".join([*(flag for flag in flags if flags[flag]), *part.run.answer.split()])
            question = re.sub(r"^Q\d+\W*", "", part.title)
            link = f"[{part.notebook.label}](#{_anchor(part.title)})"
            rows.append([link, *(re.sub(r"(?<!\\)\|", r"\\|", cell) for cell in (question, answer))])
    return tables.markdown(["", "Question", "Answer"], rows, left=3)


def _machines(parts: list[Section]) -> str:
    """A table for each machine. There are several when only some of a clone's results have been renewed."""
    groups = defaultdict(list)
    for part in parts:
        if part.run:
            groups[json.dumps(part.run.machine)].append(part)
    blocks: list[str] = []
    for machine, measured in groups.items():
        blocks += text.when(len(groups) > 1, f"For {_labels(measured)}:"), _machine(json.loads(machine))
    return text.joined(*blocks, by="\n\n") or "Nothing has been measured yet."


def _machine(machine: dict[str, Any]) -> str:
    caches = "; ".join(
        f"L{number} {text.size(cache['size'])}, {cache['ways']}-way"
        for number, cache in enumerate(machine["caches"], 1)
    )
    assumed = text.when(not machine["caches_reported"], " (assumed: the system does not report them)")
    facts = {
        "Processor": f"{machine['processor']}, with {machine['simd'].upper()}",
        "Usable cores": machine["cores"],
        "Data caches": f"{caches}; {machine['caches'][0]['line']}-byte lines{assumed}",
        "System": machine["system"],
        "Software": ", ".join(f"{name} {version}" for name, version in machine["versions"].items()),
        "NumPy's BLAS": machine["blas"],
    }
    return tables.markdown(["Part", "As measured"], [[k, text.escape(v)] for k, v in facts.items()], left=2)


def _files(parts: list[Section]) -> str:
    """Every input file, and any size that was skipped: where its results are, or why there are none."""
    what: dict[str, str] = {}
    used: dict[str, list[Section]] = defaultdict(list)
    skipped: dict[str, dict[str, list[Section]]] = defaultdict(lambda: defaultdict(list))  # by reason
    for part in parts:
        for name, note in part.run.files.items() if part.run else ():
            what[name] = note.get("what", what.get(name, "–"))
            if "used" in note:
                used[name].append(part)
            if "skipped" in note:
                skipped[name][note["skipped"]].append(part)
    rows = []
    for name in sorted(what):
        fates = [f"Timed in {_labels(used[name])}."] if used[name] else []
        for reason, where in skipped[name].items():
            fates.append(f"Left out{text.when(used[name], f' of {_labels(where)}')}: {text.escape(reason)}.")
        fate = " ".join(fates) or "The questions that take it were run without it."
        rows.append([text.escape(name), what[name], fate])
    return tables.markdown(["Input", "Contents", "Outcome"], rows, left=3) if rows else ""


def _labels(parts: list[Section]) -> str:
    return text.escape(text.listed(part.notebook.label for part in parts))
