"""Where a table's cells are kept: the interface, and the stores for arrays, dicts and pandas frames.

Files and all other frames are kept by `arrow.ArrowStore`. These stores load Arrow only for cells that are not numbers.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pareback.core.arrays import BoolArray, Feature, FloatArray, IntArray
from pareback.core.errors import InputError, Notice, counted
from pareback.data.column import Occurrences

#: The kinds of NumPy type that hold numbers.
_NUMERIC = "biuf"


class Store(ABC):
    """What a `Table` needs of its source. Columns go by position here."""

    #: The columns' names, or None if they go by position.
    names: Sequence[Feature] | None
    n_rows: int
    #: Which columns are stored as numbers, and so need no reading.
    plain: BoolArray
    #: What reading a file took for granted.
    notices: Sequence[Notice] = ()
    #: A text file's separator, the decimal mark that its numbers show, and the one that its separator implies.
    separator: str | None = None
    decimal: str | None = None
    implied_decimal: str | None = None
    #: The columns that the source marks as something other than data, each with what it is.
    set_aside: Mapping[Feature, str] = {}
    #: For a column whose cells stand for the distinct values of a longer one, by position: where those occur.
    occurrences: Mapping[int, Occurrences] = {}
    #: The names of the file's other tables, and a function that gives the one, if any, with a column of some name.
    other_sheets: Sequence[str] = ()
    sheet_with: Callable[[object], str | None] = staticmethod(lambda name: None)

    @abstractmethod
    def numbers(self, positions: IntArray, stop: int | None = None) -> FloatArray:
        """Some `plain` columns as a (rows, columns) matrix of floats, down to row `stop` if it is given."""

    @abstractmethod
    def cells(self, position: int) -> Any:
        """A column as an Arrow array."""

    def dtype(self, position: int) -> Any:
        """A column's NumPy or pandas type, if it has one. It tells truth values, and whether levels are ranks."""
        return None


class ArrayStore(Store):
    def __init__(self, array: NDArray[Any], names: Sequence[Feature] | None = None) -> None:
        self.names, self.n_rows = names, len(array)
        self.plain = np.full(array.shape[1], array.dtype.kind in _NUMERIC)
        self._array = array

    def numbers(self, positions: IntArray, stop: int | None = None) -> FloatArray:
        return np.asarray(self._array[:stop, _as_slice(positions)], dtype=np.float64)

    def dtype(self, position: int) -> Any:
        return self._array.dtype

    def cells(self, position: int) -> Any:
        return as_arrow(self._array[:, position])


class DictStore(Store):
    def __init__(self, columns: Mapping[Any, Any]) -> None:
        self.names = [as_name(name) for name in columns]
        self._arrays = [
            values if _is_categorical(values) else as_array(values, f"Column {name!r}")
            for name, values in columns.items()
        ]
        self.n_rows = len(self._arrays[0]) if self._arrays and self._arrays[0].ndim else 0
        for name, array in zip(self.names, self._arrays, strict=True):
            if array.ndim != 1:
                raise InputError(f"Column {name!r} must be a flat sequence of values, but its shape is {array.shape}.")
            if len(array) != self.n_rows:
                raise InputError(
                    f"Column {name!r} has {counted(len(array), 'value')}, but {self.names[0]!r} has {self.n_rows:,}. "
                    "Give each column one value for each row."
                )
        self.plain = np.array([array.dtype.kind in _NUMERIC for array in self._arrays], bool)

    def numbers(self, positions: IntArray, stop: int | None = None) -> FloatArray:
        return np.array([self._arrays[position][:stop] for position in positions], dtype=np.float64).T

    def dtype(self, position: int) -> Any:
        return self._arrays[position].dtype

    def cells(self, position: int) -> Any:
        return as_arrow(self._arrays[position])


class SparseStore(Store):
    def __init__(self, matrix: Any) -> None:
        from scipy.sparse import csc_array

        self.matrix, self._dtype = csc_array(matrix, dtype=np.float64), matrix.dtype
        if not self.matrix.has_canonical_format:
            self.matrix = self.matrix.copy()
            self.matrix.sum_duplicates()
        self.names, self.n_rows, self.plain = None, matrix.shape[0], np.ones(matrix.shape[1], dtype=bool)

    def columns(self, positions: IntArray) -> Any:
        """Some columns as a sparse matrix. All of them, in order, take no copy."""
        return self.matrix if np.array_equal(positions, np.arange(len(self.plain))) else self.matrix[:, positions]

    def numbers(self, positions: IntArray, stop: int | None = None) -> FloatArray:
        return np.asarray(self.columns(positions)[:stop].toarray())

    def cells(self, position: int) -> Any:
        return as_arrow(self.numbers(np.array([position]))[:, 0].astype(self._dtype))


class PandasStore(Store):
    def __init__(self, frame: Any, notices: Sequence[Notice] = (), other_sheets: Sequence[str] = ()) -> None:
        names = frame.columns.tolist()
        self.names = names if frame.columns.inferred_type == "string" else [as_name(name) for name in names]
        self.n_rows, self.notices, self.other_sheets = len(frame), notices, other_sheets
        self._frame, self._dtypes = frame, frame.dtypes.tolist()
        self.plain = np.array([dtype.kind in _NUMERIC for dtype in self._dtypes], dtype=bool)

    def numbers(self, positions: IntArray, stop: int | None = None) -> FloatArray:
        frame = self._frame if stop is None else self._frame.iloc[:stop]
        if not np.array_equal(positions, np.arange(len(self.plain))):
            frame = frame.iloc[:, _as_slice(positions)]
        return np.asarray(frame.to_numpy(dtype=np.float64))

    def dtype(self, position: int) -> Any:
        return self._dtypes[position]

    def cells(self, position: int) -> Any:
        return as_arrow(self._frame.iloc[:, position])


def as_array(values: Any, what: str) -> NDArray[Any]:
    """`np.asarray`, but masked cells become NaN. An error calls the values `what`."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        numeric = values.dtype.kind in _NUMERIC
        return np.where(np.ma.getmaskarray(values), np.nan, values.data if numeric else values.data.astype(object))
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError(f"{what} has rows of different lengths. Give every row the same number of values.") from error


def as_name(label: object) -> Feature:
    """A frame's column label as a name. The levels of a pandas MultiIndex are joined by spaces."""
    if isinstance(label, tuple):
        return " ".join(map(str, label)).strip()
    return int(label) if isinstance(label, int | np.integer) and not isinstance(label, bool) else str(label)


def _as_slice(positions: IntArray) -> slice | IntArray:
    """Consecutive positions as a slice, since indexing by one takes no copy."""
    is_run = len(positions) == 1 or (positions[1:] - positions[:-1] == 1).all()
    return slice(int(positions[0]), int(positions[-1]) + 1) if is_run else positions


def _is_categorical(values: Any) -> bool:
    return hasattr(getattr(values, "dtype", None), "categories") and hasattr(values, "factorize")


def as_arrow(values: Any) -> Any:
    """A NumPy or pandas column as an Arrow array."""
    import pyarrow as pa

    if _is_categorical(values):
        declared = getattr(values, "array", values)
        levels = pa.array([str(level) for level in declared.categories], pa.string())
        return pa.DictionaryArray.from_arrays(declared.codes.astype(np.int32), levels, declared.codes < 0, ordered=True)
    if values.dtype.name.startswith("period"):
        values = values.dt.to_timestamp()
    if isinstance(values, np.ndarray) and values.dtype.kind in "Mm":
        values = values.astype(f"{values.dtype.kind}8[us]")
    with suppress(pa.ArrowException, OverflowError, TypeError, UnicodeError):
        if not isinstance((cells := pa.array(values, from_pandas=True)).type, pa.BaseExtensionType):
            return cells
    # Objects of several types, and those such as intervals and UUIDs, read as they would from a file.
    texts = [None if value is None else str(value).encode(errors="replace") for value in values]
    return pa.array(texts, pa.string())
