"""The pieces that every view is made of. Their text is plain, and each renderer escapes it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from pareback.core.errors import listing
from pareback.core.text import printable
from pareback.results.result import Result


@dataclass(frozen=True)
class TableBlock:
    """A table whose cells are already text."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    #: For each column, "l" for text or "r" for numbers.
    align: str
    #: The row that is the answer.
    marked: int | None = None
    note: str = ""

    @property
    def long_column(self) -> int | None:
        """The column of running text, if there is one. A narrow screen gives it a line of its own."""
        widths = [max((len(row[at]) for row in self.rows), default=0) for at in range(len(self.header))]
        return widths.index(max(widths)) if max(widths) > 40 and len(widths) > 2 else None

    def without_empty_columns(self) -> "TableBlock":
        used = [at for at in range(len(self.header)) if any(row[at] for row in self.rows)]
        return replace(
            self,
            header=[self.header[at] for at in used],
            rows=[[row[at] for at in used] for row in self.rows],
            align="".join(self.align[at] for at in used),
        )

    def abridged(self, most: int) -> "TableBlock":
        """At most about `most` rows: both ends, and those around the answer."""
        count, part = len(self.rows), most // 3
        if count <= most:
            return self
        middle = range(0) if self.marked is None else range(self.marked - part // 2, self.marked + part // 2 + 1)
        rows: list[Sequence[str]] = []
        gap, marked = ["…"] * len(self.header), None
        for at, row in enumerate(self.rows):
            if at < part or at >= count - part or at in middle:
                marked = len(rows) if at == self.marked else marked
                rows.append(row)
            elif rows[-1] is not gap:
                rows.append(gap)
        note = f"Some of the {count:,} rows are left out; a report or a saved result has them all. {self.note}"
        return replace(self, rows=rows, marked=marked, note=note.strip())


@dataclass(frozen=True)
class Facts:
    """Labelled values."""

    pairs: Sequence[tuple[str, str]]

    @classmethod
    def present(cls, *pairs: tuple[str, object]) -> "Facts":
        """Those of `pairs` that have a value."""
        return cls([(name, str(value)) for name, value in pairs if value])


@dataclass(frozen=True)
class Paragraph:
    text: str
    strong: bool = False


Block = TableBlock | Facts | Paragraph


def names(features: Iterable[object], most: int = 40) -> str:
    return printable(listing(features, most)) or "(none)"


def option(result: Result, name: str) -> str:
    """An option as whoever made the result would write it."""
    return f"--{name.replace('_', '-')}" if result.command else name


def rows_left_out(result: Result) -> int:
    return max((result.data.n_rows_read or 0) - (result.n_rows or 0), 0)


def better(maximize: bool) -> str:
    return "higher is better" if maximize else "lower is better"
