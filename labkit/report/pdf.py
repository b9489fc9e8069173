"""Markdown to PDF, through pandoc and Typst: no TeX and no browser."""

import contextlib
import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import pypandoc
import typst
from matplotlib.font_manager import findSystemFonts, get_font

FONTS = Path(matplotlib.get_data_path(), "fonts", "ttf")  # the figures' own
MARKDOWN = "gfm-emoji-autolink_bare_uris-yaml_metadata_block"
TYPST_FOR = {
    "LABKITCONTENTS": "#contents()",
    "LABKITPAGE": "#pagebreak(weak: true)",
    "LABKITKEEP": "#block(sticky: true)[",
    "LABKITKEPT": "]",
    "LABKITTEXT": "#h(0pt);",
}
ANSWER_COLUMNS = "<colgroup>" + "".join(f'<col style="width: {w}%">' for w in (6, 30, 64)) + "</colgroup>"
HTML_EDITS = {
    r"<!-- contents -->.*?<!-- /contents -->": "<p>LABKITCONTENTS</p>",
    r'(<h2 id="answers">Answers</h2>\s*<table>)': r"\1" + ANSWER_COLUMNS,
    r"(?<=\d)(</strong>)? ±": "\\1\N{NO-BREAK SPACE}±",
    r"\bn = (?=\d)": "n\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}",
    r"(</h3>\s*<p>)([^\n]*)</p>": r"\1LABKITKEEP\2 LABKITKEPT</p>",  # a lead-in stays with what it leads to
    r"(<t[dh]\b[^>]*>)(?=([-+=/]+|\d+\.) )": r"\1LABKITTEXT",  # or Typst would start a list or a heading
    r"<!-- page -->": "<p>LABKITPAGE</p>",
    r"<p>(<img [^>]*>)</p>\s*<p><em>(Figure [^\n]*)</em></p>": r"<figure>\1<figcaption>\2</figcaption></figure>",
    r"<p><em>(Table [^\n]*)</em></p>\s*<table([^>]*)>": r"<table\2><caption>\1</caption>",
}
_LINK = re.compile(r'<a href="#([^"]*)"[^>]*>(.*?)</a>')


def convert(markdown: str, folders: Sequence[Path]) -> bytes:
    """The PDF of `markdown`, whose pictures are looked for in `folders`.

    The way is through HTML, so that tables and pictures written in HTML come out as they do on GitHub.
    """
    with tempfile.TemporaryDirectory() as scratch:
        html = _pandoc(markdown, scratch, f"--from={MARKDOWN}", "--to=html", "--mathml")
        for pattern, replacement in HTML_EDITS.items():
            html = re.sub(pattern, replacement, html, flags=re.DOTALL)
        anchors = set(re.findall(r' id="([^"]*)"', html))  # Typst refuses a link to nowhere
        html = _LINK.sub(lambda link: link[0] if link[1] in anchors else link[2], html)
        places = "--resource-path=" + os.pathsep.join(str(folder.absolute()) for folder in folders)
        body = _pandoc(html, scratch, "--from=html", "--to=typst", "--extract-media=media", places)
        for marker, command in TYPST_FOR.items():
            body = body.replace(marker, command)
        source = Path(scratch, "report.typ")
        source.write_text(Path(__file__).with_name("style.typ").read_text("utf-8") + body, "utf-8")
        try:
            return typst.compile(str(source), font_paths=[str(FONTS)], format="pdf")
        except typst.TypstError as error:
            raise ValueError(f"the PDF cannot be set: {' '.join(str(error).split())}") from error


def characters_without_font(markdown: str) -> list[str]:
    """Those that the PDF will show as boxes."""
    missing = {character for character in markdown if character.isprintable() and not character.isascii()}
    for path in [str(FONTS / "DejaVuSans.ttf"), *findSystemFonts()]:
        if not missing:
            break
        with contextlib.suppress(OSError, RuntimeError):  # a font that FreeType cannot open
            missing = {
                character for character in missing if not get_font(path).get_char_index(ord(character))
            }
    return sorted(missing)


def _pandoc(source: str, folder: str, *options: str) -> str:
    command = [pypandoc.get_pandoc_path(), "--fail-if-warnings", "--wrap=none", *options]
    done = subprocess.run(
        command, input=source, capture_output=True, encoding="utf-8", cwd=folder, check=False
    )
    if done.returncode:
        cause = done.stderr.replace("[WARNING]", "").replace("Failing because there were warnings.", "")
        raise ValueError(f"the PDF cannot be set: {' '.join(cause.split())}")
    return done.stdout
