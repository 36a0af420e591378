"""Reading Arrow cells as columns. Every file, and every column that is not stored as numbers, comes through here.

`read_cells` infers a column's schema. `conform` reads by a schema that is known, so that a cell's value never depends
on the cells beside it. Arrow imports pandas as soon as it converts Python values or calls `to_numpy`, so inferring
does neither.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from charset_normalizer import from_bytes
from numpy.typing import NDArray

from pareback.core.arrays import BoolArray, Feature, FloatArray, IntArray
from pareback.core.errors import InputError
from pareback.core.text import shortened
from pareback.data.column import (
    DAYS,
    TRUTHS,
    Column,
    ColumnSchema,
    Kind,
    Occurrences,
    find_levels,
    label_of,
    level_codes,
)
from pareback.data.eligibility import infinite_value
from pareback.data.options import Reading, numbers_among
from pareback.data.parsing import dates, numerals
from pareback.data.parsing.kinds import MISSING, NO_NUMBER, PADDING, Labels, interpret
from pareback.data.stores import Store

_PER_DAY = {"s": 86_400, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}
_NUMERIC = {pa.type_for_alias(alias).id for alias in ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8")}
_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
_TEXT = {kind.id for kind in (pa.string(), pa.binary(), *_VIEWS, *_VIEWS.values())}
# Cells converted at a time: few enough to stay in the processor's cache.
_BLOCK_CELLS = 1 << 17
# From so many rows, it pays to let Arrow try the cells first.
_MANY_ROWS = 2_000
_Reject = Callable[[Feature, BoolArray, str], None]


class ArrowStore(Store):
    def __init__(self, table: Any, decimal: str | None = None, names: Any = None) -> None:
        self.names, self.n_rows = names or table.schema.names, table.num_rows
        self.plain = np.array([kind.id in _NUMERIC for kind in table.schema.types], dtype=bool)
        self.table, self.decimal = table, decimal
        index = (table.schema.pandas_metadata or {}).get("index_columns", ())
        self.set_aside = {name: "saved index" for name in index if isinstance(name, str)}

    def numbers(self, positions: IntArray, stop: int | None = None) -> FloatArray:
        table = self.table.select(positions.tolist())
        return side_by_side(table if stop is None else table.slice(0, stop))

    def cells(self, position: int) -> Any:
        return self.table.column(position)


def read_cells(
    cells: Any,
    name: Feature,
    reading: Reading,
    as_category: bool,
    decimal: str | None = None,
    occurrences: Occurrences | None = None,
) -> Column:
    """An Arrow array of any type as a column, whose kind is inferred.

    `decimal` is the mark that the file's other numbers show. With `occurrences`, the cells are the distinct values of a
    longer column.
    """
    if as_category and (pa.types.is_integer(cells.type) or pa.types.is_decimal(cells.type)):
        cells = cells.cast(pa.string())  # as floats, long codes would merge
    kind = cells.type
    if pa.types.is_dictionary(kind):
        encoded = whole(cells)
        return declared_category(name, codes_of(encoded), encoded.dictionary.to_pylist(), kind.ordered, reading)
    if is_text(kind):
        codes, texts = distinct_texts(cells, reading)
        counts = np.bincount(codes + 1, occurrences and occurrences.counts, len(texts) + 1)[1:].astype(np.intp)
        return interpret(Labels(name, texts, counts, codes, occurrences), reading, as_category, decimal).take(codes)
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return Column(name, ColumnSchema(Kind.DATE, date_order=reading.date_order), _days(cells))
    if pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
        return Column(name, ColumnSchema(unit=DAYS), _days(cells))
    try:
        return Column(name, ColumnSchema(missing=reading.na_values, boolean=pa.types.is_boolean(kind)), floats(cells))
    except pa.ArrowException:
        return Column(name, ColumnSchema(), np.full(len(cells), np.nan), unfit=f"values of type {kind}")


def declared_category(
    name: Feature, codes: NDArray[Any], levels: Sequence[Any], ordered: bool, reading: Reading
) -> Column:
    """A column whose source calls it categorical. Levels that no row has are dropped."""
    # Levels that are floats are spelled as Python does it: -99 as -99.0, and a single's -99.9 as -99.90000152587891.
    spelled = (str(each if each % 1 == 0 else float(np.float32(each))) for each in numbers_among(reading.na_values))
    markers = reading.na_values and tuple(dict.fromkeys([*reading.na_values, *spelled]))
    levels = [None if level is None or str(level) in (markers or ()) else str(level) for level in levels]
    in_use = np.bincount(codes.astype(np.intp) + 1, minlength=len(levels) + 1)[1:].nonzero()[0].tolist()
    kept = dict.fromkeys(level for code in in_use if (level := levels[code]) is not None)
    schema = ColumnSchema(Kind.CATEGORY, tuple(kept if ordered else sorted(kept)), markers, ordered=ordered)
    return Column(name, schema, level_codes(levels, schema.levels)[codes], stored_as_category=True)


def missing_numbers(markers: Iterable[str] | None, kind: Any) -> list[float]:
    """The markers that are numbers, as cells of an Arrow type hold them: in single precision, -99.9 is -99.9000015."""
    precision = f"f{kind.bit_width // 8}" if pa.types.is_floating(kind) else "f8"
    with np.errstate(over="ignore"):
        return list(map(float, np.array(numbers_among(markers), precision)))


def is_text(kind: Any) -> bool:
    return kind.id in _TEXT


def distinct_texts(cells: Any, reading: Reading) -> tuple[IntArray, list[str]]:
    """Each row's position among the distinct texts, or -1, and those texts."""
    encoded = whole(cells.cast(_VIEWS.get(cells.type, cells.type)).dictionary_encode())
    texts = encoded.dictionary.to_pylist()
    if texts and isinstance(texts[0], bytes):
        texts = decode(b"\n".join(text.replace(b"\n", b" ") for text in texts), reading.encoding)[0].split("\n")
    return codes_of(encoded), texts


def decoded(cells: Any) -> Any:
    """One array of plain values, since Arrow has few kernels for dictionaries and views."""
    cells = whole(cells)
    cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    return cells.cast(_VIEWS.get(cells.type, cells.type))


def floats(cells: Any) -> FloatArray:
    """An Arrow array of numbers or truth values as floats, with NaN for null."""
    cells = cells.cast(pa.string()) if pa.types.is_decimal(cells.type) else cells  # or 0.3 may be off by a bit
    numeric = cells if cells.type.id in _NUMERIC else cells.cast(pa.float64())
    return side_by_side(pa.Table.from_arrays([numeric], [""]))[:, 0]


def side_by_side(table: Any) -> FloatArray:
    """A table of numbers as a (rows, columns) matrix of floats, with NaN for null."""
    matrix, start = np.empty(table.shape, order="F"), 0
    for batch in filter(len, table.to_batches(max(_BLOCK_CELLS // table.num_columns, 1024))):
        matrix[start : start + len(batch)] = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()
        start += len(batch)
    return matrix


def whole(cells: Any) -> Any:
    """A chunked array as one array."""
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def codes_of(encoded: Any) -> IntArray:
    """The positions that a dictionary array holds, with -1 for null."""
    indices = encoded.indices
    return (np.fmax(floats(indices), -1) if indices.null_count else np.from_dlpack(indices)).astype(np.intp)


def _days(cells: Any) -> FloatArray:
    """Dates and moments as days since 1970; times and durations as days."""
    kind = cells.type
    per_day = 1 if pa.types.is_date32(kind) else _PER_DAY[getattr(kind, "unit", "ms")]
    return floats(cells.cast(pa.int32() if kind.bit_width == 32 else pa.int64())) / per_day


def decode(data: bytes, encoding: str | None) -> tuple[str, str]:
    """Bytes as text, and the name of the encoding: the one given, or else the one found."""
    if encoding:
        try:
            return data.decode(encoding).removeprefix("\ufeff"), encoding
        except UnicodeError:
            raise unreadable(encoding) from None
    # A table has too few words to be judged as prose, so the library is given no sample to judge: it takes the
    # strictest that fits of the encodings that spreadsheets commonly save. Other code pages must be named.
    options: dict[str, Any] = {"steps": 1, "chunk_size": 1, "threshold": 1e9, "preemptive_behaviour": False}
    match = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], **options).best()
    if match is None:
        raise unreadable("UTF-8")
    return str(match), match.encoding


def unreadable(encoding: str) -> InputError:
    return InputError(f"The text cannot be read as {encoding}. Save it as UTF-8, or name its `encoding`.")


def conform(
    store: Store, position: int, name: Feature, schema: ColumnSchema, reading: Reading, first_row: int, reject: _Reject
) -> Column:
    """Read the column at `position` by its schema, which an option in `reading` overrides.

    Rows that cannot be read are missing in it, and go to `reject` with a message about the first. A category has the
    schema's levels, followed by any new ones. `first_row` is how many rows came before this batch.
    """
    cells = decoded(store.cells(position))
    # Where the file's decimal mark is not the schema's, 1,234 could be either.
    marks = reading.decimal or {schema.decimal, store.decimal} - {None} or store.implied_decimal or ".,"
    schema = replace(schema, date_order=reading.date_order or schema.date_order)
    if schema.kind is Kind.CATEGORY and (schema.levels_of is None or not is_text(cells.type)):
        return _levels(cells, name, schema, reading)
    figures = replace(schema, kind=schema.levels_of or schema.kind)
    markers = (*(schema.missing or ()), *(reading.na_values or ()))
    if is_text(cells.type):
        values, unread = _figures(cells, figures, "".join(map(str, marks)), markers, reading)
    else:
        found = read_cells(cells, name, reading, False)
        is_other = found.kind is not figures.kind or found.unfit is not None
        values, unread = found.values, ~found.missing & is_other
    unread |= np.isinf(values)
    column = Column(
        name, figures, np.where(unread | np.isin(values, missing_numbers(markers, cells.type)), np.nan, values)
    )
    if schema.kind is Kind.CATEGORY:
        column = column.as_category()
        column = _with_levels(name, schema, column.values, column.levels)
    if unread.any():
        at = int(unread.argmax())
        complaint = _complaint(name, figures, cells[at].as_py(), first_row + at)
        reject(name, unread, infinite_value(name, first_row + at) if np.isinf(values[at]) else complaint)
    return column


def _complaint(name: Feature, schema: ColumnSchema, cell: object, row: int) -> str:
    found = f"{shortened(cell, 40)!r} in row {row + 1:,}"
    if schema.kind is Kind.DATE and not schema.date_order and dates.looks_like_date(str(cell)):
        return dates.open_order(name, found)
    if schema.kind is Kind.DATE:
        wanted, option = f"dates in the order {schema.date_order}" if schema.date_order else "dates", "date_order"
    else:
        wanted, option = f"numbers in {schema.unit!r}" if schema.unit else "numbers", "decimal"
    return (
        f"Column {name!r} must hold {wanted}, but has {found}. "
        f"Correct it, or give `{option}` if it is written in another way, or `na_values` if it means missing."
    )


def _levels(cells: Any, name: Feature, schema: ColumnSchema, reading: Reading) -> Column:
    """Cells of any type as a category, with the schema's levels first."""
    markers = {"", *(MISSING if schema.missing is None else schema.missing), *(reading.na_values or ())}
    if is_text(cells.type):
        codes, texts = distinct_texts(cells, reading)
        levels = set(schema.levels)
        labels = [text if text in levels else text.strip(PADDING) for text in texts]
    else:
        own = read_cells(cells, name, Reading(na_values=tuple(markers - set(schema.levels))), True)
        if own.unfit:
            raise InputError(f"Column {name!r} must hold levels, but has {own.unfit}. Give them as text.")
        own = own.as_category()
        codes, labels = own.values, list(own.levels)
        markers.update(map(label_of, missing_numbers(markers, cells.type)))
        # A frame holds as 7 the code that a file wrote as 007.
        values = _numbers(numerals.plain_text(schema.levels), schema, schema.decimal or ".").tolist()
        spelled = list(map(label_of, values))
        if absent := set(labels).difference(schema.levels):
            level_of = {label: schema.levels[spelled.index(label)] for label in absent if spelled.count(label) == 1}
            labels = [level_of.get(label, label) for label in labels]
    markers.difference_update(schema.levels)
    return _with_levels(name, schema, codes, [None if label in markers else label for label in labels])


def _with_levels(name: Feature, schema: ColumnSchema, codes: IntArray, labels: Sequence[str | None]) -> Column:
    """The category in which code i stands for `labels[i]`. A label that spells none of the levels is a new one."""
    given = [label for label in labels if label is not None]
    meant: dict[str | None, str] = {
        label: level or label for label, level in zip(given, find_levels(schema.levels, given), strict=True)
    }
    schema = replace(schema, levels=tuple(dict.fromkeys([*schema.levels, *meant.values()])))
    return Column(name, schema, level_codes(map(meant.get, labels), schema.levels)[codes])


def _figures(
    cells: Any, schema: ColumnSchema, marks: str, markers: Sequence[str], reading: Reading
) -> tuple[FloatArray, BoolArray]:
    """Texts as numbers or dates, and which of them are neither that nor missing."""
    if len(cells) >= _MANY_ROWS and (schema.kind is Kind.DATE or len(marks) == 1):
        with suppress(pa.ArrowException):
            return _cast(cells, schema.kind, marks, markers), np.zeros(len(cells), dtype=bool)
    codes, texts = distinct_texts(cells, reading)
    texts = [text.strip(PADDING) for text in texts]
    present = np.array([text.lower() not in NO_NUMBER and text not in markers for text in texts], dtype=bool)
    texts = numerals.plain_text(texts)
    if schema.kind is Kind.DATE:
        values = _agreed(list(dates.readings(texts, schema.date_order).values()))
    else:
        values = _numbers(texts, schema, marks)
    unread = np.append(present & np.isnan(values), False)
    return np.append(np.where(present, values, np.nan), np.nan)[codes], unread[codes]


def _cast(cells: Any, kind: Kind, mark: str, markers: Sequence[str]) -> FloatArray:
    """Let Arrow parse the cells. Raises `ArrowInvalid` unless each is missing, a plain number, or an ISO date."""
    import pyarrow.compute as pc

    cells = pc.if_else(pc.is_in(cells, pa.array([*MISSING, *markers], cells.type)), None, cells)
    if kind is Kind.NUMBER and mark == ",":
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    return _days(cells.cast(pa.timestamp("us"))) if kind is Kind.DATE else floats(cells.cast(pa.float64()))


def _numbers(texts: Sequence[str], schema: ColumnSchema, marks: str) -> FloatArray:
    """Texts as numbers in the schema's unit, with NaN where a text is none, or differs by which of `marks` is taken."""
    texts = numerals.with_zeros([TRUTHS.get(text.lower(), text) for text in texts])
    forms = numerals.forms_of(texts)
    values = _agreed([numerals.values_of(texts, forms, mark) for mark in marks])
    units = {form.unit for form in forms if form} - {"", schema.unit}
    if others := {unit for unit in units if schema.unit or not numerals.is_currency(unit)}:
        values[np.array([form is not None and form.unit in others for form in forms]) & (values != 0)] = np.nan
    return np.where(np.isnan(values), dates.times_of_day(texts), values) if schema.unit == DAYS else values


def _agreed(readings: Sequence[FloatArray]) -> FloatArray:
    """Each text's value, or NaN where the readings give it two."""
    low, high = np.fmin.reduce(readings), np.fmax.reduce(readings)
    return np.where(low == high, low, np.nan)
