import json
import os
import re
import shutil
import subprocess
from html import unescape

import numpy as np
import pytest

import pareback as pb
from benchmarks import workloads
from benchmarks.harness import frame_of

SCRIPT = "<script>alert(1)</script>"
ODD_NAMES = [SCRIPT, '"><img src=x onerror=alert(1)>', r"$\frac{$", "年齢\x07"]


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    X, y = workloads.classification(200, 4)
    X[5, 0] = 1.23456789
    frame = frame_of(X).set_axis(ODD_NAMES, axis=1).assign(y=y)
    frame.loc[:2, "y"] = np.nan
    result = pb.select(pb.Regression(frame, "y"), keep=[SCRIPT])
    result.stability, result.assessment = pb.stability(result, 20, seed=4), pb.assess(result, repeats=1)
    result.validation = pb.validate(result, 20)
    path = tmp_path_factory.mktemp("report") / "page.html"
    result.report(path)
    return path


def test_the_page_leads_with_the_answer_and_has_every_section(page):
    headings = re.findall(r"<h[12]>(.*?)</h", page.read_text(encoding="utf-8"))
    assert re.fullmatch(r"Selected \d of 4 features for y", headings[0])
    assert headings[1:] == [
        "Final model",
        "Validation",
        "Held-out estimate",
        "Why each feature is in or out",
        "Path",
        "Stability",
        "Data",
        "Reproducing this",
    ]


def test_the_top_names_the_model_and_its_rows(page):
    top = unescape(page.read_text(encoding="utf-8").partition("</header>")[0])
    assert re.search(r"binomial.*y ~ .*197 used, with \d+ events; 3 left out.*the AUC is 0\.\d+", top, re.DOTALL)


def test_the_page_has_its_plots_and_no_jargon(page):
    text = page.read_text(encoding="utf-8")
    plots = [each.partition(",")[0] for each in re.findall(r'alt="([^"]*)', text)]
    assert plots[:7] == ["Effects per standard deviation", *["Calibration", "ROC curve", "Net benefit"] * 2]
    assert not re.search(r"Newton|duality|p = 0\b(?!\.)", text)


def test_the_reasons_are_figures(tmp_path):
    pb.select("3*x1*x2 - x3 + 4*x4", keep="x1").report(tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text(encoding="utf-8")
    rows = [re.findall("<td[^>]*>(.*?)</td>", row) for row in text.split("<tr")]
    assert [row for row in rows if row and row[0].startswith("x")] == [
        ["x4", "3", "-4", ""],
        ["x2", "4", "-3", ""],
        ["x1", "", "", "It was kept, so the search could not drop it."],
        ["x3", "1", "+1"],
    ]


def test_a_cox_page_shows_its_strata_and_tests_proportional_hazards(tmp_path):
    X, time, event = workloads.survival(150, 3)
    frame = frame_of(X, time=time, event=event, site=np.arange(150) % 2)
    result = pb.select(pb.Regression(frame, "time", event="event", strata="site"))
    result.report(tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<h3>Proportional hazards</h3>" in text
    assert "strata(site)" in text.partition("</header>")[0]
    assert str(result).startswith("Selected")


def test_the_page_needs_no_network_and_holds_no_rows(page):
    text = page.read_text(encoding="utf-8")
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^"]*)', text)} == {"data:", "#sect"}
    assert "1.2345" not in text
    assert "4 (stability)" in text


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_a_browser_shows_names_as_text_and_draws_every_plot(page, tmp_path):
    # Without the page's own policy, so that escaping alone must hold; a probe then reports what the browser made.
    probe = """<script>onload = () => { document.body.innerText = JSON.stringify([
        "scripts", document.scripts.length, "drawn", [...document.images].map(each => each.naturalWidth > 0),
        "first", document.querySelector(".chips li").textContent,
        "tables", [...document.querySelectorAll("section")].slice(0, 6)
            .map(each => each.querySelectorAll("table").length)
        ]) }</script>"""
    opened = tmp_path / "probed.html"
    opened.write_text(re.sub("<meta http-equiv.*", probe, page.read_text(encoding="utf-8")), encoding="utf-8")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = ["chromium", "--headless", "--disable-gpu", "--no-first-run", *quiet, *as_root]
    command += [f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", opened.as_uri()]
    shown = unescape(subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout)
    drawn = json.dumps([True] * 10, separators=(",", ":"))
    assert f'["scripts",1,"drawn",{drawn},"first","{SCRIPT}","tables",[3,2,3,2,1,3]]' in shown


def test_the_notebook_view_escapes_names():
    view = pb.select(pb.Function(len, ODD_NAMES))._repr_html_()
    assert "<table" in view
    assert "<script" not in view
    assert "<img" not in view


@pytest.mark.parametrize("options", [{"method": "exhaustive"}, {"size": 0}, {"size": 4}, {"max_evaluations": 1}])
def test_searches_with_no_path_or_no_features_have_a_report(options, tmp_path):
    result = pb.select(pb.Regression(*workloads.regression(50, 4)), **options)
    result.report(tmp_path / "page.html")
    assert f"{len(result.selected)} of 4 features" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_long_path_is_abridged_around_the_answer():
    gains = np.linspace(-1, 1, 300)
    shown = str(pb.select(pb.Function(lambda subset: gains[list(subset)].sum(), 300)))
    assert len(shown.splitlines()) < 100
    assert re.search(r"150 .* drop 149 .* <- chosen", shown)


def test_a_very_wide_report_lists_the_chosen_and_counts_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr("pareback.report.why._MOST_ROWS", 2)
    pb.select("d - a - b - c").report(tmp_path / "page.html")
    assert "The other 1 are not listed" in (tmp_path / "page.html").read_text(encoding="utf-8")
