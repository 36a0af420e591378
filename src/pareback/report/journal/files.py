"""Writing the journal's table as .csv, .xlsx, .tex, .md or .html. In each, a user's name stays text."""

import html
import io
import re
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pareback.core.errors import InputError, listing
from pareback.core.files import PathLike, atomic_write
from pareback.report.journal.table import JournalTable, Printed

#: The rows that fit one page. A float cannot break, so a longer table goes on in another.
_PAGE_ROWS = 36
#: A longer label wraps.
_LABEL_WIDTH = 24
_TEX = {mark: f"\\{mark}" for mark in "&%$#{}"} | {
    **{mark: f"{{{mark}}}" for mark in "[]*"},  # After a line's end they would be read as its options.
    **{mark: f"\\texttt{{\\char{ord(mark)}}}" for mark in '"`'},
    "_": r"\_\allowbreak{}",
    "\\": r"\textbackslash{}",
    "~": r"$\sim$",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "−": "$-$",
    "′": "$'$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "≠": r"$\neq$",
    "≈": r"$\approx$",
    "×": r"$\times$",
    "∞": r"$\infty$",
    "∆": r"$\Delta$",
}
#: TeX has no name for a Greek letter that looks like a Latin one.
_GREEK_NAMES = r"""
A B \Gamma \Delta E Z H \Theta I K \Lambda M N \Xi O \Pi P \Sigma T \Upsilon \Phi X \Psi \Omega
\alpha \beta \gamma \delta \epsilon \zeta \eta \theta \iota \kappa \lambda \mu \nu \xi o \pi \rho \varsigma \sigma \tau
\upsilon \phi \chi \psi \omega"""
_GREEK = dict(zip("ΑΒΓΔΕΖΗΘΙΚΛΜΝΞΟΠΡΣΤΥΦΧΨΩαβγδεζηθικλμνξοπρςστυφχψω", _GREEK_NAMES.split(), strict=True))
_ACCENTS = {"\N{COMBINING ACUTE ACCENT}": r"\acute", "\N{COMBINING DIAERESIS}": r"\ddot"}
_SCRIPTS = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}
#: An underscore inside a word is no markup. A colon, an at sign or "www." could start a link.
_MARKDOWN = re.compile(r"[\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.", re.IGNORECASE)


def check_format(path: PathLike) -> str:
    """The path's ending, if a table can be written so."""
    if (ending := Path(path).suffix.lower()) not in _FORMATS:
        raise InputError(f"Cannot write {path}: a table's ending must be one of {listing(_FORMATS)}.")
    return ending


def write_table(table: JournalTable, path: PathLike) -> None:
    content = _FORMATS[check_format(path)](table)
    with atomic_write(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def _csv(table: JournalTable) -> bytes:
    """The footnotes follow the rows, in the first column."""
    import pyarrow as pa

    from pareback.data.writing import csv_lines

    header, *rows = table.records()
    rows += [[note, *[""] * (len(header) - 1)] for note in table.notes]
    return b"".join(csv_lines(iter([pa.table(list(map(list, zip(*rows, strict=True))), header)]), ",", "."))


def _html(table: JournalTable) -> str:
    from pareback.report.templating import render

    return render("table.html", table=table)


def _markdown(table: JournalTable) -> str:
    def text(plain: str) -> str:
        return html.escape(_MARKDOWN.sub(r"\\\g<0>", plain), quote=False)

    patterns, width = {"outcome": "**{}**", "term": "{}", "level": "&emsp;{}"}, len(table.headings)
    rows = [["term", *table.headings], ["---", *["---:"] * width]]
    rows += [[patterns[row.style].format(text(row.label)), *(row.cells or [""] * width)] for row in table.printed()]
    body = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return "\n\n".join([f"**{text(table.title)}**", body, *map(text, table.notes)]) + "\n"


def _tex_text(plain: str) -> str:
    # Two hyphens, commas or quotes in a row would be set as one sign.
    return re.sub(r"([-,'])(?=\1)", r"\1{}", "".join(map(_tex_character, unicodedata.normalize("NFC", plain))))


def _tex_character(character: str) -> str:
    parts = unicodedata.normalize("NFKD", character)
    if script := _SCRIPTS.get(unicodedata.decomposition(character).partition(" ")[0]):
        return f"{script}{{{_tex_text(parts)}}}"
    if letter := _GREEK.get(parts[0]):
        for mark in parts[1:]:
            letter = f"{_ACCENTS.get(mark, '')}{{{letter}}}"
        return f"${letter}$"
    return _TEX.get(character, character)


def _tex(table: JournalTable) -> str:
    r"""Inside a document, \documentclass and \usepackage are the same error, so the file can tell where it is."""
    rows = list(table.printed())
    starts = range(0, max(len(rows), 1), _PAGE_ROWS)
    lines = [
        r"% \input this in a paper that loads booktabs, or copy the table out of it. It also compiles by itself.",
        r"\ifx\documentclass\usepackage \def\parebackend{}\else \def\parebackend{\end{document}}",
        r"\documentclass{article}\usepackage{booktabs,graphicx}\usepackage[margin=2cm]{geometry}",
        r"\ifdefined\Umathchar\else\usepackage[T1]{fontenc}\fi\begin{document}\fi",  # pdfTeX needs it for ę or þ.
        "",
        *(line for at in starts for line in _tex_float(table, rows[at : at + _PAGE_ROWS], at == 0, at == starts[-1])),
        r"\parebackend",
    ]
    return "\n".join(lines) + "\n"


def _tex_float(table: JournalTable, rows: list[Printed], is_first: bool, is_last: bool) -> Iterator[str]:
    names = table.names
    wraps = any(len(row.label) > _LABEL_WIDTH for row in rows if row.cells)
    spans, rules, at = [""], "", 2
    for span, own in table.columns.items():
        spans.append(rf"\multicolumn{{{len(own)}}}{{c}}{{{span}}}")
        rules += rf"\cmidrule(r){{{at}-{at + len(own) - 1}}}" if span else ""
        at += len(own)
    yield r"\begin{table}[!htbp]"
    yield rf"\caption{{{_tex_text(table.title)}}}" if is_first else r"Table~\thetable, continued\par"
    yield r"\smallskip\footnotesize\setlength{\tabcolsep}{2.5pt}\renewcommand{\arraystretch}{1.1}"
    label = r"p{10em}" if wraps else "l"
    groups = ("".join("l" if "interval" in name else "r" for name in own) for own in table.columns.values())
    align = r"@{\quad}".join(groups)
    yield rf"\sbox0{{\begin{{tabular}}{{@{{}}{label}{align}@{{}}}}"
    yield r"\toprule"
    yield " & ".join(spans) + r" \\ " + rules
    yield " & ".join(["Term", *map(_tex_heading, names)]) + r" \\ \midrule"
    for style, text, cells in rows:
        if style == "outcome":
            yield rf"\multicolumn{{{len(names) + 1}}}{{@{{}}l}}{{\textbf{{{_tex_text(text)}}}}} \\"
        else:
            start = r"\raggedright " * wraps + r"\quad " * (style == "level")
            yield " & ".join([start + _tex_text(text), *(re.sub("[-<>]", r"$\g<0>$", cell) for cell in cells)]) + r" \\"
    yield r"\bottomrule"
    yield r"\end{tabular}}"
    # A table that is wider than the text is centred, and one that would run off the paper is made smaller.
    yield r"\ifdefined\resizebox\ifdim\wd0>.9\paperwidth\sbox0{\resizebox{.9\paperwidth}{!}{\usebox0}}\fi\fi"
    yield r"\makebox[\linewidth]{\usebox0}"
    for note in table.notes if is_last else ():
        yield r"\par\smallskip " + _tex_text(note)
    yield r"\end{table}" + r"\clearpage" * (not is_last)
    yield ""


def _tex_heading(name: str) -> str:
    """A ratio's name takes two lines, so that it is no wider than its figures."""
    if len(name) == 1:
        return f"${name}$"
    text = _tex_text(name.capitalize())
    return r"\shortstack[r]{" + text.replace(" ", r"\\") + "}" if name.endswith("ratio") else text


def _workbook(table: JournalTable) -> bytes:
    """Every cell is text, so that no digit is lost, and nothing is run."""
    import xlsxwriter

    book = xlsxwriter.Workbook(archive := io.BytesIO(), {"in_memory": True})
    sheet, rows = book.add_worksheet("Table"), list(table.printed())
    names = ["term", *table.names]
    sides = [{"align": "left", "indent": 1} if "interval" in name else {"align": "right"} for name in names]
    sides[0] = {"align": "left"}
    columns = zip(names, *([row.label, *row.cells] for row in rows if row.cells), strict=True)
    widths = [min(max(map(len, column)), 50) + 2 for column in columns]

    def put(row: int, first: int, text: str, last: int = 0, **style: Any) -> None:
        look = book.add_format(style | {"num_format": "@"})
        if last > first:
            sheet.merge_range(row, first, row, last, "", look)
        sheet.write_string(row, first, text, look)

    put(0, 0, table.title, len(names) - 1, bold=True, bottom=1)
    at = 1
    for span, own in table.columns.items():
        put(1, at, span, at + len(own) - 1, bold=True, align="center")
        at += len(own)
    for at, (name, side, width) in enumerate(zip(names, sides, widths, strict=True)):
        sheet.set_column(at, at, width)
        put(2, at, name.capitalize() if len(name) > 1 else name, bold=True, bottom=1, **side)
    for number, (style, label, cells) in enumerate(rows, 3):
        put(number, 0, label, bold=style == "outcome", indent=int(style == "level"), align="left")
        for at, cell in enumerate(cells, 1):
            put(number, at, cell, **sides[at])
    for at, note in enumerate(table.notes):
        number = len(rows) + 3 + at
        put(number, 0, note, len(names) - 1, text_wrap=True, valign="top", font_size=9, top=int(not at))
        sheet.set_row(number, 2 + 12 * (1 + len(note) // sum(widths)))  # A merged cell never grows by itself.
    sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
    sheet.hide_gridlines(2)
    sheet.set_landscape()
    sheet.fit_to_pages(1, 0)
    book.close()
    return archive.getvalue()


_FORMATS: dict[str, Callable[[JournalTable], str | bytes]] = {
    ".csv": _csv,
    ".xlsx": _workbook,
    ".tex": _tex,
    ".md": _markdown,
    ".html": _html,
}
