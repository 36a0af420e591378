"""A regression's effects as every table shows them: for a round unit, as ratios where usual, in even digits."""

import math
from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

from pareback.core.text import MOST_DECIMALS, decimals_for, even
from pareback.data.column import DAYS
from pareback.results.description import Description, Entry, Estimate, TermRows
from pareback.results.inference import Inference
from pareback.results.model_table import Coefficient, ModelSummary
from pareback.results.result import Result

#: A unit grows until its effect, or the margin of its interval, fills this many of the last decimal place.
_VISIBLE = 5
#: A unit that is larger than the column's spread shrinks while its log ratio is beyond this.
_LARGE_LOG = 3.0
#: A larger ratio is not spelled out.
_MOST_RATIO = 9999
#: Narrow intervals add at most this many decimals.
_EXTRA_DECIMALS = 2
#: Coefficients have enough decimals for a usual error to fill this many of the last place.
_USUAL_ERROR = 50


class Line(NamedTuple):
    """An entry of a term in one equation. Its estimates are for one `unit`, and are NaN for a curve or a reference."""

    term: TermRows
    entry: Entry
    equation: int
    unit: float
    #: Its row of the model's table, if it has exactly one.
    row: Coefficient | None
    allowing: Estimate
    fitted: Estimate
    alone: Estimate

    @property
    def per(self) -> str:
        """Its unit in words, unless that goes without saying."""
        if self.entry.kind != "number":
            return ""
        if self.unit == 1:
            return "per day" * (self.term.unit == DAYS)
        return f"per {f'{self.unit:,.0f}' if 1 < self.unit < 1e10 else f'{self.unit:g}'} {self.term.unit}".rstrip()


class Effects:
    """The lines of a model, and how to write their figures."""

    def __init__(self, model: ModelSummary, description: Description, inference: Inference) -> None:
        self._is_ratio = model.ratio_name is not None
        self._slopes = [row for row in model.table if row.feature is not None]
        self._equations = len(description.outcomes) or 1
        self._inferred = {(each.term, each.name): each for each in inference.effects}
        self._decimals = 2 if self._is_ratio else self._coefficient_decimals()
        #: For one term after another; within it, by equation and then by entry.
        self.lines = list(self._lines(description))
        #: Each term's test that allows for the selection.
        self.term_pvalues = {each.term: each.term_pvalue for each in inference.effects}
        # No interval may be so narrow that its ends read the same.
        margins = [(each.high - each.low) / 2 for line in self.lines for each in (line.fitted, line.alone)]
        needed = math.ceil(-math.log10(min((margin for margin in margins if 0 < margin < 1), default=1.0)))
        self._decimals = max(self._decimals, min(needed, self._decimals + _EXTRA_DECIMALS, MOST_DECIMALS))

    def figure(self, value: float) -> str:
        """A coefficient, or the ratio whose logarithm it is."""
        if math.isnan(value):
            return ""
        if not self._is_ratio:
            return even(value, self._decimals)
        if value > math.log(_MOST_RATIO):
            return f">{_MOST_RATIO}"
        text = even(math.exp(value), self._decimals)
        return text if float(text) else f"<{10**-self._decimals:.{self._decimals}f}"

    def interval(self, estimate: Estimate) -> str:
        return "" if math.isnan(estimate.low) else f"{self.figure(estimate.low)} to {self.figure(estimate.high)}"

    def _coefficient_decimals(self) -> int:
        """They go by the usual standard error of an effect for one standard deviation."""
        errors = [row.standard_error * row.spread for row in self._slopes if row.standard_error > 0]
        effects = [abs(row.estimate) * row.spread for row in self._slopes if abs(row.estimate) > 0]
        # An exact fit has errors of about zero.
        usual = max(median(errors or [0.0]), 1e-4 * median(effects or [1.0]))
        return max(math.ceil(math.log10(_USUAL_ERROR / usual)), 0)

    def _lines(self, description: Description) -> Iterator[Line]:
        width, units = len(self._slopes) // self._equations, dict[str, float]()
        for term in description.terms:
            # An interaction starts from the units of its variables, so that its rows can be read with theirs.
            start = math.prod(units.get(name, 1.0) for name in term.variables if len(term.variables) > 1)
            rows = [self._slopes[each.columns[0] :: width] if len(each.columns) == 1 else [] for each in term.entries]
            sizes = [
                self._round_unit(own, entry, start) if entry.kind == "number" else entry.step
                for entry, own in zip(term.entries, rows, strict=True)
            ]
            if len(term.variables) == 1 and term.entries[0].kind == "number":
                units[term.variables[0]] = sizes[0]
            for equation in range(self._equations):
                for entry, own, unit in zip(term.entries, rows, sizes, strict=True):
                    row = own[equation] if own else None
                    estimates = [
                        self._allowing(row),
                        _fitted(row),
                        entry.alone[equation] if entry.alone else Estimate(),
                    ]
                    yield Line(term, entry, equation, unit, row, *(_scaled(each, unit) for each in estimates))

    def _allowing(self, row: Coefficient | None) -> Estimate:
        if row is None or row.feature is None or (found := self._inferred.get((row.feature, row.name))) is None:
            return Estimate()
        if not math.isnan(found.estimate):
            return Estimate(found.estimate, found.low, found.high, found.pvalue)
        # Splitting estimates only what its halves select and can fit. A p-value with no estimate is the whole term's.
        is_whole = sum(each.feature == row.feature for each in self._slopes) == 1
        return Estimate(pvalue=found.term_pvalue if is_whole else math.nan)

    def _round_unit(self, rows: list[Coefficient], entry: Entry, unit: float) -> float:
        """A power of ten: `unit` if its effect shows, and otherwise one nearer to the column's standard deviation."""
        sizes = [max(abs(row.estimate), 2 * row.standard_error) for row in rows if row.standard_error > 0]
        sizes = sizes or [max(-each.low, each.high) / 2 for each in entry.alone if each.high > each.low]
        if not sizes or self._decimals > MOST_DECIMALS:
            return unit
        size, spread, power = max(sizes), rows[0].spread, round(math.log10(unit))
        while size * 10.0**power < _VISIBLE * 10.0**-self._decimals and 10.0 ** (power + 0.5) <= spread:
            power += 1
        large = _LARGE_LOG if self._is_ratio else 10.0 ** (5 - self._decimals)
        while size * 10.0**power > large and 10.0 ** (power - 0.5) > spread:
            power -= 1
        return 10.0**power


def _fitted(row: Coefficient | None) -> Estimate:
    return Estimate() if row is None else Estimate(row.estimate, row.low, row.high, row.pvalue)


def _scaled(estimate: Estimate, unit: float) -> Estimate:
    return Estimate(estimate.value * unit, estimate.low * unit, estimate.high * unit, estimate.pvalue)


def trouble(model: ModelSummary, estimate: float, error: float) -> str:
    """Why a fitted coefficient is not shown. A model that leaves no residuals lacks errors, but does not diverge."""
    if math.isnan(estimate):
        return "not estimable"
    return "no finite estimate" if math.isnan(error) and model.statistics.get("residual_df", 1) > 0 else ""


def even_coefficients(model: ModelSummary, rows: Sequence[Coefficient]) -> dict[Coefficient, list[str]]:
    """Each row's coefficient, error and interval, or why it has none.

    The decimals give two digits of every error and three of what lies beyond it. A row that would need too many has
    exponents, and sets no other row's.
    """

    def needed(row: Coefficient) -> int:
        size, error = abs(row.estimate), row.standard_error if row.standard_error > 0 else 0.0
        least = min(max(size, error), max(10 * error, size / 1000))  # An exact fit has errors of about zero.
        return decimals_for([least], 3) if least else 0

    causes = {row: trouble(model, row.estimate, row.standard_error) for row in rows}
    own = {row: needed(row) for row in rows if not causes[row]}
    shared = max((each for each in own.values() if each <= MOST_DECIMALS), default=0)

    def cells(row: Coefficient) -> list[str]:
        figures = row.estimate, row.standard_error, row.low, row.high
        estimate, error, low, high = (even(each, max(own[row], shared)) for each in figures)
        return [estimate, error, low and f"{low} to {high}"]

    return {row: [cause, "", ""] if cause else cells(row) for row, cause in causes.items()}


def explanation(result: Result, inference: Inference) -> str:
    """What the leading figures mean, or why there are none, and how to get them if they were only put off."""
    ask = "Ask" if result._source else "Select again, and ask"
    how = f" {ask} for them with {'--inference' if result.command else 'result.inference()'}."
    return inference.explanation() + how * inference.postponed
