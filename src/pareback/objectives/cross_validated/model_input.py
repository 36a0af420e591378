"""Turning any table into the one that a fitted estimator takes, and predicting it.

Each cell is read on its own, by the schema of its column, and is then given the type that the column had in fitting. So
a row's prediction depends neither on the rows beside it nor on their container. All of this goes to JSON and back.
"""

from __future__ import annotations

import warnings
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from pareback.core.arrays import Feature, FloatArray, IntArray
from pareback.core.errors import InputError, Notice, SelectionWarning
from pareback.core.text import shortened
from pareback.data.column import DAYS, Column, ColumnSchema, Kind, label_of
from pareback.data.layouts import Layouts, with_layout
from pareback.data.loading import load_table
from pareback.data.table import Table
from pareback.objectives.cross_validated.offsets import read_offset, with_offset
from pareback.objectives.cross_validated.rows import Rows, is_table, take_columns, take_rows
from pareback.results.columns import as_matrix, check_width, is_array

#: Text with more distinct values than this, and than half its rows, is free text or an ID and has no levels to keep.
_FEW_LEVELS = 20
#: A float holds any smaller integer exactly.
_EXACT = 2**53
_NUMBERS = ColumnSchema()


@dataclass(frozen=True)
class InputColumn:
    """One column of the table that the estimator was fitted to."""

    name: Feature
    #: Its place among all the search's features.
    position: int
    #: The label that the estimator knows it by.
    label: Any
    #: The pandas type of its values, or of its levels if it `is_categorical`.
    dtype: str
    #: None for cells that no schema holds exactly, such as free text or lists. They are passed on as they come.
    schema: ColumnSchema | None = _NUMBERS
    #: The values of a categorical column's levels, or of those of a column of text.
    levels: tuple[Any, ...] = ()
    is_categorical: bool = False
    is_ordered: bool = False
    #: What a gap becomes, if the estimator cannot take one.
    fill: float | str | None = None
    #: Whether gaps were None and not NaN, which encoders tell apart.
    gaps_are_none: bool = False

    @classmethod
    def of(cls, name: Feature, position: int, cells: Any) -> InputColumn:
        """`cells` is the pandas column."""
        column, dtype = cls(name, position, cells.name, str(cells.dtype)), cells.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            levels = tuple(dtype.categories.tolist())
            column = replace(column, dtype=str(dtype.categories.dtype), is_categorical=True, is_ordered=dtype.ordered)
            return replace(column, schema=ColumnSchema(Kind.CATEGORY, tuple(map(str, levels))), levels=levels)
        if dtype.kind in "biuf":
            # Reading refuses an infinity, and rounds a long integer.
            sizes = np.abs(cells.to_numpy(dtype=float, na_value=np.nan))
            return (
                replace(column, schema=None) if (sizes >= (np.inf if dtype.kind == "f" else _EXACT)).any() else column
            )
        if dtype.kind in "Mm":
            return replace(column, schema=ColumnSchema(Kind.DATE) if dtype.kind == "M" else ColumnSchema(unit=DAYS))
        gaps = cells.isna()
        is_labels = pd.api.types.infer_dtype(cells) in ("string", "boolean")
        if not is_labels or len(levels := tuple(cells[~gaps].unique().tolist())) > max(_FEW_LEVELS, len(cells) / 2):
            return replace(column, schema=None)
        schema = ColumnSchema(Kind.CATEGORY, tuple(map(str, levels)))
        return replace(column, schema=schema, levels=levels, gaps_are_none=next(iter(cells[gaps]), 0) is None)

    def values(self, table: Table, name: Feature, source: Any) -> Any:
        """The column `name` of `table`, which was read from `source`, as the estimator takes it."""
        if self.schema is None:
            (at,) = table.positions([name]).tolist()
            cells = source.iloc[:, at] if isinstance(source, pd.DataFrame) else table.store.cells(at).to_pandas()
            with suppress(TypeError, ValueError):
                cells = cells.astype(self.dtype)
            return cells.reset_index(drop=True)
        column = table.column(name)
        if column.kind is Kind.CATEGORY:
            return self._categories(column, table.notices) if self.is_categorical else self._labels(column)
        numbers, dtype = pd.Series(column.values), pd.api.types.pandas_dtype(self.dtype)
        if self.fill is not None:
            unread = table.rejected[name].rows if name in table.rejected else False
            if (column.missing > unread).any():
                table.notices.append(Notice(f"{name!r} had no gaps in fitting. Its median stands in for them.", True))
            numbers = numbers.fillna(self.fill)
        if dtype.kind in "Mm":
            return _times(column.values, dtype)
        with suppress(TypeError, ValueError):  # Integers stay floats if one is missing, or is not whole.
            cast = numbers.astype(dtype)
            if dtype.kind == "f" or np.array_equal(cast.to_numpy(float, na_value=np.nan), numbers, equal_nan=True):
                return cast
        return numbers

    def _categories(self, column: Column, notices: list[Notice]) -> Any:
        codes = column.codes_in(list(map(str, self.levels)))
        if (unseen := codes == -2).any():
            first = shortened(column.levels[column.values[unseen.argmax()]], 40)
            text = f"{column.name!r} has levels that the model has not seen, such as {first!r}. They count as missing."
            notices.append(Notice(text, serious=True))
        levels = self.levels if self.fill is None else tuple(dict.fromkeys([*self.levels, self.fill]))
        codes[codes < 0] = -1 if self.fill is None else levels.index(self.fill)
        return pd.Series(pd.Categorical.from_codes(codes, pd.Index(levels, dtype=self.dtype), self.is_ordered))

    def _labels(self, column: Column) -> Any:
        """A new level is passed on as text, for the estimator's own encoder to judge."""
        known = [*self.levels, *column.levels[len(self.levels) :], None if self.gaps_are_none else np.nan]
        return pd.Series(np.array(known, dtype=object)[column.values], dtype=self.dtype)


def _times(days: FloatArray, dtype: Any) -> Any:
    """Days as durations, or as moments since 1970. A float holds them to the microsecond for 2¹⁵ days."""
    micros = np.where(abs(days) < 2**15, np.round(days * 86_400e6), 1000 * np.round(days * 86_400e3))
    times = pd.Series(micros.astype(f"{dtype.kind}8[us]"))
    is_zoned = getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None) is not None
    return (times.dt.tz_localize("UTC") if is_zoned else times).astype(dtype)


@dataclass(frozen=True, kw_only=True)
class ModelInput:
    """The columns that a fitted estimator takes, and how to find them in other rows."""

    container: Literal["array", "sparse", "pandas", "polars", "pyarrow"]
    columns: tuple[InputColumn, ...]
    #: How many features the search had.
    width: int
    #: For Polars and Arrow, the columns' Arrow schema, in base 64.
    arrow_schema: str = ""
    has_offset: bool = False
    #: The target's classes, if the estimator knows them by their positions.
    classes: tuple[Any, ...] = ()
    layouts: Layouts = field(default_factory=dict)

    @classmethod
    def of(cls, rows: Rows, positions: IntArray) -> ModelInput:
        """The input of an estimator that is fitted to the columns of `rows` at `positions`."""
        X, width, places = rows.X, len(rows.features), positions.tolist()
        if sparse.issparse(X) or (not is_table(X) and rows.numbers is not None):
            columns = tuple(InputColumn(at, at, at, str(X.dtype)) for at in places)
            return cls(container="sparse" if sparse.issparse(X) else "array", columns=columns, width=width)
        if isinstance(X, pd.DataFrame) and rows.numbers is not None and (abs(rows.numbers[:, places]) < _EXACT).all():
            # Looking at each pandas column in turn would take a tenth of a small search's time.
            labels, dtypes = X.columns.tolist(), X.dtypes.tolist()
            columns = tuple(InputColumn(rows.features[at], at, labels[at], str(dtypes[at])) for at in places)
            return cls(container="pandas", columns=columns, width=width)
        whole, taken = cls(container="pandas", columns=(), width=width), take_columns(X, positions)
        if not is_table(X):
            whole, taken = replace(whole, container="array"), pd.DataFrame(taken, columns=places).infer_objects()
        elif not isinstance(X, pd.DataFrame):
            frame = nw.from_native(taken, eager_only=True)
            cells = frame.to_arrow()
            schema, taken = b64encode(cells.schema.serialize()).decode(), cells.to_pandas(date_as_object=False)
            whole = replace(
                whole, container="polars" if frame.implementation.is_polars() else "pyarrow", arrow_schema=schema
            )
        named = zip(places, taken.items(), strict=True)
        return replace(whole, columns=tuple(InputColumn.of(rows.features[at], at, cells) for at, (_, cells) in named))

    def part(self, positions: IntArray) -> ModelInput:
        """The input of some of the columns of a pandas table that has them all."""
        return replace(self, columns=tuple(self.columns[at] for at in positions.tolist()))

    def predict(self, model: Any, method: str, data: Any, *, offset: Any = None, **reading: Any) -> Any:
        """The outcome of one of the model's methods on any table. `reading` has options for a file."""
        if is_array(data):
            data = as_matrix(data, self.width)
            if self._is_matrix and data.dtype.kind in "biuf":
                numbers = take_columns(data.tocsr() if sparse.issparse(data) else data, self._positions)
                return self._call(model, method, self._matrix(numbers), offset)
        table = self._located(load_table(data, **self._options(data, reading)))
        X = self.read(table, data)
        for notice in table.notices:
            if notice.serious:
                warnings.warn(notice.text, SelectionWarning, stacklevel=3)
        return self._call(model, method, X, offset)

    def predict_batches(self, model: Any, path: str, **reading: Any) -> Iterator[tuple[Table, dict[str | None, Any]]]:
        """Each batch of a file, with Arrow arrays of its predictions, under None, and of each class's probability.

        Several targets go by their numbers. A row with a cell that cannot be read gets nulls.
        """
        import pyarrow as pa

        from pareback.data.streaming import read_batches

        classes = self.classes or list(getattr(model, "classes_", ()))
        for batch in read_batches(path, lenient=True, **self._options(path, reading)):
            X = self.read(table := self._located(batch), path)
            unread = np.logical_or.reduce([np.zeros(table.n_rows, bool), *(it.rows for it in table.rejected.values())])
            # A batch with no row to predict still needs its columns, so one row stands in.
            rows = np.flatnonzero(~unread) if not unread.all() else np.zeros(1, np.intp)
            X = take_rows(X, rows) if unread.any() else X
            values = np.asarray(self._call(model, "predict", X, None)).reshape(len(rows), -1).T
            labels: list[str | None] = [None] if len(values) == 1 else [str(at + 1) for at in range(len(values))]
            columns = dict(zip(labels, values, strict=True))
            if len(values) == 1 and hasattr(model, "predict_proba") and classes:
                shares = self._call(model, "predict_proba", X, None).T
                columns |= zip(map(label_of, np.array(classes).tolist()), shares, strict=True)
            places = pa.array((~unread).cumsum() - 1, mask=unread)
            yield table, {label: pa.array(each, from_pandas=True).take(places) for label, each in columns.items()}

    @property
    def schemas(self) -> dict[Feature, ColumnSchema]:
        return {column.name: column.schema for column in self.columns if column.schema}

    def read(self, table: Table, source: Any = None) -> Any:
        """The estimator's input from a table that was read by `schemas`. What is doubtful goes to its notices."""
        if not self.columns:
            return np.empty((table.n_rows, 0))
        names = self._names(table)
        cells = [column.values(table, name, source) for column, name in zip(self.columns, names, strict=True)]
        # JSON turns a label of several levels into a list.
        labels = [tuple(each.label) if isinstance(each.label, list) else each.label for each in self.columns]
        frame = pd.concat(cells, axis=1).set_axis(pd.Index(labels), axis=1)
        if self.container == "pandas":
            return frame
        if self.container in ("array", "sparse"):
            return self._matrix(frame.to_numpy(float)) if self._is_matrix else frame.to_numpy(object)
        import pyarrow as pa

        fitted = pa.ipc.read_schema(pa.py_buffer(b64decode(self.arrow_schema)))
        arrays = pa.Table.from_pandas(frame, preserve_index=False)
        for at, wanted in enumerate(fitted):
            with suppress(pa.ArrowException):
                arrays = arrays.set_column(at, wanted, arrays[at].cast(wanted.type))
        return nw.from_arrow(arrays, backend=self.container).to_native()

    @property
    def _positions(self) -> IntArray:
        return np.array([column.position for column in self.columns], dtype=np.intp)

    @property
    def _is_matrix(self) -> bool:
        """Whether the estimator takes a matrix of numbers."""
        dtypes = {column.dtype for column in self.columns}
        is_numeric = all(pd.api.types.pandas_dtype(dtype).kind in "biuf" for dtype in dtypes)
        return self.container in ("array", "sparse") and is_numeric

    def _matrix(self, numbers: Any) -> Any:
        """Numbers, dense or sparse, as the fitted ones were. For XGBoost, a zero that is not stored is missing."""
        if not self.columns:
            return np.empty(numbers.shape)
        numbers = numbers.astype(np.float32) if {each.dtype for each in self.columns} == {"float32"} else numbers
        if self.container == "sparse":
            return sparse.csr_matrix(numbers)
        return numbers.toarray() if sparse.issparse(numbers) else numbers

    def _options(self, data: Any, reading: dict[str, Any]) -> dict[str, Any]:
        return with_layout(self.layouts, data, reading | {"schemas": self.schemas}, self.schemas)

    def _goes_by_position(self, table: Table) -> bool:
        """Names are used if both the table and the fitted one have them."""
        return table.store.names is None or self.container in ("array", "sparse")

    def _names(self, table: Table) -> list[Feature]:
        """The name that each column has in `table`."""
        if not self._goes_by_position(table):
            return [table.find(column.name) for column in self.columns]
        check_width(len(table.names), self.width)
        return [table.names[column.position] for column in self.columns]

    def _located(self, table: Table) -> Table:
        """The table, with the schemas on the right columns even if those go by position."""
        if not self._goes_by_position(table):
            return table
        pairs = zip(self._names(table), self.columns, strict=True)
        located = table.read_by(replace(table.reading, schemas={name: it.schema for name, it in pairs if it.schema}))
        located.first_row = table.first_row
        return located

    def _call(self, model: Any, method: str, X: Any, offset: Any) -> Any:
        if self.has_offset != (offset is not None):
            raise InputError(
                "The model was fitted with an offset. In Python, give one for these rows in `offset`."
                if self.has_offset
                else "The model was fitted with no offset. Leave it out."
            )
        if not hasattr(model, method):
            raise InputError(f"{type(model).__name__} has no {method} method.")
        if offset is not None:
            model = with_offset(model, read_offset(offset, model, X.shape[0]))
        try:
            values = getattr(model, method)(X)
        except ValueError as error:
            raise InputError(f"The model cannot predict these rows. {error}") from error
        return np.array(self.classes)[values] if self.classes and method == "predict" else values
