"""Drawing blocks with rich. Every string goes in as `Text`, so that nothing in it is read as markup."""

import io
import shutil
import sys
from collections.abc import Iterator
from typing import Any

import rich.box
import rich.table
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from pareback.core.text import printable
from pareback.report.blocks import Block, Facts, TableBlock
from pareback.report.selection_view import summary
from pareback.results.checks import Viewable

#: Output that goes to a file or a pipe is this wide.
_PIPED_WIDTH = 120
#: Only a word longer than this is ever broken.
_LONGEST_WORD = 24
_GAP, _MARK = 2, "<- chosen"
_ASCII_RULE = rich.box.Box(str(rich.box.SIMPLE_HEAD).replace("─", "-"), ascii=True)
_IN_ASCII = str.maketrans({"≤": "<=", "≥": ">=", "≈": "~", "…": "...", "²": "^2", "×": "x", "−": "-", "±": "+/-"})


def show(subject: Viewable, notices: bool = True) -> None:
    """Print to standard output, in colour if that is a terminal."""
    if sys.stdout and sys.stdout.isatty():
        _draw_all(subject, notices, Console())
    else:
        print(as_text(subject, notices), flush=True)


def as_text(subject: Viewable, notices: bool = True) -> str:
    buffer, width = io.StringIO(), shutil.get_terminal_size((_PIPED_WIDTH, 24)).columns
    _draw_all(subject, notices, Console(file=buffer, width=width, force_jupyter=False, color_system=None))
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def _draw_all(subject: Viewable, notices: bool, console: Console) -> None:
    for index, block in enumerate(summary(subject, notices, console.width)):
        if index:
            console.line()
        _draw(block, console)


def _draw(block: Block, console: Console) -> None:
    if isinstance(block, TableBlock):
        console.print(_text(block.title, "bold"))
        for index, table in enumerate(_tables(block, console.width)):
            console.line(min(index, 1))
            console.print(table)
        if block.note:
            console.print(_text(block.note, "dim"))
    elif isinstance(block, Facts):
        grid = rich.table.Table.grid(rich.table.Column(), rich.table.Column(overflow="fold"), padding=(0, 2))
        for name, value in block.pairs:
            grid.add_row(_text(name, "dim"), _text(value))
        console.print(grid)
    else:
        console.print(_text(block.text, "bold" if block.strong else ""))


def _tables(block: TableBlock, room: int) -> Iterator[rich.table.Table]:
    """Numbers are never broken. Columns that do not fit go in a further table, beside the first column again."""
    header, align, rows = list(block.header), block.align, block.rows
    if block.marked is not None:
        header, align = [*header, ""], align + "r"
        rows = [[*row, _MARK * (at == block.marked)] for at, row in enumerate(rows)]
    columns = [[_text(cell) for cell in column] for column in zip(header, *rows, strict=True)]
    full = [max(cell.cell_len for cell in column) for column in columns]
    bodies = [max(cell.cell_len for cell in column[1:]) for column in columns]
    least = [_least_width(column, side) for column, side in zip(columns, align, strict=True)]
    panels = [[0]]
    for at in range(1, len(columns)):
        if len(panels[-1]) > 1 and sum(least[each] + _GAP for each in panels[-1]) + least[at] > room:
            # The mark takes a column along, so that it never stands alone.
            is_mark = block.marked is not None and at == len(columns) - 1
            panels.append([0, panels[-1].pop()] if is_mark and len(panels[-1]) > 2 else [0])
        panels[-1].append(at)
    for panel in panels:
        box = rich.box.SIMPLE_HEAD if _is_unicode() else _ASCII_RULE
        table = rich.table.Table(box=box, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        widths = {at: least[at] for at in panel}
        # A heading can wrap at less cost than a name.
        for wanted in (bodies, full):
            spare = max(room + _GAP - sum(width + _GAP for width in widths.values()), 0)
            for rank, (lack, at) in enumerate(sorted((max(wanted[at] - widths[at], 0), at) for at in panel)):
                widths[at] += (share := min(lack, spare // (len(panel) - rank)))
                spare -= share
        for at in panel:
            justify: Any = "right" if align[at] == "r" else "left"
            table.add_column(columns[at][0], justify=justify, overflow="fold", width=widths[at])
        for row in range(len(rows)):
            style = "bold green" if row == block.marked else None
            if any(cells := [_wrapped(columns[at][row + 1], widths[at]) for at in panel]):
                table.add_row(*cells, style=style)
        yield table


def _wrapped(cell: Text, width: int) -> Text:
    """A list breaks between its items, so that a name stays beside its figure."""
    first, *items = cell.plain.split(", ")
    lines = [first]
    for item in items:
        lines[-1:] = [line] if cell_len(line := f"{lines[-1]}, {item}") < width else [f"{lines[-1]},", item]
    return cell if cell.cell_len <= width else Text("\n".join(lines))


def _least_width(column: list[Text], side: str) -> int:
    """The narrowest that a column may be squeezed to: it must hold each word, and each number whole."""
    words = max((cell_len(word) for cell in column for word in cell.plain.split()), default=1)
    cells = max(cell.cell_len for cell in column[1:])
    return max(min(words, _LONGEST_WORD), cells if side == "r" else min(cells, 16))


def _text(text: str, style: str = "") -> Text:
    """Safe to print, and within what standard output can encode."""
    text = printable(text)
    if not _is_unicode():
        text = text.translate(_IN_ASCII).encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding)
    return Text(text, style)


def _is_unicode() -> bool:
    return (getattr(sys.stdout, "encoding", None) or "utf").lower().startswith("utf")
