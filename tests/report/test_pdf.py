import io

import pypdf
import pytest
from PIL import Image

from labkit.report import pdf, style, text

AWKWARD = r"# $5 @me *a* _b_ <i> | \n [x](y) `z` ~~s~~ &amp; a_b -- é // :smile: #set"


def pages(markdown, folder):
    return pypdf.PdfReader(io.BytesIO(pdf.convert(markdown, [folder]))).pages


def words(page):
    return "".join(page.extract_text().split())


@pytest.mark.parametrize("frame", ["# {}", "By {}", "| {} |\n|--|", "*Table 1.1. {}*\n\n|a|\n|--|"])
def test_users_text_appears_as_typed(frame, tmp_path):
    assert "".join(AWKWARD.split()) in words(pages(frame.format(text.escape(AWKWARD)), tmp_path)[0])


@pytest.mark.parametrize("cell", ["+ x", "- x", "= x", "7. x", "/ x: y"])
def test_a_cell_is_never_a_list(cell, tmp_path):
    assert words(pages(f"| {cell} |\n|--|\n| {cell} |", tmp_path)[0]).count(cell.replace(" ", "")) == 2


def test_users_text_in_a_figure_appears_as_typed(tmp_path):
    style.apply()
    figure = style.figure(1)
    figure.suptitle(f"{AWKWARD} $x$")
    (tmp_path / "f.svg").write_text(style.svg(figure), "utf-8")
    assert "".join(AWKWARD.split()) + "$x$" in words(pages("![](f.svg)", tmp_path)[0])


def test_html_tables_pictures_and_mathematics_survive(tmp_path):
    Image.new("RGB", (8, 8), "red").save(tmp_path / "my picture.png")
    markdown = '<table><tr><td>cell</td></tr></table>\n\n<img src="my picture.png">\n\n$A \\otimes B$\n\n---'
    (page,) = pages(markdown, tmp_path)
    assert "cell" in words(page)
    assert "⊗" in words(page)
    assert len(page.images) == 1


def test_a_link_to_nowhere_is_plain_text(tmp_path):
    assert "dead" in words(pages("[dead](#nowhere)", tmp_path)[0])


def test_a_long_table_runs_on_to_the_next_page(tmp_path):
    found = pages("| n |\n|--|\n" + "".join(f"| row{i}. |\n" for i in range(120)), tmp_path)
    assert len(found) > 1
    assert "row119." in words(found[-1])


@pytest.mark.parametrize(
    ("markdown", "cause"), [("![](gone.svg)", "gone.svg"), (r"$\nonsense{$ $\x$", "TeX")]
)
def test_what_cannot_be_set_is_an_error(markdown, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        pages(markdown, tmp_path)


def test_characters_that_no_font_has_are_found(monkeypatch):
    monkeypatch.setattr(pdf, "findSystemFonts", list)
    assert pdf.characters_without_font("é × 矩") == ["矩"]


@pytest.mark.parametrize(
    ("got", "want"),
    [
        (text.number(999.7), "1,000"),
        (text.number(0.012345, 2), "0.012"),
        (text.times([12.4, 1.081]), "1.08–12×"),
        (text.times([2.01, 2.02]), "2.0×"),
        (text.percent([0.004, 0.5]), "0.4–50%"),
        (text.duration(0.00123), "1.2 ms"),
        (text.size(48 << 10), "48 KiB"),
        (text.listed("abc"), "a, b and c"),
    ],
)
def test_numbers_in_words(got, want):
    assert got == want
