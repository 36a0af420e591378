"""Columns of a few whole numbers, which may be the codes of categories. A few rows clear nearly every other column."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from pareback.core.arrays import Feature
from pareback.core.errors import Notice

#: With two values, a number and a category are the same model.
_FEWEST, _MOST = 3, 9
#: So many rows are looked at first, and so many columns are named.
_SAMPLE, _NAMED = 200, 8
#: Columns after so many are not looked at, since that would slow the search of a wide table.
_WIDEST = 256


def code_notices(names: Sequence[Feature], numbers: Any) -> list[Notice]:
    """Point out such columns among `numbers`, which has one for each name. A sparse matrix holds counts, not codes."""
    if not isinstance(numbers, np.ndarray) or len(numbers) < 2 * _MOST or (numbers[0, :_WIDEST] % 1 > 0).all():
        return []
    sample = np.sort(numbers[:: len(numbers) // _SAMPLE + 1, :_WIDEST], axis=0)
    counts = 1 + np.count_nonzero(np.diff(sample, axis=0) > 0, axis=0)
    suspects = np.flatnonzero((counts >= _FEWEST) & (counts <= _MOST)).tolist()
    if not (found := list(islice((str(names[at]) for at in suspects if _is_coded(numbers[:, at])), _NAMED + 1))):
        return []
    listed = ", ".join(found[:_NAMED]) + " and others" * (len(found) > _NAMED)
    text = f"Taken as numbers, with only a few whole values: {listed}. If those are codes, give `categorical`."
    return [Notice(text)]


def _is_coded(column: Any) -> bool:
    values = np.unique(column[~np.isnan(column)])
    return len(values) <= _MOST and not (values % 1).any()
