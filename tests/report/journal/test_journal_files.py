import csv
import re
import shutil
import subprocess
from html import unescape
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

import pareback as pb
from pareback.cli.main import main

NAMES = [
    "=1+1",
    r"\input{x} 50% & $a_b^2$ #~",
    "<script>alert(1)</script>",
    "[a](b) *c* _d_ `e` | f",
    "<r>g</r>",
    '≥65 -- "β"',
]
DIABETES = str(Path(__file__).parents[3] / "examples/diabetes.csv")
needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")


@pytest.fixture(scope="module")
def odd():
    """Each name is a column, and a level of one more."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(90, len(NAMES))), columns=NAMES).assign(kind=NAMES * 15)
    target = "</title>&%"
    return pb.select(pb.Regression(frame.assign(**{target: rng.normal(size=90)}), target), keep=[*NAMES, "kind"])


def first_cells(page):
    return [unescape(each).strip() for each in re.findall(r"<tr[^>]*>\s*<td[^>]*>(.*?)</td>", page)]


def test_a_csv_file_has_the_frame_and_its_notes_and_no_formula(odd, tmp_path):
    frame = odd.table(tmp_path / "table.csv")
    with (tmp_path / "table.csv").open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == list(frame.columns)
    assert rows[: len(frame)] == frame.replace("=1+1", "'=1+1").to_numpy().tolist()
    assert [row[0] for row in rows[len(frame) :]] == frame.attrs["notes"]


def test_a_workbook_holds_only_text(odd, tmp_path):
    frame = odd.table(tmp_path / "table.XLSX")
    sheet = openpyxl.load_workbook(tmp_path / "table.XLSX").active
    cells = [cell for row in sheet.iter_rows() for cell in row if cell.value is not None]
    assert {cell.data_type for cell in cells} == {"s"}
    texts = [cell.value for cell in cells]
    assert all(texts.count(name) == 2 for name in NAMES)
    assert [cell.value for cell in sheet[4][1:]] == frame.iloc[0, 2:].tolist()


@pytest.mark.parametrize("ending", ["md", "html"])
def test_a_page_shows_names_as_text(odd, ending, tmp_path):
    odd.table(path := tmp_path / f"table.{ending}")
    page = path.read_text(encoding="utf-8")
    page = MarkdownIt().enable(["table", "strikethrough"]).render(page) if ending == "md" else page
    assert sorted(first_cells(page)) == sorted([*NAMES, *NAMES, "kind"])
    assert not re.search("<(script|a|em|code|r)[ >]", page)


def compiled(path):
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", path.name]
    log = subprocess.run(command, cwd=path.parent, capture_output=True, text=True, errors="replace").stdout
    assert "Output written" in log, log
    return log


@needs_latex
def test_latex_compiles_the_table_alone_and_inside_a_paper(odd, tmp_path):
    odd.table(tmp_path / "table.tex")
    compiled(tmp_path / "table.tex")
    body = r"\input{table} \typeout{The paper goes on.}"
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    assert "The paper goes on." in compiled(tmp_path / "paper.tex")


@pytest.mark.parametrize(
    ("name", "spelled"),
    [
        ("Ψυχή", r"$\Psi$$\upsilon$$\chi$$\acute{\eta}$"),
        ("Ξ ος", r"$\Xi$ $o$$\varsigma$"),
        ("CO₂ m⁻¹", r"CO\textsubscript{2} m\textsuperscript{$-$}\textsuperscript{1}"),
        ("e\N{COMBINING ACUTE ACCENT}tat", "état"),
    ],
)
def test_latex_spells_what_its_fonts_lack(name, spelled, tmp_path):
    frame = pd.DataFrame({name: np.cos(np.arange(30)), "y": np.sin(np.arange(30))})
    pb.select(pb.Regression(frame, "y"), keep=[name]).table(tmp_path / "table.tex")
    assert f"\n{spelled} & 30 & " in (tmp_path / "table.tex").read_text(encoding="utf-8")


@needs_latex
def test_latex_sets_latin_and_greek_names_and_keeps_large_figures_on_the_paper(tmp_path):
    greek = "".join(chr(code) for code in range(0x386, 0x3CF) if chr(code).isalpha())
    names = [greek[:35], greek[35:], "mężczyźni þ ð ő č ș ß", "µg/m³ ± 5 °C ≈ ∞ €"]
    values = np.random.default_rng(0).normal(size=(60, 5))
    frame = pd.DataFrame(values * [1, 1, 1, 1, 1e10], columns=[*names, "y"])
    pb.select(pb.Regression(frame, "y"), keep=names).table(path := tmp_path / "table.tex")
    show = r"\typeout{Box \the\wd0, paper \the\paperwidth.}\makebox"
    path.write_text(path.read_text(encoding="utf-8").replace(r"\makebox", show), encoding="utf-8")
    box, paper = map(float, re.search(r"Box ([\d.]+)pt, paper ([\d.]+)pt", compiled(path)).groups())
    assert box == pytest.approx(0.9 * paper, rel=1e-3)


@needs_latex
def test_a_long_table_goes_on_over_pages(tmp_path):
    frame = pd.DataFrame({"town": [f"town {at % 90}" for at in range(900)], "y": np.sin(np.arange(900))})
    pb.select(pb.Regression(frame, "y"), keep="town").table(tmp_path / "table.tex")
    log = compiled(tmp_path / "table.tex")
    assert "(3 pages" in log
    assert "too large" not in log


def test_the_command_line_writes_it_while_selecting_and_from_a_saved_result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pareback.inference.method.MOST_REPLAYED", 10)  # Asking for a table asks for its p-values.
    select = ["select", DIABETES, "--target", "progression", "--features", "age,sex,bmi"]
    for words in ([*select, "--table", "a.md", "--save", "saved.json"], ["report", "saved.json", "--table", "b.md"]):
        assert CliRunner().invoke(main, words, catch_exceptions=False).exit_code == 0
    assert Path("a.md").read_text() == Path("b.md").read_text()
    assert "| 95% interval |" in Path("a.md").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--table", "table.docx"], ".csv, .xlsx, .tex, .md, .html"),
        (["--table", DIABETES], "it is an input"),
        (["--table", "a.html", "--report", "a.html"], "its own file"),
        (["--table", "a.md", "--model", "ridge"], "--table is for a regression"),
    ],
)
def test_a_table_that_cannot_be_written_is_refused_before_the_search(words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pareback.cli.searching.run_search", lambda *_: pytest.fail("the search began"))
    outcome = CliRunner().invoke(main, ["select", DIABETES, "--target", "progression", *words])
    assert (outcome.exit_code, message in outcome.stderr) == (2, True)
