"""A final regression as tables. They lead with the figures that allow for the selection."""

import math
from collections import Counter

from pareback.core.text import label, number, pvalue
from pareback.report.blocks import TableBlock
from pareback.results.inference import Effect
from pareback.results.model_table import Coefficient, TermTest
from pareback.results.result import Result

_PLAIN_P = "p ignoring the selection"


def coefficient_table(result: Result) -> TableBlock:
    """With no inference it has no p-values or intervals, since the plain ones would mislead."""
    model, inference = result.model, result._inferred()
    effects, previous = {each.name: each for each in inference.effects}, None
    widths = Counter(each.term for each in inference.effects)

    def shown(value: float) -> str:
        return number(math.exp(min(value, 700)) if model.ratio_name else value, 4)

    def claims(row: Coefficient, effect: Effect) -> list[str]:
        of_term = pvalue(effect.term_pvalue) if widths[effect.term] > 1 and row.feature != previous else ""
        if not math.isnan(effect.estimate):
            interval = f"{shown(effect.low)} to {shown(effect.high)}"
            return [shown(effect.estimate), interval, pvalue(effect.pvalue), of_term]
        # Splitting estimates only what its halves select, but it can test a term whose estimate is infinite.
        return ["", "", pvalue(effect.term_pvalue if widths[effect.term] == 1 else effect.pvalue), of_term]

    rows = []
    for row in model.table:
        effect = effects.get(row.name) if row.feature is not None else None
        fitted = [number(row.estimate), number(row.standard_error, 4), pvalue(row.pvalue) if effect else ""]
        if math.isnan(row.estimate) or (math.isnan(row.standard_error) and _is_separated(result)):
            fitted = ["not estimable" if math.isnan(row.estimate) else "no finite estimate", "", ""]
        elif inference.method:
            fitted[1] = ""
        rows.append([str(row.name), *(claims(row, effect) if effect else [""] * 4), *fitted])
        previous = row.feature if effect else previous
    header = ["term", model.ratio_name or "effect", "95% interval", "p", "p of the term"]
    header += ["fitted coefficient", "std. error", _PLAIN_P]
    ask = "--inference" if result.command else "result.inference()"
    notes = [inference.explanation()] if result.selected else []
    notes += [f"Ask for them with {ask}."] if inference.postponed else []
    fit = "; ".join(f"{label(name).replace('_', ' ')} {number(value)}" for name, value in model.statistics.items())
    return TableBlock(
        "Final model", header, rows, "lrrrrrrr", note=" ".join([*notes, f"Fit: {fit}."])
    ).without_empty_columns()


def variance_tables(result: Result) -> list[TableBlock]:
    """The table of a mixed model's random effects, if it is one."""
    if not (variances := result.model.random_variances):
        return []
    rows = [
        [
            *((row.grouping or "Residual", f"{row.groups:,}") if not row.correlations else ("", "")),
            *(row.name, number(row.variance, 4), number(math.sqrt(row.variance), 4)),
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


def _is_separated(result: Result) -> bool:
    """Errors are also missing from a model that leaves no residuals, whose estimates are finite."""
    return bool(result.model.statistics.get("residual_df", 1) > 0)


def term_tables(result: Result) -> list[TableBlock]:
    """Each term's test and variance inflation, and for Cox the tests of proportional hazards."""
    model, inference = result.model, result._inferred()
    allowing = {each.term: pvalue(each.term_pvalue) for each in inference.effects}
    rows = [
        [
            *(str(test.term), number(test.df, 3), allowing.get(test.term, "")),
            pvalue(test.pvalue) if inference.method else "",
            "" if math.isnan(test.vif) else number(test.vif, 3),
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
        ["all terms" if term is None else str(term), number(df, 3), number(statistic, 4), pvalue(p)]
        for term, df, statistic, p, _ in tests
    ]
    note = "A small p-value means that the term's hazard ratio changes over time."
    header = ["term", "df", "statistic", "p"]
    return TableBlock("Proportional hazards", header, rows, "lrrr", note=note).without_empty_columns()
