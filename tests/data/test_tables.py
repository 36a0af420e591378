"""Tables in memory, and writing them."""

from datetime import date
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from pareback import InputError
from pareback.data.loading import load_table
from pareback.data.table import Kind
from pareback.data.writing import check_output, write_columns

COLUMNS = {
    "x": [1 / 3, None, -2e-9],
    "n": [7, 3, None],
    "flag": [True, False, True],
    "money": [Decimal("1.50"), Decimal("2.25"), None],
    "day": [date(1970, 1, 3), None, date(1969, 12, 31)],
    "town": ["b", None, "a"],
}
NUMBERS = [[1 / 3, 7, 1, 1.5, 2], [np.nan, 3, 0, 2.25, np.nan], [-2e-9, np.nan, 1, np.nan, -1]]
MAKERS = {
    "dict": dict,
    "pandas": pd.DataFrame,
    "nullable pandas": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "Arrow-backed pandas": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "Polars": pl.DataFrame,
    "lazy Polars": pl.LazyFrame,
    "Arrow": pa.table,
    "records": lambda columns: pa.table(columns).to_pylist(),
}


def assert_same_values(table):
    assert table.candidates() == (tuple(COLUMNS), {})
    np.testing.assert_array_equal(table.matrix(table.names[:5]), NUMBERS)
    assert {name: column.kind for name, column in table.special(table.names).items()} == {
        "day": Kind.DATE,
        "town": Kind.CATEGORY,
    }
    assert (table.column("town").levels, table.column("town").values.tolist()) == (("a", "b"), [1, -1, 0])


@pytest.mark.parametrize("maker", MAKERS)
def test_every_kind_of_table_reads_the_same(maker):
    table = load_table(MAKERS[maker](COLUMNS))
    assert_same_values(table)
    assert [name for name in table.names if table.column(name).boolean] == ["flag"]


def test_a_large_pandas_frame_with_gaps_and_text():
    frame = pd.concat([pd.DataFrame(COLUMNS).convert_dtypes()] * 20_000)
    np.testing.assert_array_equal(load_table(frame).matrix(["flag", "x", "n"])[:3], np.array(NUMBERS)[:, [2, 0, 1]])


def test_a_float_array_is_not_copied():
    X = np.random.default_rng(0).normal(size=(6, 4))
    table = load_table(X)
    assert table.candidates(used=[3]) == ((0, 1, 2), {})
    assert np.shares_memory(table.matrix((0, 1, 2)), X)
    np.testing.assert_array_equal(
        table.take(np.array([4, 1, 1])).take(np.array([0, 2])).matrix([3, 0]), X[[4, 1]][:, [3, 0]]
    )


def test_masked_structured_and_object_arrays():
    assert load_table(np.ma.masked_equal([[5, 2], [9, 4]], 9)).column(0).missing.tolist() == [False, True]
    assert load_table(np.array([(1.5, "a")], dtype="f8,U1")).column("f1").levels == ("a",)
    mixed = load_table(np.array([[1.5, "a"], ["2.5", 3], [None, "a"]], dtype=object))
    np.testing.assert_array_equal(mixed.column(0).values, [1.5, 2.5, np.nan])
    assert mixed.column(1).levels == ("3", "a")


def test_a_declared_category_keeps_its_order_and_its_spellings():
    levels, cells = ["low", "unused", "LOW", "1"], ["1", "low", "LOW", None]
    for frame in (
        pd.DataFrame({"a": pd.Categorical(cells, levels)}),
        {"a": pd.Categorical(cells, levels)},
        pl.DataFrame({"a": pl.Series(cells, dtype=pl.Enum(levels))}),
    ):
        column = load_table(frame).column("a")
        assert (column.levels, column.values.tolist()) == (("low", "LOW", "1"), [2, 0, 1, -1])


def test_times_are_days_and_nested_values_are_left_out():
    frame = pd.DataFrame(
        {
            "at": pd.to_datetime(["1970-01-02 07:00"]).tz_localize("Europe/Paris"),
            "took": pd.to_timedelta(["36h"]),
            "month": pd.PeriodIndex(["1970-02"], freq="M"),
            "tags": [["a", "b"]],
        }
    )
    table = load_table(frame)
    names, left_out = table.candidates()
    assert table.matrix(names).tolist() == [[1.25, 1.5, 31]]
    assert list(left_out) == ["tags"]


def test_incomplete_rows_are_not_confused_with_overflow():
    table = load_table(np.array([[1e308, 1e308], [np.nan, 1], [1, 2]]))
    assert table.incomplete(table.matrix(table.names), table.names).tolist() == [False, True, False]


def test_names_are_found_in_any_letter_case():
    table = load_table({"Sale Price": [1], "x": [2], "X": [3], "ab": [4], "AB": [5]})
    assert [table.find(name) for name in ("sale_price", "x", "X")] == ["Sale Price", "x", "X"]
    with pytest.raises(InputError, match="could be any of 'ab', 'AB'"):
        table.find("Ab")
    with pytest.raises(InputError, match=r"no target 'saleprice'. Did you mean 'Sale Price'"):
        table.find("saleprice", "target")
    with pytest.raises(InputError, match="another role"):
        table.candidates(["x", "ab"], used=["x"])


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (np.empty((0, 3)), {}, "no rows"),
        (np.ones(3), {}, "rows and columns"),
        ([[1, 2], [3]], {}, "different lengths"),
        ({"a": [1, 2], "b": [1]}, {}, "'b' has 1 value"),
        (None, {}, "not NoneType"),
        (COLUMNS, {"categorical": "twon"}, "Did you mean 'town'"),
        (COLUMNS, {"decimal": ";"}, "`decimal` must be"),
        (COLUMNS, {"encoding": "klingon"}, "no encoding"),
    ],
)
def test_bad_input_is_refused(source, options, message):
    with pytest.raises(InputError, match=message):
        load_table(source, **options)


@pytest.mark.parametrize("ending", [".csv", ".TSV", ".csv.gz", ".parquet", ".xlsx"])
def test_what_is_written_reads_back(tmp_path, ending):
    write_columns(load_table(COLUMNS), list(COLUMNS), tmp_path / f"out{ending}")
    assert_same_values(load_table(tmp_path / f"out{ending}"))
    assert len(list(tmp_path.iterdir())) == 1


def test_text_is_never_written_as_a_formula(tmp_path):
    cells = ["=1+1", "@cmd", "-2+3", "{=A1}", "+"]
    table = load_table({"=cmd": cells, "n": [-1] * 5})
    write_columns(table, table.names, tmp_path / "out.csv")
    lines = (tmp_path / "out.csv").read_text().splitlines()
    assert lines == ["'=cmd,n", "'=1+1,-1", "'@cmd,-1", "'-2+3,-1", "{=A1},-1", "+,-1"]
    write_columns(table, table.names, tmp_path / "out.xlsx")
    written = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in written] == [(text, "s") for text in ["=cmd", *cells]]


def test_a_bad_output_path_is_refused(tmp_path):
    (source := tmp_path / "in.csv").write_text("a,b\n1,2\n")
    with pytest.raises(InputError, match="it is an input"):
        write_columns(load_table(source), ["a"], source)
    assert source.read_text() == "a,b\n1,2\n"
    with pytest.raises(InputError, match="input folder"):
        check_output(tmp_path / "out.parquet", [tmp_path])
    with pytest.raises(InputError, match="ending must be"):
        check_output(tmp_path / "out.docx")
    with pytest.raises(InputError, match="folder does not exist"):
        check_output(tmp_path / "nowhere" / "out.csv")
    with pytest.raises(InputError, match="a sheet holds"):
        check_output(tmp_path / "out.xlsx", table=load_table(np.broadcast_to(0.0, (1 << 20, 1))))


def test_a_workbook_takes_no_text_for_its_own_markup(tmp_path):
    texts = ["<r><t>other</t></r>", "<r>&</r>"]
    write_columns(load_table({"note": texts}), ["note"], tmp_path / "rows.xlsx")
    assert pd.read_excel(tmp_path / "rows.xlsx", engine="openpyxl")["note"].tolist() == texts
