"""The flags that reach a check's intervals and curves."""

import json

import pytest
from click.testing import CliRunner
from cohort import EARLY, LATE

from pareback.cli.main import main

COX = ["--target", "stop", "--event", "died"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, table in {"early.csv": EARLY, "late.csv": LATE}.items():
        table.assign(visit=table.index // 5).to_csv(name, index=False)


def run(*flags):
    return CliRunner().invoke(main, ["select", "early.csv", "--features", "a,b", *flags], catch_exceptions=False)


def test_the_horizon_reaches_both_checks():
    found = json.loads(run(*COX, "--assess", "--repeats", "1", "--validate", "2", "--horizon", "120", "--json").stdout)
    assert [found[check]["curves"]["horizon"] for check in ("assessment", "validation")] == [120, 120]


@pytest.mark.parametrize(("flags", "message"), [([], "--horizon goes with"), (["--assess"], "--horizon must be")])
def test_a_horizon_that_cannot_be_used_is_refused(flags, message):
    assert message in run(*COX, "--horizon", "1e6", *flags).stderr


@pytest.mark.parametrize(("flag", "words"), [("--groups", "of 60 groups,"), ("--time", "of 60 groups in runs of 4,")])
def test_an_estimators_test_file_gives_its_groups(flag, words):
    output = run("--target", "level", "--model", "linear", flag, "visit", "--test", "late.csv", "--json").stdout
    assert words in json.loads(output)["assessment"]["intervals_note"]
