"""`pareback predict`: a file's rows with their predictions, and an account of those that have none."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, count, pairwise
from typing import Any, cast

import click
import numpy as np
import pyarrow as pa

from pareback.cli.spelling import as_flags
from pareback.core.arrays import Feature
from pareback.core.errors import InputError, Notice, counted
from pareback.core.files import printing
from pareback.core.names import name_key
from pareback.core.text import printable
from pareback.data.column import label_of
from pareback.data.table import Table
from pareback.data.writing import check_output, csv_lines, write_batches
from pareback.loading import load
from pareback.results.result import Result

#: Some rows, and their predictions as Arrow arrays: by class or time, or under None for the prediction itself.
_Batch = tuple[Table, dict[str | None, Any]]


def predict_file(saved: str, path: str, output: str | None, times: Any, averaged: bool, **options: Any) -> None:
    if output := None if output == "-" else output:
        check_output(output, [saved, "/dev/stdin" if path == "-" else path])
    result = load(saved)
    if averaged and result.average is None:
        raise InputError(f"{saved} holds no average. Select again with --average.")
    if model := result.average._model if averaged and result.average else result.regression:
        batches = _by_regression(model, path, times, options)
    else:
        batches = _by_estimator(result, saved, path, times, options)
    table, values = next(batches)
    names, tally = _free_names(table.names, list(values)), _Tally()

    def scored(first: _Batch) -> Iterator[Any]:
        for (table, values), following in pairwise(chain([first], batches, [first])):
            tally.add(table, columns := list(values.values()))
            if following is first:  # this is the last batch
                tally.check()
            cells = table.to_arrow()
            for name, column in zip(names, columns, strict=True):
                cells = cells.append_column(name, column)
            yield cells

    rows, marks = scored((table, values)), _marks(table)
    if output:
        write_batches(rows, output, *marks)
    else:
        with printing():
            for lines in csv_lines(rows, *marks):
                if sys.stdout.isatty():  # a terminal would act on control characters in the cells
                    click.echo("\n".join(map(printable, bytes(lines).decode().split("\r\n"))), nl=False)
                else:
                    sys.stdout.buffer.write(lines)
    tally.report(times is not None)


def _by_regression(model: Any, path: str, times: Any, options: dict[str, Any]) -> Iterator[_Batch]:
    if not hasattr(model, "predict_batches"):
        model.predict(path)  # A model of tables only says why it cannot.
    times = None if times is None else list(dict.fromkeys(np.ravel(times).tolist()))
    for table, values in model.predict_batches(path, times=times, **options):
        labels = (
            list(map(label_of, times)) if times else model.classes[-values.shape[1] :] if values.ndim > 1 else [None]
        )
        columns = values.reshape(len(values), -1).T
        yield table, {label: pa.array(each, mask=np.isnan(each)) for label, each in zip(labels, columns, strict=True)}


def _by_estimator(result: Result, saved: str, path: str, times: Any, options: dict[str, Any]) -> Iterator[_Batch]:
    if result.model is None:
        raise InputError(f"{saved} holds no model. For an estimator's, select with --save model.skops.")
    if (times, options.pop("shrink"), options.pop("linear")) != (None, False, False):
        raise InputError(f"`times`, `shrink` and `linear` are for a regression, and {saved} holds an estimator.")
    yield from cast(Any, result._input).predict_batches(result.model, path, **options)


def _free_names(taken: Sequence[Feature], labels: Sequence[str | None]) -> list[str]:
    """A name for each new column: "prediction", with any label after it. A number parts them from any `taken`."""
    keys = set(map(name_key, taken))
    stems = chain(["prediction"], (f"prediction{number}" for number in count(2)))
    choices = ([stem if label is None else f"{stem}_{label}" for label in labels] for stem in stems)
    names = next(names for names in choices if keys.isdisjoint(map(name_key, names)))
    if names[0].partition("_")[0] != "prediction":
        _say(f"Note: The file has predictions already. They are kept, and the new ones begin at {names[0]!r}.")
    return names


def _marks(table: Table) -> tuple[str, str]:
    """The separator and decimal mark to write: the file's, or where it leaves its mark open, the fitted file's."""
    fitted = (schema.decimal for schema in table.reading.schemas.values() if schema.decimal)
    has_semicolons = table.store.separator == ";"
    decimal = table.store.decimal or (next(fitted, ".") if has_semicolons else ".")
    return ";" if has_semicolons or decimal == "," else ",", decimal


class _Tally:
    """Counts, over all batches, of the rows that got no prediction, by cause."""

    def __init__(self) -> None:
        self._rows = self._empty = self._unexplained = self._partly = self._unread = 0
        self._rejected: Counter[Feature] = Counter()
        self._reasons: dict[Feature, str] = {}
        self._notices: dict[Notice, None] = {}

    def add(self, table: Table, columns: list[Any]) -> None:
        empty = (gaps := np.array([column.is_null().to_numpy(zero_copy_only=False) for column in columns])).all(axis=0)
        self._rows, self._empty = self._rows + table.n_rows, self._empty + int(empty.sum())
        self._partly += int((gaps.any(axis=0) & ~empty).sum())
        for name, (rows, reason) in table.rejected.items():
            self._rejected[name] += int(rows.sum())
            self._reasons.setdefault(name, reason)
            empty &= ~rows
        self._unexplained += int(empty.sum())
        self._unread += int(np.logical_or.reduce([each.rows for each in table.rejected.values()]).sum())
        self._notices |= dict.fromkeys(table.notices)

    def check(self) -> None:
        """Refuse a file in which most rows hold a value that the model cannot use."""
        if self._unread > self._rows / 2:
            reason = self._reasons[self._rejected.most_common(1)[0][0]]
            raise InputError(f"Cannot predict {self._unread:,} of {counted(self._rows, 'row')}. {reason}")

    def report(self, timed: bool) -> None:
        for text, serious in self._notices:
            _say(f"{'Warning' if serious else 'Note'}: {text}")
        if self._empty:
            _say(f"Warning: No prediction for {self._empty:,} of {counted(self._rows, 'row')}.")
        if self._unexplained:
            late = ", or every time is past the last follow-up" if timed else ""
            _say(f"  {counted(self._unexplained, 'row')}: A value is missing{late}.")
        for name, number in self._rejected.items():
            _say(f"  {counted(number, 'row')}: {self._reasons[name]}")
        if self._partly:
            _say(f"Warning: For {counted(self._partly, 'row')}, times past the last follow-up are left empty.")


def _say(text: str) -> None:
    click.echo(printable(as_flags(text)), err=True)
