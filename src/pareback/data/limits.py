"""The stated limits. Each is checked before the memory is asked for."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from pareback.core.errors import InputError
from pareback.data.column import Column

MAX_COLUMNS = 1_000_000
#: A category with more levels is a candidate only when asked for.
MANY_LEVELS = 1_000
MAX_LEVELS = 10_000
#: A regression's term that needs dense columns is refused if they pass both limits. Its fits would take many minutes.
MAX_INDICATORS, MAX_INDICATOR_CELLS = 2_000, 100_000_000
#: The share of the machine's memory that one set of matrices may take.
MEMORY_SHARE = 0.75


def check_columns(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise InputError(f"The data has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. Is it transposed?")


def check_levels(column: Column) -> None:
    if len(column.levels) > MAX_LEVELS:
        raise InputError(
            f"Column {column.name!r} has {len(column.levels):,} levels, and the limit for a category is "
            f"{MAX_LEVELS:,}. Merge its rare levels, or `exclude` it."
        )


def check_square(n_columns: int, copies: float = 1) -> None:
    """Refuse `copies` square matrices of this order that memory cannot hold."""
    check_memory(
        8 * copies * n_columns**2,
        f"A search that holds all {n_columns:,} columns at once",
        "Use method='forward' with a `size`, or fewer features.",
    )


def check_matrix(n_rows: int, n_columns: int, copies: float = 1) -> None:
    """Refuse `copies` matrices of this shape that memory cannot hold."""
    check_memory(
        8 * copies * n_rows * n_columns,
        f"A matrix of {n_rows:,} rows and {n_columns:,} columns",
        "Use fewer rows, fewer features, or categories with fewer levels.",
    )


def check_memory(n_bytes: float, what: str, remedy: str) -> None:
    if n_bytes > (limit := memory_limit()):
        raise InputError(
            f"{what} needs {n_bytes / 1e9:,.1f} GB, and the limit on this machine is {limit / 1e9:,.1f} GB. {remedy}"
        )


@contextmanager
def refusing_memory_errors() -> Iterator[None]:
    """For work that no check foresaw."""
    try:
        yield
    except MemoryError as error:
        raise InputError(
            f"This needs more memory than there is, and the limit on this machine is {memory_limit() / 1e9:,.1f} GB. "
            "Use fewer rows, fewer features, or method='forward' with a `size`."
        ) from error


@cache
def memory_limit() -> float:
    """In bytes: a share of what the machine, its container or `ulimit` allows, or of 64 GB where none says."""
    sizes = []
    with suppress(AttributeError, OSError, ValueError):
        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for cgroup in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            sizes.append(int(Path("/sys/fs/cgroup", cgroup).read_text()))
    with suppress(ImportError):
        import resource

        sizes += [
            size for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA) if (size := resource.getrlimit(kind)[0]) > 0
        ]
    return MEMORY_SHARE * min(sizes, default=64e9)
