import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from click.testing import CliRunner

import pareback as pb
from benchmarks import workloads
from pareback.cli.main import main
from pareback.report.average_view import average_blocks
from pareback.report.model_view import coefficient_table
from pareback.report.trust_view import validation_blocks

DIABETES = str(Path(__file__).parents[2] / "examples/diabetes.csv")


@pytest.fixture(scope="module")
def result():
    return pb.select(pb.Regression(DIABETES, "sex"))


def test_a_table_shows_its_answer_then_its_model_then_a_line_for_each_step(result):
    shown = str(result)
    assert shown.startswith(f"Selected {len(result.selected)} of 10 features: {result.selected[0]}")
    path = shown.partition("\nFinal model\n")[2].partition("\nPath\n")[2].partition("\n\n")[0].splitlines()[3:]
    assert [line.split()[:5] for line in path] == [
        [str(at), "drop", step.feature, f"{step.score:.2f}", str(step.size)] for at, step in enumerate(result.steps, 1)
    ]
    for view in (shown, result._repr_html_()):
        assert not re.search("[≤≥]|each candidate", view)
        assert "result.details()" in view


def test_the_details_have_every_candidate_and_end_with_the_answer(result):
    details = result.details()
    for view in (str(details), repr(details), details._repr_html_()):
        assert all(words in view for words in ("AIC without each candidate", "≥", "std. error", "log likelihood"))
    assert str(details).splitlines()[-1].startswith("Selected")


def test_verbose_prints_the_details():
    words = ["select", DIABETES, "--target", "progression"]
    brief, full = (CliRunner().invoke(main, [*words, *more]).stdout for more in ([], ["--verbose"]))
    assert len(brief.splitlines()) <= 36
    assert ("--verbose" in brief, "each candidate" in brief, "each candidate" in full) == (True, False, True)


def test_headings_wrap_before_a_name_is_broken(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    frame = pd.read_csv(DIABETES).rename(columns={"bmi": (name := "body_mass_index_at_the_first_visit")})
    assert name in str(pb.select(pb.Regression(frame, "progression"))).partition("Final model")[2]


def test_a_search_with_no_steps_shows_its_subsets():
    assert "Best subset of each size" in str(pb.select(pb.Regression(*workloads.regression(60, 4)), "exhaustive"))


def test_one_column_in_small_units_leaves_the_other_coefficients_even_and_without_exponents():
    frame = pd.read_csv(DIABETES).eval("hdl = hdl * 1e8")
    result = pb.select(pb.Regression(frame, formula="progression ~ bmi + bp + hdl"))
    fit = smf.ols("progression ~ bmi + bp + hdl", pd.read_csv(DIABETES)).fit()
    expected = {
        name: [f"{each[name]:.2f}" for each in (fit.params, fit.bse)] for name in ("Intercept", "bmi", "bp")
    } | {"hdl": [f"{each['hdl'] / 1e8:.3e}" for each in (fit.params, fit.bse)]}
    for table in (coefficient_table(result.model), average_blocks(pb.average(result), 1)[-1]):
        assert {row[0].strip("()"): list(row[1:3]) for row in table.rows} == expected


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_each_row_of_a_validation_has_even_digits(scale):
    X = np.random.default_rng(0).standard_normal((60, 3))
    validation = pb.validate(pb.select(pb.Regression(X[:, 1:], scale * X.sum(axis=1))), 5, seed=0)
    rows = validation_blocks(validation)[-1].rows
    assert all(len({len(cell.partition(".")[2]) for cell in row[1:]}) == 1 for row in rows)
    apparent = next(row[1] for row in rows if row[0] == "RMSE")
    assert float(apparent) == pytest.approx(validation.apparent["rmse"], rel=1e-3)
