"""Every `python` block, and every `pareback` line of an `sh` block, runs: a page at a time, beside `examples/`."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import pareback
from pareback.cli.main import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    for language, code in re.findall(r"(?ms)^```(python|sh)\n(.*?)^```", page.read_text(encoding="utf-8")):
        if language == "python":
            yield code
        else:
            lines = code.replace("\\\n", " ").splitlines()
            yield from (shlex.split(line, comments=True)[1:] for line in lines if line.startswith("pareback "))


@pytest.mark.filterwarnings("ignore::pareback.SelectionWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for example in examples(page):
        if isinstance(example, str):
            exec(compile(example, page.name, "exec"), namespace)
        else:
            outcome = CliRunner().invoke(main, example, catch_exceptions=False)
            assert outcome.exit_code == 0, outcome.output


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings: a repeated one gets a number."""
    names = [
        re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in re.findall(r"(?m)^#+ (.*)", prose(page))
    ]
    return {f"{name}-{seen}" if (seen := names[:at].count(name)) else name for at, name in enumerate(names)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)", prose(ROOT / "README.md")))
    assert linked == {page.name for page in (ROOT / "docs").glob("*.md")}


def test_the_homework_prints_what_its_page_shows():
    page = ROOT / "docs/walkthroughs.md"
    command = next(example for example in examples(page) if example[0] == "expression")
    shown = re.search(r"```text\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)[1]
    assert CliRunner().invoke(main, command, env={"COLUMNS": "120"}).stdout.startswith(shown)


def test_the_changelog_begins_with_this_version():
    assert re.search(r"(?m)^## (.*)", prose(ROOT / "CHANGELOG.md"))[1] == pareback.__version__


def test_ci_runs_the_readmes_test_command():
    command = next(
        line for line in (ROOT / "README.md").read_text(encoding="utf-8").splitlines() if "bin/pytest" in line
    )
    assert command in (ROOT / ".ci/run").read_text()


def test_the_api_page_is_current_and_complete():
    written = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert written == runpy.run_path(str(ROOT / "docs/make_api.py"))["page"](), "Run python docs/make_api.py"
    assert [name for name in pareback.__all__ if f"## {name}\n" not in written.replace("\\", "")] == []
