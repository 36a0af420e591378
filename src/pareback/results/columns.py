"""Finding a result's features among the columns of another table: by name, or by position in an array."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pareback.core.arrays import Feature
from pareback.core.errors import InputError
from pareback.core.names import Names


def is_array(data: Any) -> bool:
    """Whether `data` is a matrix, dense or sparse, or a list of rows, so that its columns have no names."""
    if isinstance(data, list | tuple):
        return all(isinstance(row, list | tuple | np.ndarray) for row in data[:1])
    return hasattr(data, "tocsr") or (isinstance(data, np.ndarray) and not data.dtype.names)


def as_matrix(data: Any, width: int) -> Any:
    """Rows without names as a matrix, which must have a column for each of `width` features."""
    if isinstance(data, list | tuple):
        cells = np.array(data, dtype=object)  # NumPy would turn every number into text if any cell is text.
        data = np.array(data) if all(isinstance(each, int | float | np.number) for each in cells.flat) else cells
    if data.ndim != 2:
        raise InputError(f"The data must have rows and columns, but its shape is {data.shape}. Reshape it.")
    check_width(data.shape[1], width)
    return data


def check_width(found: int, width: int) -> None:
    if found != width:
        raise InputError(
            f"These columns go by position, so there must be {width:,} of them, not {found:,}. "
            "Give every column, selected or not, in the order of the search's features."
        )


def with_names(data: Any, features: Sequence[Feature]) -> Any:
    """An array's columns under the names of `features`, if those have names. Anything else is returned as it is."""
    if not is_array(data) or _are_positions(features):
        return data
    matrix = as_matrix(data, len(features))
    return dict(zip(features, (matrix.toarray() if hasattr(matrix, "toarray") else matrix).T, strict=True))


def _are_positions(features: Sequence[Feature]) -> bool:
    return all(isinstance(feature, int) for feature in features)


def take_named(data: Any, names: Sequence[Feature], features: Sequence[Feature]) -> Any:
    """The columns `names`, in the container that they came in. `features` are all those that the search had."""
    import narwhals as nw
    import pandas as pd

    if is_array(data):
        matrix, positions = as_matrix(data, len(features)), _positions(list(features), names, features)
        return (matrix.tocsr() if hasattr(matrix, "tocsr") else matrix)[:, positions]
    if isinstance(data, list | tuple | np.ndarray):  # records
        data = pd.DataFrame(data)
    if isinstance(data, pd.DataFrame):
        return data.take(_positions(list(data.columns), names, features), axis=1)
    if isinstance(data, Mapping):
        labels = list(data)
        return {labels[at]: data[labels[at]] for at in _positions(labels, names, features)}
    if not isinstance(frame := nw.from_native(data, pass_through=True), nw.DataFrame | nw.LazyFrame):
        raise InputError(f"The data must be a table or an array in memory, not a {type(data).__name__}.")
    labels = frame.collect_schema().names()
    return frame.select([labels[at] for at in _positions(labels, names, features)]).to_native()


def _positions(labels: list[Any], names: Sequence[Feature], features: Sequence[Feature]) -> list[int]:
    if _are_positions(features) and all(isinstance(label, str) for label in labels):
        check_width(len(labels), len(features))
        return list(map(int, names))
    places: dict[Feature, list[int]] = {}
    for at, label in enumerate(labels):
        places.setdefault(str(label), []).append(at)
    known = Names(places)
    found = [places[known.find(str(name), "column")] for name in names]
    if repeated := [labels[each[0]] for each in found if len(each) > 1]:
        raise InputError(f"More than one column is named {repeated[0]!r}. Rename them.")
    return [each[0] for each in found]
