"""A row is read as in training: alone or among others, in any container, and after a trip through JSON."""

import json
import pickle
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pareback as pb
from pareback.data.column import ColumnSchema
from pareback.data.loading import load_table
from pareback.data.streaming import read_batches
from pareback.objectives.regression.formula.terms import Coding
from pareback.objectives.regression.formula.text import readable_formula
from pareback.objectives.regression.formula_reader import read_formula
from pareback.objectives.regression.specification import Roles
from pareback.results.codec import decode, encode

NAN = np.nan
FORMULA = (
    "y ~ bs(x, df=4) + ns(price, 3) + poly(dose, 2):smoker + smoker + scale(day) + region + code + C(visits)"
    " + I(grade == 'Aa') + log(weight) + cc(dose, df=3, constraints='center') + gappy"
)


def through_json(value, hint):
    return decode(json.loads(json.dumps(encode(value), allow_nan=False)), hint, str)


def read_after(training, cells, **options):
    schema = through_json(load_table({"a": training}, **options).column("a").schema, ColumnSchema)
    table = load_table({"a": cells}, schemas={"a": schema}, lenient=True)
    column = table.column("a")
    values = [(*column.levels, None)[code] for code in column.values] if column.levels else column.values
    return values, table.rejected["a"].rows.nonzero()[0].tolist() if table.rejected else []


@pytest.mark.parametrize("copies", [1, 2_000])
@pytest.mark.parametrize(
    ("training", "options", "cells", "values", "rejected"),
    [
        (["1.250,5", "3,5"], {}, ["1.234", "2,5", "NA"], [1234, 2.5, NAN], []),
        (["1.250,5", "3,5"], {}, ["1,234", "7", ""], [1.234, 7, NAN], []),
        (["1.5", "2"], {}, ["1.234", "-1e3", "."], [1.234, -1000, NAN], []),
        (["1.5", "2"], {}, ["1,234", "2,5", "inf", "oops"], [1234, NAN, NAN, NAN], [1, 2, 3]),
        ([1.5, 2], {}, ["1,234", "$3", "4%"], [NAN, 3, NAN], [0, 2]),
        ([1.5, 2], {}, ["1,234", "2,5"], [NAN, 2.5], [0]),
        (["1.5", "2"], {}, ["0,125"], [NAN], [0]),
        (["70 kg", "80 kg"], {}, ["154 lb", "60 kg", "61"], [NAN, 60, 61], [0]),
        (["$70", "$80"], {}, ["€5", "$6"], [NAN, 6], [0]),
        (["1.5", "-99"], {"na_values": ["-99", "x"]}, ["-99.0", "x", "2"], [NAN, NAN, 2], []),
        ([1.5, -99], {"na_values": "-99"}, [-99, 2], [NAN, 2], []),
        ([True, False], {}, ["TRUE", "false", "1"], [1, 0, 1], []),
        (["06:00", "18:00"], {}, ["12:00"], [0.5], []),
        (["13/01/1970"], {}, ["01/02/1970", "1970-01-03", "01/13/1970"], [31, 2, NAN], [2]),
        (["01/13/1970"], {}, ["01/02/1970"], [1], []),
        (["1970-01-01"], {}, ["01/02/1970", "01.02.1970"], [NAN, 31], [0]),
        (["1970-01-01"], {}, ["01/02/1970", "13/01/1970"], [NAN, 12], [0]),
        (["1970-01-01"], {}, ["1970-01-02 12:00:00", ""], [1.5, NAN], []),
        (["1970-01-01"], {}, [19700102], [NAN], [0]),
        ([1.5, 2], {}, [date(1970, 1, 2)], [NAN], [0]),
    ],
)
def test_figures_are_read_as_in_training(training, options, cells, values, rejected, copies):
    found, rows = read_after(training, cells * copies, **options)
    assert_array_equal(found, values * copies)
    assert [row for row in rows if row < len(cells)] == rejected


@pytest.mark.parametrize(
    ("training", "options", "cells", "levels"),
    [
        (["EU", "NA", ""], {"na_values": ""}, ["NA", ""], ["NA", None]),
        (["yes", "no", "NA"], {}, [" Yes", "NO.", "NA", "maybe"], ["yes", "no", None, "maybe"]),
        (["AA", "Aa"], {}, ["Aa", "aa"], ["Aa", "aa"]),
        (["FALSE", "TRUE"], {}, [True, False], ["TRUE", "FALSE"]),
        (["007", "250.1"], {"categorical": "a"}, [7, 250.1, NAN], ["007", "250.1", None]),
        (["4", "250.1"], {"categorical": "a"}, ["4.0", "250.10", "04"], ["4", "250.10", "04"]),
        ([2.5, 4.0], {"categorical": "a"}, ["2.50", "4", "2,5"], ["2.5", "4", "2.5"]),
        ([2**60, 2**60 + 1], {"categorical": "a"}, [2**60 + 1], [str(2**60 + 1)]),
        (["31/01/2024"], {"categorical": "a"}, [date(2024, 1, 31)], ["2024-01-31"]),
        (pd.Categorical([2.0, 1.0]), {}, [1, 2], ["1.0", "2.0"]),
    ],
)
def test_levels_are_read_as_in_training(training, options, cells, levels):
    assert read_after(training, cells, **options) == (levels, [])


def test_a_file_with_the_other_decimal_mark_is_not_guessed_at(tmp_path):
    (path := tmp_path / "new.csv").write_text("a;b\n2;1,5\n1,234;1\n")
    schemas = {"a": ColumnSchema(decimal=".")}
    with pytest.raises(pb.InputError, match=r"'1,234' in row 2.*decimal"):
        load_table(path, schemas=schemas).column("a")
    assert load_table(path, schemas=schemas, decimal=",").column("a").values.tolist() == [2, 1.234]


@pytest.mark.parametrize(
    ("training", "lines", "values"), [(["1,5"], "2,5\n3,5", [2.5, 3.5]), (["7 kg"], "8 kg\n9 kg", [8, 9])]
)
def test_a_file_of_one_known_column(tmp_path, training, lines, values):
    (path := tmp_path / "new.csv").write_text(f"w\n{lines}\n")
    table = load_table(path, schemas=load_table({"w": training}).schemas(["w"]))
    assert table.column("w").values.tolist() == values


def patients(seed, n=90):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=n).round(3),
            "price": rng.integers(900, 3000, n) + rng.choice([0, 0.5], n),
            "dose": rng.uniform(1, 9, n).round(2),
            "weight": rng.integers(50, 99, n),
            "smoker": rng.random(n) < 0.5,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, n), "D"),
            "region": rng.choice(["EU", "NA", "US"], n),
            "code": rng.choice(["007", "250.10", "38"], n),
            "visits": rng.integers(1, 4, n),
            "grade": rng.choice(["AA", "Aa", "aa"], n),
            "gappy": np.where(rng.random(n) < 0.2, NAN, rng.normal(size=n).round(2)),
        }
    )
    return frame.assign(y=frame.x + frame.smoker + rng.normal(size=n))


def as_typed(frame):
    """As someone in Germany would type it."""
    german = str.maketrans(",.", ".,")
    numbers = ("x", "price", "dose", "gappy")
    return frame.assign(
        **{
            name: [f"{v:,}".removesuffix(".0").translate(german) if v == v else "" for v in frame[name]]
            for name in numbers
        },
        weight=frame.weight.astype(str) + " kg",
        smoker=frame.smoker.astype(str).str.upper(),
        day=frame.day.dt.strftime("%d/%m/%Y"),
    )


@pytest.mark.filterwarnings("ignore::pareback.SelectionWarning")
@pytest.mark.parametrize("typed_by_hand", [False, True])
def test_a_row_predicts_the_same_alone_among_others_and_in_any_container(tmp_path, typed_by_hand):
    frame = patients(int(typed_by_hand))
    own = as_typed(frame) if typed_by_hand else frame

    def saved(rows, name):
        path = tmp_path / name
        writers = {
            ".csv": lambda: rows.to_csv(path, index=False, sep=";" if typed_by_hand else ","),
            ".parquet": lambda: rows.to_parquet(path),
            ".xlsx": lambda: rows.to_excel(path, index=False),
        }
        writers[path.suffix]()
        return path

    training = saved(own, "training.csv") if typed_by_hand else frame
    options = {"categorical": "code", "na_values": "", "missing": "indicator"}
    problem = pb.Regression(training, formula=FORMULA, **options).prepare()
    model = pb.select(problem, keep=problem.features).model
    expected = model.predict(training)
    assert np.isfinite(expected).all()
    rng = np.random.default_rng(0)
    for size in (1, 1, 1, 2, 7, 90):
        at = rng.permutation(len(frame))[:size]
        rows, typed = own.iloc[at], frame.iloc[at]
        containers = [
            rows,
            typed,
            typed.to_dict("list"),
            rows.to_dict("records"),
            pa.table(typed),
            pl.from_pandas(typed),
        ]
        containers += [typed.astype({"region": "category", "visits": "category"}), typed.astype({"code": float})]
        containers += [saved(rows, "new.csv"), saved(typed, "new.parquet"), saved(typed, "new.xlsx")]
        containers += [load_table(typed)]
        for container in containers:
            assert_allclose(model.predict(container), expected[at], atol=1e-9, err_msg=str(container))


def learned(formula, frame):
    table = load_table(frame, categorical="code", na_values="")
    return read_formula(formula, table, Roles(table), None).coding.learned(table), table


def matrix(coding, table):
    return coding.matrix(table, table.matrix(coding.plain))


def test_a_coding_goes_to_json_and_back():
    coding, table = learned(FORMULA, patients(2))
    again = through_json(coding, Coding)
    assert (again.names(), again.schemas) == (coding.names(), coding.schemas)
    rows = load_table(patients(2)[:3], schemas=again.schemas)
    assert_allclose(matrix(again, rows), matrix(coding, table)[:3], atol=1e-12)


@pytest.mark.parametrize(
    "text", ["open({path!r}, 'w')", "_0_.tofile({path!r})", "(lambda: 1)()", "log(", "-" * 9_999 + "1"]
)
def test_nothing_in_a_saved_coding_is_run(tmp_path, text):
    coding, table = learned("log(y + 9) ~ log(weight)", patients(2))
    document = encode(coding)
    document["terms"]["log(weight)"]["variables"][0]["transform"]["expression"] = text.format(
        path=str(tmp_path / "ran")
    )
    with pytest.raises(pb.InputError):
        matrix(decode(document, Coding, str), table)
    assert not any(tmp_path.iterdir())


def test_knots_and_centres_are_learnt_again_on_other_rows():
    frame, formula = patients(3), "y ~ ns(x, 3) + center(dose):region + weight"
    coding, table = learned(formula, frame)
    before = matrix(coding, table)
    fold = coding.relearned(pickle.loads(pickle.dumps(table.take(np.arange(40)))))
    assert_array_equal(matrix(fold, table), matrix(learned(formula, frame[:40])[0], table))
    assert_array_equal(matrix(coding, table), before)
    assert coding.learns
    assert not learned("y ~ log(weight) + region", frame)[0].learns


def test_a_file_is_read_in_batches_and_its_bad_rows_are_reported(tmp_path, monkeypatch):
    monkeypatch.setattr("pareback.data.streaming.batch_rows", lambda _: 20)
    frame = patients(4)
    coding, table = learned("y ~ region + log(weight) + x + code", frame)
    new = frame.astype({"x": object}).assign(key="0042")
    new.loc[5, "region"], new.loc[30, "weight"], new.loc[70, "x"] = "Mars", -1, "oops"
    new.to_csv(path := tmp_path / "new.csv", index=False)
    batches = list(read_batches(path, schemas=coding.schemas, lenient=True))
    found = np.vstack([matrix(coding, batch) for batch in batches])
    bad = np.isnan(found).any(axis=1)
    assert bad.nonzero()[0].tolist() == [5, 30, 70]
    assert_array_equal(found[~bad], matrix(coding, table)[~bad])
    reasons = {name: each.reason for batch in batches for name, each in batch.rejected.items()}
    assert list(reasons) == ["region", "log(weight)", "x"]
    assert "'oops' in row 71" in reasons["x"]
    assert len(batches) == 4
    assert batches[-1].to_arrow()["key"][0].as_py() == "0042"


def test_a_formula_is_spelled_for_a_reader():
    frame = patients(5).rename(columns={"x": "birth weight"})
    formula = "y ~ `birth weight` + np.log(Q('dose')) + C(region, Treatment('US')) + I(price ** 2)"
    others = ["strata(site)", "offset(log(years))"]
    assert readable_formula("Surv(t, e)", learned(formula, frame)[0], others, "w") == (
        "Surv(t, e) ~ birth weight + log(dose) + factor(region, reference 'US') + I(price^2) + strata(site)"
        " + offset(log(years)), weighted by w"
    )
