import csv
import io

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import pareback as pb
from pareback.cli.main import main
from tests.data.test_schemas import FORMULA, as_typed, patients

pytestmark = pytest.mark.filterwarnings("ignore::pareback.SelectionWarning")
DATA = patients(1).assign(time=lambda frame: np.exp(-frame.y / 2).round(2), died=lambda frame: frame.visits > 1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pareback.data.streaming.batch_rows", lambda _: 20)
    return tmp_path


def saved(formula="y ~ x + region + log(weight)", data=DATA, **options):
    problem = pb.Regression(data, formula=formula, na_values="", **options).prepare()
    (result := pb.select(problem, keep=problem.features)).save("result.json")
    return result.model


def run(*words, code=0, text=None):
    done = CliRunner().invoke(main, ["predict", "result.json", *words], input=text, catch_exceptions=False)
    assert done.exit_code == code, done.stderr
    return done


def printed(*words, **options):
    return pd.read_csv(io.StringIO(run(*words, **options).stdout))


@pytest.mark.parametrize("typed_by_hand", [False, True])
def test_a_row_predicts_the_same_loaded_and_by_the_command_alone_or_among_others_in_any_file(typed_by_hand):
    own = as_typed(patients(1)) if typed_by_hand else patients(1)
    separator, decimal = ";," if typed_by_hand else ",."
    own.to_csv("old.csv", index=False, sep=separator)
    expected = saved(FORMULA, "old.csv", categorical="code", missing="indicator").predict("old.csv")
    model, rng = pb.load("result.json").model, np.random.default_rng(0)
    for size in (1, 2, 90):
        typed = patients(1).iloc[at := rng.permutation(90)[:size]]
        own.iloc[at].to_csv("new.csv", index=False, sep=separator)
        typed.to_parquet("new.parquet", index=False)
        typed.to_excel("new.xlsx", index=False)
        for rows in (own.iloc[at], typed, typed.to_dict("list"), "new.csv", "new.parquet", "new.xlsx"):
            assert_allclose(model.predict(rows), expected[at], atol=1e-9)
        for name in ("new.csv", "new.parquet", "new.xlsx"):
            run(name, "--output", "out.parquet")
            assert_allclose(pd.read_parquet("out.parquet").prediction, expected[at], atol=1e-9)
        found = pd.read_csv(io.StringIO(run("new.csv").stdout), sep=separator, decimal=decimal)
        assert_allclose(found.prediction, expected[at], atol=1e-9)


@pytest.mark.parametrize("piped", [False, True])
def test_rows_come_back_as_they_were_written_but_for_formulas(folder, piped):
    saved()
    notes = ["007", "1.50", "-1e3", "NA", 'a "b", c', "two\nlines", "é", "-5%", "", "=1+1", "-2+3", " @x", "\tq"]
    rows = [["=id", "x", "region", "weight"], *([note, "-0.50", "NA", "060"] for note in notes)]
    csv.writer(text := io.StringIO()).writerows(rows)
    (folder / "new.csv").write_bytes(text.getvalue().encode())
    out = run("-" if piped else "new.csv", text=text.getvalue()).stdout
    found = list(csv.reader(io.StringIO(out)))
    assert [row[0] for row in found] == ["'=id", *notes[:-4], *(f"'{note}" for note in notes[-4:])]
    assert [row[1:4] for row in found] == [row[1:] for row in rows]
    assert out.splitlines()[1].startswith("007,-0.50,NA,060,")


def test_bad_rows_are_left_empty_and_counted():
    model, new = saved(), DATA.astype({"x": object})
    new.loc[[5, 65], "region"], new.loc[30, "weight"], new.loc[[70, 71, 72], "x"] = "Mars", -1, ["oops", "inf", None]
    new.to_csv("new.csv", index=False)
    done = run("new.csv", "--output", "out.csv")
    found = pd.read_csv("out.csv").prediction
    assert np.flatnonzero(found.isna()).tolist() == [5, 30, 65, 70, 71, 72]
    assert_allclose(found.dropna(), model.predict(DATA)[found.notna()])
    assert not done.stdout
    for words in ("6 of 90 rows", "1 row: A value is missing", "2 rows: 'region' has the level 'Mars'", "row 71"):
        assert words in done.stderr


def test_an_unreadable_value_is_not_taken_for_a_gap_that_has_an_indicator():
    saved("y ~ gappy", missing="indicator")
    assert printed("-", text="id,gappy\n1,\n2,oops\n3,1\n").prediction.isna().tolist() == [False, True, False]


def test_classes_times_and_flags_give_their_columns():
    DATA.assign(Prediction=0).to_csv("new.csv", index=False)
    model = saved("region ~ x")
    assert_allclose(printed("new.csv")[[f"prediction_{each}" for each in model.classes]], model.predict(DATA))
    assert printed("new.csv", "--linear").columns[-3:].tolist() == ["Prediction", "prediction_NA", "prediction_US"]
    model = saved("Surv(time, died) ~ x + strata(smoker)")
    found = printed("new.csv", "--times", "0.5,1", "--shrink", "0.8")[["prediction_0.5", "prediction_1"]]
    assert_allclose(found, model.predict(DATA, times=[0.5, 1], shrink=0.8))
    assert "past the last follow-up" in run("new.csv", "--times", "0.5,999").stderr
    assert_allclose(printed("new.csv", "--linear").prediction2, model.predict(DATA, linear=True))
    assert "no validation" in run("new.csv", "--shrink", code=2).stderr


@pytest.mark.parametrize("name", ["out.tsv", "out.csv.gz", "out.xlsx"])
def test_each_format_is_written(name):
    DATA.to_parquet("new.parquet")
    expected = saved().predict(DATA)
    run("new.parquet", "--output", name)
    found = (
        pd.read_excel(name, engine="openpyxl")
        if "xlsx" in name
        else pd.read_csv(name, sep="\t" if "tsv" in name else ",")
    )
    assert_allclose(found.prediction, expected)
    assert (pd.to_datetime(found.day) == DATA.day).all()


def test_no_file_is_lost_or_left_half_written(folder):
    saved()
    good = DATA[["x", "region", "weight"]].to_csv(index=False)
    (folder / "new.csv").write_text(good + good.partition("\n")[2] * 1_200 + "1,EU,60,4,5\n1,EU,60\n")
    (folder / "out.csv").write_text("earlier")
    assert "would be overwritten" in run("new.csv", "--output", "new.csv", code=2).stderr
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pareback.data.streaming.batch_rows", lambda _: 10_000)
        assert "ragged" in run("new.csv", "--output", "out.csv", code=2).stderr
    assert (folder / "out.csv").read_text() == "earlier"
    assert sorted(each.name for each in folder.iterdir()) == ["new.csv", "out.csv", "result.json"]


def test_what_cannot_predict_says_why():
    saved()
    done = run("-", text="x,weight\n1,60\n", code=2)
    assert "'region'" in done.stderr
    assert not done.stdout
    assert "Cannot read standard input" in run("-", text="", code=2).stderr
    pb.select("a + b").save("result.json")
    assert "holds no model" in run("-", code=2).stderr


@pytest.mark.parametrize(("column", "value"), [("x", "withheld"), ("region", "Mars")])
@pytest.mark.parametrize("name", ["new.csv", "new.parquet", "new.xlsx"])
def test_it_fails_and_leaves_the_output_alone_when_most_rows_cannot_be_read(folder, name, column, value):
    def write(n_good):
        new = DATA.round({"x": 2}).astype({"x": str})
        new.loc[n_good:, column] = value
        {"csv": new.to_csv, "parquet": new.to_parquet, "xlsx": new.to_excel}[name[4:]](name, index=False)

    saved()
    (folder / "out.csv").write_text("earlier")
    write(44)
    error = run(name, "--output", "out.csv", code=2).stderr
    assert "46 of 90 rows" in error
    assert value in error
    assert (folder / "out.csv").read_text() == "earlier"
    write(45)
    assert printed(name).prediction.count() == 45


def test_a_small_file_that_cannot_be_read_prints_no_rows():
    saved()
    assert not run("-", text="x,region,weight\noops,EU,60\n", code=2).stdout
