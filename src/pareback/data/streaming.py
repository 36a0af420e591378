"""Reading a table in batches, each with the kinds and levels of the whole.

A first pass, the survey, tallies the distinct values of each column whose type does not tell its kind, and infers its
schema from them. Every later pass reads each batch by those schemas.

The batches come from a source: a file, a folder or a Dask DataFrame. Only a few are in memory at a time.
"""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pareback.core.arrays import Feature, IntArray
from pareback.core.errors import InputError, Notice
from pareback.core.files import write_errors
from pareback.data.arrow import ArrowStore, codes_of, decoded, is_text, whole
from pareback.data.column import Column, Kind, Occurrences
from pareback.data.eligibility import EMPTY, check_column
from pareback.data.identifiers import TELLING_ROWS
from pareback.data.limits import MAX_LEVELS
from pareback.data.loading import load_table
from pareback.data.options import Reading
from pareback.data.readers.delimited import DelimitedFile
from pareback.data.readers.files import explained, local_path
from pareback.data.readers.opening import format_of, open_bytes, unpacked
from pareback.data.stores import as_arrow, as_name
from pareback.data.table import Table

#: What is kept of a batch of rows. Two of them are merged by `+`.
Summary = TypeVar("Summary")
#: Parquet streams by default from this size as a matrix. Text may have to be parsed twice, so it waits longer.
LARGE_MATRIX_BYTES, LARGE_TEXT_BYTES = 256e6, 1e9
_COMPRESSION_RATIO = 4
_MERGED_AT_ONCE = 8
_BATCH_CELLS, _LEAST_ROWS, _MOST_ROWS = 1 << 23, 1 << 10, 1 << 16
# Past this, a column is numbers, dates or an ID, and more values would tell nothing new.
_MOST_VALUES = 2 * MAX_LEVELS


def open_source(data: Any, reading: Reading, only_large: bool, all_text: bool = False) -> Source | None:
    """The data as a source of batches. With `all_text`, a text file's cells stay as they were written.

    The answer is None if the data can only be read whole or only once; with `only_large`, also if it is small.
    """
    if hasattr(type(data), "to_delayed"):
        return DaskSource(data) if hasattr(data, "columns") else None
    if not isinstance(data, str | os.PathLike) or reading.sheet is not None:
        return None
    with explained(os.fspath(data)):
        path = local_path(os.fspath(data))
        if path is None or not (path.is_file() or path.is_dir()):
            return None
        packed = None if path.is_dir() else open_bytes(path)
        if packed is None or format_of(packed) == "parquet":
            from pareback.data.readers.parquet import ParquetFiles

            files = ParquetFiles.at(path)
            is_small = 8 * files.n_rows * len(files.names) <= LARGE_MATRIX_BYTES
            return None if only_large and is_small else FileSource(path, files)
        opener = unpacked(packed)
        is_small = path.stat().st_size * (1 if opener is packed else _COMPRESSION_RATIO) <= LARGE_TEXT_BYTES
        if (only_large and is_small) or format_of(opener) != "text":
            return None
        return FileSource(path, DelimitedFile(opener, reading, all_text))


class FileSource:
    """Parquet files or delimited text, read on this machine in batches, any number of times."""

    def __init__(self, path: Path, file: Any) -> None:
        self.path, self.file = path, file

    def head(self, n_rows: int) -> Any:
        """An `ArrowStore` of the first rows: so many, or all that there are."""
        with closing(self.batches(range(len(self.file.names)), n_rows)) as batches:
            return self.file.store(_first_rows(batches, n_rows))

    def fold(self, positions: Sequence[int], n_rows: int, summarise: Callable[[Any], Summary]) -> Summary:
        """The sum, in order, of the summaries of Arrow tables that hold these columns and about so many rows each."""
        with closing(self.batches(positions, n_rows)) as batches, ThreadPoolExecutor(1) as reader:
            return reduce(add, _summaries(_read_ahead(batches, reader) if pa.cpu_count() > 1 else batches, summarise))

    def batches(self, positions: Sequence[int], n_rows: int) -> Any:
        """Arrow tables that hold these columns and about so many rows each."""
        with explained(str(self.path)):
            yield from self.file.batches(positions, n_rows)


class DaskSource:
    """Like `FileSource`. The work runs wherever Dask would run it: on the current cluster, or on local threads."""

    path = None

    def __init__(self, frame: Any) -> None:
        from dask import delayed

        self._frame, self._delayed = frame, delayed

    def head(self, n_rows: int) -> Any:
        tops = (self._delayed(_as_arrow_table)(partition, n_rows).compute() for partition in self._frame.to_delayed())
        head = _first_rows(tops, n_rows)
        # A column of objects that starts with nothing in it has no type yet.
        self._schema = pa.schema((each.name, "string") if each.type == pa.null() else each for each in head.schema)
        return ArrowStore(head.cast(self._schema), names=list(map(as_name, self._frame.columns)))

    def fold(self, positions: Sequence[int], n_rows: int, summarise: Callable[[Any], Summary]) -> Summary:
        schema = pa.schema([self._schema.field(position) for position in positions])
        partitions = self._frame[[self._frame.columns[position] for position in positions]].to_delayed()
        # Sent once, rather than with each task.
        shared = self._delayed(summarise, traverse=False)
        parts = [self._delayed(_fold_frame)(each, at, schema, n_rows, shared) for at, each in enumerate(partitions)]
        while len(parts) > 1:
            groups = range(0, len(parts), _MERGED_AT_ONCE)
            parts = [self._delayed(_total)(parts[start : start + _MERGED_AT_ONCE]) for start in groups]
        return cast(Summary, parts[0].compute())


Source = FileSource | DaskSource


def _first_rows(tables: Iterable[Any], n_rows: int) -> Any:
    first = []
    for table in tables:
        first += [table] if table.num_rows else []
        if sum(map(len, first)) >= n_rows:
            break
    if not first:
        raise InputError("The data has no rows. Give a table with values in it.")
    are_alike = all(table.schema == first[0].schema for table in first)
    return pa.concat_tables(first, promote_options="none" if are_alike else "permissive").slice(0, n_rows)


def _read_ahead(batches: Iterator[Any], reader: Executor) -> Iterator[Any]:
    """Read each batch while the one before it is summarised."""
    coming = reader.submit(next, batches, None)
    while (batch := coming.result()) is not None:
        coming = reader.submit(next, batches, None)
        yield batch


def _summaries(batches: Iterable[Any], summarise: Callable[[Any], Summary], where: str = "") -> Iterator[Summary]:
    """Summarise each batch. An error that cites a row is told where its batch began."""
    start = 0
    for batch in filter(len, batches):
        try:
            yield summarise(batch)
        except InputError as error:
            note = f" (Row 1 here is row {start + 1:,}{where}.)" if (start or where) and " row " in str(error) else ""
            raise InputError(f"{error}{note}") from None
        start += batch.num_rows


def _as_arrow_table(frame: Any, n_rows: int | None = None) -> Any:
    columns = [as_arrow(values) for _, values in frame.iloc[:n_rows].items()]
    return pa.Table.from_arrays(columns, list(map(str, frame.columns)))


def _fold_frame(frame: Any, number: int, schema: Any, n_rows: int, summarise: Callable[[Any], Any]) -> Any:
    """Summarise one partition of a Dask DataFrame, on whichever worker holds it."""
    table = _as_arrow_table(frame)
    try:
        table = table.cast(schema)
    except pa.ArrowException as error:
        raise InputError(f"Partition {number} differs in type from the first ({error}). Use astype.") from None
    batches = (table.slice(start, n_rows) for start in range(0, table.num_rows, n_rows))
    return _total(_summaries(batches, summarise, f" of partition {number}"))


def _total(summaries: Iterable[Summary | None]) -> Summary | None:
    """The sum of the summaries. An empty partition has None, and so has a sum of those alone."""
    present = (each for each in summaries if each is not None)
    first = next(present, None)
    return None if first is None else reduce(add, present, first)


def batch_rows(width: int) -> int:
    """How many rows of so many columns make a batch."""
    return min(max(_BATCH_CELLS // width, _LEAST_ROWS), _MOST_ROWS)


def read_batches(data: Any, **options: Any) -> Iterator[Table]:
    """Tables that hold every column, and every row in order. `options` are those of `load_table`.

    Delimited text and Parquet, piped or not, are read in bounded memory, and text is kept as it was written.
    Any other source comes as one table. The last table holds the file's notices.
    """
    if isinstance(data, str) and (data == "-" or Path(data).is_fifo()):
        # The layout is found before the rows are read, and a pipe cannot be read twice.
        with (
            TemporaryDirectory() as folder,
            nullcontext(sys.stdin.buffer) if data == "-" else Path(data).open("rb") as pipe,
        ):
            with write_errors(f"a copy of the input in {folder}"), Path(folder, "piped input").open("wb") as copy:
                shutil.copyfileobj(pipe, copy)
            try:
                yield from read_batches(copy.name, **options)
            except InputError as error:
                raise InputError(str(error).replace(copy.name, "standard input" if data == "-" else data)) from None
        return
    reading = Reading(**options)
    source = open_source(data, reading, only_large=False, all_text=True)
    if not isinstance(source, FileSource):
        yield load_table(data, **options)
        return
    width, first_row = len(source.file.names), 0
    for cells in filter(len, source.batches(range(width), batch_rows(width))):
        table = Table(source.file.store(cells), reading, source.path)
        table.first_row, first_row = first_row, first_row + table.n_rows
        yield table
    if not first_row:
        raise InputError(f"Cannot read {data}. It has no rows.")


@dataclass(frozen=True)
class Tally:
    """The distinct values of some rows of a column. `first + second` is the tally of both, in that order."""

    values: Any
    occurrences: Occurrences
    n_rows: int

    @classmethod
    def of(cls, cells: Any) -> Tally:
        return cls._distinct(decoded(cells), np.ones(len(cells), dtype=np.intp), np.arange(len(cells)), len(cells))

    def __add__(self, other: Tally) -> Tally:
        if len(self.values) > _MOST_VALUES:
            return self
        first, second = self.occurrences, other.occurrences
        counts, rows = np.append(first.counts, second.counts), np.append(first.rows, second.rows + self.n_rows)
        return self._distinct(pa.concat_arrays([self.values, other.values]), counts, rows, self.n_rows + other.n_rows)

    @classmethod
    def _distinct(cls, cells: Any, counts: IntArray, rows: IntArray, n_rows: int) -> Tally:
        encoded = cells.dictionary_encode(null_encoding="encode")
        codes = codes_of(encoded)
        first_rows = np.full(len(encoded.dictionary), n_rows)
        np.minimum.at(first_rows, codes, rows)
        return cls(encoded.dictionary, Occurrences(np.bincount(codes, counts).astype(np.intp), first_rows), n_rows)


class _TalliedStore(ArrowStore):
    """The first rows, except that a column with a tally holds each distinct value of the whole, once."""

    def __init__(self, head: ArrowStore, tallies: dict[int, Tally]) -> None:
        super().__init__(head.table, head.decimal, head.names)
        self.plain[list(tallies)], self._tallies = False, tallies
        self.occurrences = {position: tally.occurrences for position, tally in tallies.items()}

    def cells(self, position: int) -> Any:
        head = super().cells(position)
        values = self._tallies[position].values if position in self._tallies else head
        if values is head or not pa.types.is_dictionary(head.type):
            return values
        # The levels that the first rows declare keep their order.
        levels = pa.concat_arrays([decoded(whole(head).dictionary), values]).unique().drop_null()
        return pa.DictionaryArray.from_arrays(pc.index_in(values, levels), levels, ordered=head.type.ordered)


class Batch(Table):
    """Some rows of a stream. `first + second` holds the rows of both."""

    def __init__(self, names: Sequence[Feature], reading: Reading, cells: Any) -> None:
        super().__init__(ArrowStore(cells, names=names), reading)
        self._cells, self.store.implied_decimal = cells, "."

    def rows(self, rows: IntArray) -> Batch:
        """Like `take`, but it keeps none of the other rows alive."""
        return Batch(self.names, self.reading, self._cells.take(rows))

    def __add__(self, other: Batch) -> Batch:
        return Batch(self.names, self.reading, pa.concat_tables([self._cells, other._cells]))

    def _read(self, name: Feature) -> Column:
        column = super()._read(name)
        if name in self._schemas and column.levels != self._schemas[name].levels:
            raise InputError(f"Column {name!r} has too many levels, or changed while it was being read.")
        return column


class Stream:
    """A source of batches, and what is known so far about how to read its columns."""

    def __init__(self, source: Source, reading: Reading) -> None:
        self.source, self._first = source, source.head(TELLING_ROWS)
        #: The first rows. The kinds that they alone suggest are final only after `survey`.
        self.head = Table(self._first, reading)
        #: The same rows, always read on their own.
        self.first = self.head
        self._reading = reading

    def survey(self, names: Sequence[Feature]) -> None:
        """Settle the schemas of these columns. It takes a pass over those whose types do not tell."""
        declared = self.head.find_all(self._reading.categorical, "column")
        located = zip(names, self.head.positions(names).tolist(), strict=True)
        untold = {at: name for name, at in located if name in declared or _is_untold(self._first.cells(at))}
        tallies = self.source.fold(list(untold), batch_rows(len(untold)), _tallies) if untold else []
        tallied = Table(_TalliedStore(self._first, dict(zip(untold, tallies, strict=True))), self._reading)
        self._reading = replace(self._reading, categorical=(), schemas=tallied.schemas(names))
        columns = {name: tallied.column(name) for name in untold.values()}
        self.head = _Head(self._first.names, self._reading, self._first.table, columns)

    @property
    def notices(self) -> list[Notice]:
        """What reading the file and its columns has taken for granted so far."""
        return [*self._first.notices, *self.head.notices]

    def fold(self, names: Sequence[Feature], width: int, summarise: Callable[[Batch], Summary]) -> Summary:
        """The sum of the summaries of batches of these columns. Each is small enough to expand to `width` columns."""
        positions = self.head.positions(names).tolist()
        reading = replace(self._reading, schemas={name: self._reading.schemas[name] for name in names})
        return self.source.fold(positions, batch_rows(width), lambda cells: summarise(Batch(names, reading, cells)))


class _Head(Batch):
    """The first rows, with the schemas, notices and reasons that the survey found in the `whole` of some columns."""

    def __init__(self, names: Sequence[Feature], reading: Reading, cells: Any, whole: dict[Feature, Column]) -> None:
        super().__init__(names, replace(reading, schemas={name: each.schema for name, each in whole.items()}), cells)
        self._whole = whole

    def _read(self, name: Feature) -> Column:
        column = super()._read(name)
        if (whole := self._whole.get(name)) is None:
            return column
        # Only the rows in their order tell a counter or an ID.
        unfit = EMPTY if whole.kind is Kind.CATEGORY else check_column(column, False, ()).unfit
        return replace(column, unfit=whole.unfit if unfit == EMPTY else unfit, notices=whole.notices)


def _tallies(cells: Any) -> Any:
    """A tally of each column, in an array so that `+` merges them column by column."""
    return np.array([Tally.of(column) for column in cells.itercolumns()], dtype=object)


def _is_untold(head: Any) -> bool:
    """Whether later rows could change what the first ones make of a column."""
    if pa.types.is_nested(head.type):
        return False
    return (
        is_text(head.type) or pa.types.is_dictionary(head.type) or not whole(head.is_null(nan_is_null=True)).false_count
    )
