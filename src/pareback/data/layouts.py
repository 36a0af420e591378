"""The options that a fitted file needed to be read, which are kept for the files that its model is to predict."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pareback.core.arrays import Feature
from pareback.core.errors import InputError

#: The options by the file's ending.
Layouts = dict[str, dict[str, Any]]


def file_layouts(path: Path | None, reading: Any) -> Layouts:
    """`reading` has the options as attributes."""
    names = ("sheet", "header", "separator", "encoding")
    given = {name: value for name in names if (value := getattr(reading, name)) is not None}
    return {path.suffix.lower(): given} if path and given else {}


def with_layout(layouts: Layouts, data: Any, options: dict[str, Any], needed: Iterable[Feature]) -> dict[str, Any]:
    """`options`, with the fitted file's layout if that finds in `data` every column that is `needed`."""
    if isinstance(data, str | os.PathLike) and (layout := layouts.get(Path(data).suffix.lower())):
        from pareback.data.streaming import read_batches

        with suppress(InputError):
            for table in read_batches(data, **layout | options):
                for name in needed:
                    table.find(name)
                return layout | options
    return options
