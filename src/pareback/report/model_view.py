"""A final regression as tables. They lead with the figures that allow for the selection."""

import math
from itertools import groupby

from pareback.core.text import decimals_for, even, even_pvalue, label, number
from pareback.report.blocks import TableBlock
from pareback.report.effects import Effects, even_coefficients, explanation
from pareback.results.model_table import Coefficient, ModelSummary, TermTest
from pareback.results.result import Result

_PLAIN_P = "p ignoring the selection"
#: The measures of fit that tell a reader most. The others only compare models, or are shown elsewhere.
_BRIEF_FIT = ("r2", "adjusted_r2", "sigma", "theta", "pearson_dispersion")


def model_table(result: Result) -> TableBlock:
    """The model at a glance. With no inference it has no p-values or intervals, since the plain ones would mislead."""
    model, inference = result.model, result._inferred()
    effects, leading = (
        Effects(model, model._term_rows(), inference),
        [row for row in model.table if row.feature is None],
    )
    coefficients = even_coefficients(model, [*leading, *(line.row for line in effects.lines if line.row)])

    def cells(name: object, row: Coefficient | None, unit: str, *claims: str) -> list[str]:
        """`claims` are the effect, its interval, its p-value, that of the term, and the one that ignores selection."""
        fitted, error = coefficients[row][:2] if row else ("", "")
        *allowing, plain = claims if inference.method and claims else [""] * 5
        return [str(name), unit, *allowing, fitted, "" if inference.method else error, plain]

    rows = [cells(row.name, row, "") for row in leading]
    for term, own in groupby(effects.lines, lambda line: line.term.feature):
        lines = [line for line in own if line.row or (line.entry.kind == "curve" and not line.equation)]
        whole = even_pvalue(effects.term_pvalues.get(term, math.nan))
        for line in lines:
            of_term = whole if len(lines) > 1 and line is lines[0] else ""
            if row := line.row:
                claims = effects.figure(line.allowing.value), effects.interval(line.allowing)
                tests = even_pvalue(line.allowing.pvalue), of_term, even_pvalue(row.pvalue)
                rows.append(cells(row.name, row, line.per if inference.method else "", *claims, *tests))
            elif len(lines) > 1:
                rows.append(cells(f"{term} {line.entry.label}".rstrip(), None, "curve", "", "", "", of_term, ""))
            else:
                plain = next((test.pvalue for test in model.term_tests if test.term == term), math.nan)
                rows.append(cells(term, None, "curve", "", "", whole, "", even_pvalue(plain)))
    header = ["term", "", model.ratio_name or "effect", "95% interval", "p", "p of the term"]
    header += ["fitted coefficient", "std. error", _PLAIN_P]
    notes = [explanation(result, inference)] if result.selected else []
    notes += ["A fitted coefficient is for one unit."] if any(row[1].startswith("per") for row in rows) else []
    note = " ".join([*notes, _fit(model, [name for name in model.statistics if name in _BRIEF_FIT])]).strip()
    return TableBlock("Final model", header, rows, "llrrrrrrr", note=note).without_empty_columns()


def coefficient_table(model: ModelSummary) -> TableBlock:
    """The model's equation, with the columns of any spline, and every measure of its fit."""
    rows = [[str(row.name), *cells[:2]] for row, cells in even_coefficients(model, model.table).items()]
    note = f"The errors ignore the selection. {_fit(model, list(model.statistics))}"
    return TableBlock("Fitted coefficients", ["term", "coefficient", "std. error"], rows, "lrr", note=note)


def _fit(model: ModelSummary, names: list[str]) -> str:
    measures = "; ".join(f"{label(name).replace('_', ' ')} {_measure(name, model.statistics[name])}" for name in names)
    return measures and f"Fit: {measures}."


def _measure(name: str, value: float) -> str:
    return number(value, 4 if name in (*_BRIEF_FIT, "icc") else None)


def variance_tables(result: Result) -> list[TableBlock]:
    """The table of a mixed model's random effects, if it is one."""
    if not (variances := result.model.random_variances):
        return []
    # A variance that is next to nothing beside the others does not set the decimals.
    sizes = [max(row.variance, 1e-3 * max(each.variance for each in variances)) for row in variances]
    of_variances, of_deviations = decimals_for(sizes, 3), decimals_for(map(math.sqrt, sizes), 3)
    rows = [
        [
            *((row.grouping or "Residual", f"{row.groups:,}") if not row.correlations else ("", "")),
            *(row.name, even(row.variance, of_variances), even(math.sqrt(row.variance), of_deviations)),
            ", ".join("-" if math.isnan(each) else f"{each:.2f}" for each in row.correlations),
            "" if math.isnan(row.icc) else f"{row.icc:.3f}",
        ]
        for row in variances
    ]
    header = ["grouping", "n", "effect", "variance", "std. dev.", "correlation", "ICC"]
    note = "The intraclass correlation (ICC) is a random term's share of the variance that the fixed terms leave."
    if any(row.correlations for row in variances):
        note += " Correlations are with the term's earlier rows."
    return [TableBlock("Random effects", header, rows, "lrlrrrr", note=note).without_empty_columns()]


def term_tables(result: Result) -> list[TableBlock]:
    """Each term's test and variance inflation, and for Cox the tests of proportional hazards."""
    model, inference = result.model, result._inferred()
    allowing = {each.term: even_pvalue(each.term_pvalue) for each in inference.effects}
    rows = [
        [
            *(str(test.term), number(test.df, 3), allowing.get(test.term, "")),
            even_pvalue(test.pvalue) if inference.method else "",
            "" if math.isnan(test.vif) else f"{test.vif:.2f}",
        ]
        for test in model.term_tests
    ]
    note = "VIF is the term's variance inflation."
    if inference.method:
        note += " A p-value tests all of its coefficients at once. "
        note += f"The test that ignores the selection is {model.test_name}"
        is_marginal = any(math.isnan(test.pvalue) for test in model.term_tests)
        note += ", and a part of a selected interaction has none." if is_marginal else "."
    by_term = TableBlock("Tests by term", ["term", "df", "p", _PLAIN_P, "VIF"], rows, "lrrrr", note=note)
    return [by_term.without_empty_columns(), _hazards_table(model.hazard_tests)]


def _hazards_table(tests: tuple[TermTest, ...]) -> TableBlock:
    rows = [
        ["all terms" if term is None else str(term), number(df, 3), f"{statistic:.2f}", even_pvalue(p)]
        for term, df, statistic, p, _ in tests
    ]
    note = "A small p-value means that the term's hazard ratio changes over time."
    header = ["term", "df", "statistic", "p"]
    return TableBlock("Proportional hazards", header, rows, "lrrr", note=note).without_empty_columns()
