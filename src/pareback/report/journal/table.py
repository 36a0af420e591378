"""The table that a journal prints: each term's counts, its effect in the model and alone, and the footnotes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from pareback.core.errors import InputError, counted, listing
from pareback.core.text import even_pvalue, label, number, printable
from pareback.report.blocks import rows_left_out
from pareback.report.effects import Effects, Line, explanation, trouble
from pareback.results.description import Description, Estimate, TermRows
from pareback.results.inference import Inference
from pareback.results.model_table import ModelSummary
from pareback.results.result import Result

_ALLOWING, _FITTED, _ALONE = "Allowing for the selection", "As fitted", "Alone"


class Row(NamedTuple):
    #: What a multinomial model's equation is about; otherwise empty.
    outcome: str
    term: str
    #: The level, or the unit.
    level: str
    #: Whether it stands beneath its term's own row.
    is_nested: bool
    cells: list[str]


class Printed(NamedTuple):
    """A row as it is printed. `style` is "outcome" for a heading without cells, "term" or "level"."""

    style: str
    label: str
    cells: list[str]


@dataclass(frozen=True)
class JournalTable:
    """Its text is printable and plain, and each format escapes it."""

    title: str
    #: The headings of the cells, by the heading that spans them. That of the counts is empty.
    columns: dict[str, list[str]]
    lines: list[Row]
    notes: list[str]

    @property
    def names(self) -> list[str]:
        return [name for names in self.columns.values() for name in names]

    @property
    def headings(self) -> list[str]:
        """Each cell's heading, in a format where none can span. Those of the leading figures stand alone."""
        endings = {"": "", _ALLOWING: ""}
        return [name + endings.get(span, f" {span.lower()}") for span, names in self.columns.items() for name in names]

    def printed(self) -> Iterator[Printed]:
        for outcome, rows in groupby(self.lines, lambda row: row.outcome):
            if outcome:
                yield Printed("outcome", outcome, [])
            for row in rows:
                whole = ", ".join(filter(None, (row.term, row.level)))
                yield Printed("level", row.level, row.cells) if row.is_nested else Printed("term", whole, row.cells)

    def records(self) -> list[list[str]]:
        """The headings, and then rows that each name their term, so that they can be sorted and filtered."""
        rows = [["outcome", "term", "level", *self.headings]]
        rows += [[row.outcome, row.term, row.level, *row.cells] for row in self.lines]
        return rows if any(row.outcome for row in self.lines) else [row[1:] for row in rows]

    def to_frame(self) -> Any:
        import pandas as pd

        header, *rows = self.records()
        frame = pd.DataFrame(rows, columns=header, dtype=str)
        frame.attrs = {"title": self.title, "notes": list(self.notes)}
        return frame


def journal_table(result: Result, asked: bool = False) -> JournalTable:
    """If it was `asked` for, the inference is worked out however long that takes."""
    if (model := result.regression) is None:
        raise InputError("Only a Regression has a table of effects. For any other objective, use `ranking`.")
    description, inference = result._described(), result._inferred(asked)
    maker = _RowMaker(model, description, inference)
    rows = [
        Row(printable(row.outcome), printable(row.term), printable(row.level), row.is_nested, row.cells)
        for row in maker.rows()
    ]
    title = f"{(model.ratio_name or 'coefficient').capitalize()}s of the model selected for {result.data.target}"
    notes = [" ".join(filter(None, each)) for each in _notes(result, model, description, inference)]
    return JournalTable(printable(title), maker.columns, rows, [printable(note) for note in notes if note])


class _RowMaker:
    def __init__(self, model: ModelSummary, description: Description, inference: Inference) -> None:
        self._model, self._description, self._effects = model, description, Effects(model, description, inference)
        self._tests = {test.term: test.pvalue for test in model.term_tests}
        effect = model.ratio_name or "coefficient"
        # With no inference, the only intervals and p-values would be ones that mislead.
        figures = [effect, "95% interval", "p"] if inference.method else [effect]
        spans = [_ALLOWING] * bool(inference.method) + [_FITTED] + [_ALONE] * bool(description.totals)
        counts = ["n", "events"][: len(description.totals)]
        self.columns = ({"": counts} if counts else {}) | dict.fromkeys(spans, figures)

    def rows(self) -> Iterator[Row]:
        """A multinomial model has a block for each outcome, and a last one for the tests over all of them."""
        outcomes = self._description.outcomes
        for equation, outcome in enumerate(outcomes or [""]):
            lines = (line for line in self._effects.lines if line.equation == equation)
            for term, own in groupby(lines, lambda line: line.term):
                yield from self._term_rows(outcome, term, list(own))
        for term in self._description.terms if outcomes and _ALLOWING in self.columns else ():
            yield Row("All outcomes", " × ".join(term.variables), "", False, self._cells((), self._term_tests(term)))

    def _term_rows(self, outcome: str, term: TermRows, lines: list[Line]) -> Iterator[Row]:
        title, is_nested = " × ".join(term.variables), len(lines) > 1
        is_tested = not outcome and sum(len(entry.columns) for entry in term.entries) > 1
        tests = self._term_tests(term) if is_tested else {}
        if is_nested:
            yield Row(outcome, title, "", False, self._cells((), tests))
        for line in lines:
            kind, counts = line.entry.kind, line.entry.counts
            level = ", ".join(filter(None, (line.entry.label, line.per, "curve" * (kind == "curve"))))
            if kind == "curve":
                figures = {} if is_nested else tests
            elif kind == "reference":
                cells = [self._effects.figure(0.0), "(reference)"] if _ALLOWING in self.columns else ["reference"]
                figures = dict.fromkeys(self.columns, cells)
            else:
                figures = {_ALLOWING: self._figures(line.allowing), _FITTED: self._fitted(line.fitted)}
                figures |= {_ALONE: self._fitted(line.alone)} if line.entry.alone else {}
            shown = (*counts[:1], *counts[1 + line.equation : 2 + line.equation])
            yield Row(outcome, title, level or "per 1" * is_nested, is_nested, self._cells(shown, figures))

    def _term_tests(self, term: TermRows) -> dict[str, list[str]]:
        tests = {
            _ALLOWING: self._effects.term_pvalues.get(term.feature, math.nan),
            _FITTED: self._tests.get(term.feature, math.nan),
            _ALONE: term.pvalue_alone,
        }
        return {span: ["", "", even_pvalue(value)] for span, value in tests.items()}

    def _figures(self, estimate: Estimate) -> list[str]:
        interval = self._effects.interval(estimate)
        return [self._effects.figure(estimate.value), interval and f"({interval})", even_pvalue(estimate.pvalue)]

    def _fitted(self, estimate: Estimate) -> list[str]:
        if cause := trouble(self._model, estimate.value, estimate.low):
            return ["", cause, ""] if _ALLOWING in self.columns else [cause]
        return self._figures(estimate)

    def _cells(self, counts: tuple[float, ...], figures: dict[str, list[str]]) -> list[str]:
        figures = figures | {"": ["" if math.isnan(count) else f"{round(count):,}" for count in counts]}
        return [
            cell for span, names in self.columns.items() for cell in [*figures.get(span, ()), "", "", ""][: len(names)]
        ]


def _notes(result: Result, model: ModelSummary, description: Description, inference: Inference) -> Iterator[list[str]]:
    """The footnotes, each as sentences."""
    by = "p-value" if result.criterion == "pvalue" else label(result.criterion)
    count = f"{len(result.selected):,} of {counted(len(result.features), 'term')}"
    search = f"The {result.method} search by {by} selected {count}."
    kept = f"It had to keep {listing(result.kept)}." if result.kept else ""
    n, *events = (round(count) for count in description.totals or [result.n_rows or 0])
    rows = counted(n, "observation" if description.totals else "row")
    rows += f", with {counted(events[0], 'event')}" if len(events) == 1 else ""
    rows += f"; {counted(dropped, 'row')} left out" if (dropped := rows_left_out(result)) else ""
    written = f"Model: {result.data.model}".replace(" (inferred)", "").replace("inferred; ", "")
    yield [f"{written}; {model.notation or model.formula}; {rows}.", search, kept, *description.notes]
    meaning = explanation(result, inference)
    alone = " Alone: a model for each term, on the same rows." if description.totals else ""
    if inference.method:
        yield [f"Leading columns: {meaning}"]
        these = "Both ignore" if alone else "It ignores"
        yield [
            f"{_FITTED}: the selected model.{alone}",
            f"{these} the selection, so the intervals are too narrow and the p-values too small.",
        ]
    else:
        yield [f"{_FITTED}: the selected model.{alone}", "The figures ignore the selection.", meaning]
    yield list(_reading_notes(model, description, bool(inference.method)))
    variances = [
        f"{row.name} by {row.grouping} ({counted(row.groups, 'group')}) {number(row.variance**0.5, 3)}"
        if row.grouping
        else f"residual {number(row.variance**0.5, 3)}"
        for row in model.random_variances
    ]
    yield [f"Standard deviations of the random effects: {'; '.join(variances)}."] if variances else []


def _reading_notes(model: ModelSummary, description: Description, has_tests: bool) -> Iterator[str]:
    terms = description.terms
    is_joint = description.outcomes or any(sum(len(entry.columns) for entry in term.entries) > 1 for term in terms)
    if has_tests and is_joint:
        yield f"A p-value with no estimate tests the whole term (as fitted and alone: {model.test_name})."
    if model.family == "ordinal":
        yield "A ratio is for the odds of a higher class."
    if any(term.curves for term in terms):
        yield "A curve has no one effect: see its plot."
    if crossed := dict.fromkeys(name for term in terms if len(term.variables) > 1 for name in term.variables):
        yield (
            f"In the model, the effects of {listing(crossed)} hold where what they interact with is 0 or at its "
            f"reference level, and an interaction {'multiplies' if model.ratio_name else 'adds to'} them."
        )
        yield "An interaction alone is fitted with its parts." * bool(description.totals)
