"""Whether a column can be a candidate: not an index, an ID, free text or an empty column."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pareback.core.arrays import BoolArray, Feature, FloatArray, IntArray
from pareback.core.errors import InputError
from pareback.data.column import Column, Kind, Occurrences, row_number
from pareback.data.identifiers import (
    LEAST_GROUPS,
    TELLING_ROWS,
    has_long_numbers,
    holds_counts,
    holds_topics,
    is_id_name,
    is_subject_name,
)
from pareback.data.limits import MANY_LEVELS

UNNAMED, EMPTY, REPEATING_ID = "Unnamed: ", "empty", "repeating ID"
# What pandas, Arrow and readr call a first column that was saved without a name.
_INDEX_NAME = r"Unnamed: 0(?:\.\d+)*|__index_level_\d+__|\.\.\.1"


def suspects(top: FloatArray, names: Sequence[Feature] | None, positions: IntArray) -> BoolArray:
    """Which of the number columns at `positions` may be unfit, by their names and their `top` rows alone.

    Only these are then read whole, which spares a pass over a wide table.
    """
    doubtful: BoolArray = np.logical_and.reduce(np.isnan(top))
    if names is not None:
        named = np.zeros(len(names), dtype=bool)
        named[[at for at, name in enumerate(map(str, names)) if is_id_name(name) or UNNAMED in name]] = True
        doubtful |= named[positions] | _count_rows(top)
    return doubtful


def check_column(
    column: Column, as_category: bool, missing_numbers: Sequence[float], occurrences: Occurrences | None = None
) -> Column:
    """`column` as the options want it, with the reason if it is unfit. Raises `InputError` at an infinite value."""
    if column.kind is Kind.NUMBER and missing_numbers:
        column = replace(column, values=np.where(np.isin(column.values, missing_numbers), np.nan, column.values))
    if column.kind is not Kind.CATEGORY:
        if (infinite := np.isinf(column.values)).any():
            raise InputError(infinite_value(column.name, int(infinite.argmax()), occurrences))
        column = column.as_category() if as_category else column
    present = ~column.missing
    n_present = int(np.count_nonzero(present) if occurrences is None else occurrences.counts[present].sum())
    return replace(column, unfit=column.unfit or _reason(column, as_category, n_present))


def infinite_value(name: Feature, row: int, occurrences: Occurrences | None = None) -> str:
    where = row_number(row, occurrences)
    return f"Column {name!r} has an infinite value in {where}. Correct it, empty the cell, or `exclude` the column."


def _reason(column: Column, as_category: bool, n_present: int) -> str | None:
    """Why a column with `n_present` values is no candidate, or None if it is one."""
    if not n_present:
        return EMPTY
    if column.kind is Kind.CATEGORY and len(column.levels) == 1:
        return "one value only"
    if as_category:
        return None
    if re.fullmatch(_INDEX_NAME, str(column.name)):
        return "unnamed index"
    if column.kind is Kind.CATEGORY:
        is_id = is_id_name(str(column.name)) and not holds_topics(column)
        repeats = is_id and LEAST_GROUPS <= len(column.levels) < n_present
        return REPEATING_ID if repeats else _category_reason(column.levels, n_present)
    return _number_reason(column) if column.kind is Kind.NUMBER and isinstance(column.name, str) else None


def _category_reason(levels: Sequence[str], n_present: int) -> str | None:
    if len(levels) == n_present > 2 or len(levels) > max(20, n_present / 2):
        sample = levels[:: len(levels) // 100 + 1]
        return "free text" if sum(level.count(" ") for level in sample) >= 2 * len(sample) else "text ID"
    return f"{len(levels):,} levels" if len(levels) > MANY_LEVELS else None


def _number_reason(column: Column) -> str | None:
    values = column.values[:TELLING_ROWS]
    if _count_rows(values[:3, None])[0] and _count_rows(values[:, None])[0]:
        return "row counter"
    values = values[~np.isnan(values)]
    if not is_id_name(str(column.name)) or (values % 1).any() or holds_counts(column):
        return None
    if has_long_numbers(column):
        return "ID"
    if (n_ids := len(np.unique(values))) <= 2 or (n_ids < LEAST_GROUPS and is_subject_name(column.name)):
        return None
    if n_ids == len(values):
        return "ID"
    return REPEATING_ID if n_ids >= LEAST_GROUPS else f"ID with {n_ids} values: name it in `categorical` to use it"


def _count_rows(columns: FloatArray) -> BoolArray:
    """Which columns run 0, 1, 2, … or 1, 2, 3, …"""
    starts = columns - np.arange(len(columns))[:, None]
    counters: BoolArray = ((starts == 0).all(axis=0) | (starts == 1).all(axis=0)) & (len(columns) > 2)
    return counters
