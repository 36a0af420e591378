"""Which columns are IDs, such as patient_id, and which rows they put together."""

import re
from collections.abc import Sequence

import numpy as np

from pareback.core.arrays import Feature, IntArray
from pareback.data.column import Column, Kind

#: An ID with fewer values names kinds of row, such as regions, and is too coarse to make folds of.
LEAST_GROUPS = 10
#: So many rows tell a counter or an ID, whether the table is in memory or streamed.
TELLING_ROWS = 10_000
#: A count stays under the first, and the rarer half of its values fill under this share of the rows.
_MOST_COUNT, _RARE = 100, 0.2

_ENDS_IN_ID = re.compile(r"(?:.*[\W_])?(?:id|Id|ID)|.*[a-z]I[dD]")
#: These mean a subject by themselves. The others do so only beside the word ID.
_SUBJECTS = "subject|subj|participant|patient|respondent|person|individual"
_OTHER_SUBJECTS = "user|customer|client|member|employee|student|child|animal"
#: In any case: Subject, participant_no, patient_id, id_user, pid, USUBJID, patnum, MRN.
_SUBJECT_NAME = re.compile(
    rf"(?:{_SUBJECTS})(?:[\W_]?(?:no|nr|num|number|code|key)\.?)?"
    rf"|(?:{_SUBJECTS}|{_OTHER_SUBJECTS})[\W_]?(?:id|uuid|guid)|id[\W_]?(?:{_SUBJECTS}|{_OTHER_SUBJECTS})"
    r"|(?:pat|pt)[\W_]?(?:no|nr|num|id)|(?:usubj|sub|p|s|u|case|study|hh)id|mrn",
    re.IGNORECASE,
)


def id_names(names: Sequence[Feature]) -> list[Feature]:
    """The names that end in the word ID, such as patient_id or storeId, or that mean a subject, such as pid."""
    return [name for name in names if is_id_name(str(name))]


def is_id_name(name: str) -> bool:
    return _ends_in_id(name) or _SUBJECT_NAME.fullmatch(name) is not None


def is_subject_name(name: Feature) -> bool:
    """Whether a name means a subject, but does not end in the word ID.

    Such a name says less: PID may be a party identification, and subject a field of study.
    """
    return bool(_SUBJECT_NAME.fullmatch(str(name))) and not _ends_in_id(str(name))


def _ends_in_id(name: str) -> bool:
    # The first test spares the slow second one in a table of a million columns.
    return name[-2:] in ("id", "Id", "ID") and _ENDS_IN_ID.fullmatch(name) is not None


def precedence(name: Feature, codes: IntArray) -> tuple[bool, int]:
    """Of several repeating IDs the highest is used: a subject's, whose visits are not independent; then the finest."""
    return bool(_SUBJECT_NAME.fullmatch(str(name))), int(codes.max())


def has_long_numbers(column: Column) -> bool:
    """Whether it has numbers that floats cannot tell from their neighbours, as many 18-digit IDs are."""
    return column.kind is Kind.NUMBER and bool((np.abs(column.values) > 2**53).any())


def holds_topics(column: Column) -> bool:
    """Whether a column called subject holds words, such as Maths and History. A subject's code has a digit."""
    return str(column.name).lower() == "subject" and not all(re.search(r"\d", level) for level in column.levels)


def holds_counts(column: Column) -> bool:
    """Whether a column with a name such as person or SID holds a count, as of people or of infant deaths.

    A count's values are small, half of them are rare, and neighbours are about as common. An ID's are seldom all three.
    """
    if column.kind is not Kind.NUMBER or not is_subject_name(column.name):
        return False
    values = column.values[:TELLING_ROWS]
    distinct, sizes = np.unique(values[~np.isnan(values)], return_counts=True)
    if np.sort(sizes)[: len(sizes) // 2].sum() >= _RARE * sizes.sum() or distinct[-1] >= _MOST_COUNT:
        return False
    # Unrelated neighbours would differ by twice the variance.
    return bool(np.square(np.diff(logs := np.log(sizes))).sum() < len(logs) * logs.var())


def group_codes(column: Column) -> IntArray | None:
    """For a column that is named as an ID: each row's group, if it repeats. A row with no ID is a group of its own."""
    if holds_topics(column) or holds_counts(column):
        return None
    missing = column.missing
    distinct, codes = np.unique(column.values[~missing], return_inverse=True)
    if not LEAST_GROUPS <= len(distinct) < len(codes) or column.kind is Kind.DATE or (distinct % 1).any():
        return None
    groups: IntArray = len(distinct) - 1 + missing.cumsum()
    groups[~missing] = codes
    return groups
