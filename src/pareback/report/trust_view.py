"""Stability, the held-out estimate and the bootstrap validation, in words and tables."""

import math

from pareback.core.errors import counted
from pareback.core.text import decimals_for, even, label, number, percent
from pareback.report.blocks import Block, Paragraph, TableBlock, better, names
from pareback.results.checks import Assessment, Check, Curves, Stability, Validation

#: On pure noise, shrinkage factors of about 0.3 went with corrected AUCs as high as 0.64.
_LEAST_TRUSTED = 0.5
#: The thresholds of the net benefit's table.
_THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75)


def stability_summary(stability: Stability) -> str:
    index = "" if math.isnan(stability.index) else f" Nogueira's index is {stability.index:.2f} (1 is full agreement)."
    return (
        f"{counted(stability.resamples, 'resample')} ({stability.scheme}) chose "
        f"{counted(stability.n_models, 'different model')}, and this one {percent(stability.selected_share)} "
        f"of the time.{index}"
    )


def stability_blocks(stability: Stability, most_models: int) -> list[Block]:
    chosen = set(stability.selected)
    shares = sorted(stability.inclusion.items(), key=lambda pair: -pair[1])
    inclusion = [[str(name), percent(share), "yes" * (name in chosen)] for name, share in shares]
    top = stability.models[:most_models]
    models = [[percent(model.share), names(model.features)] for model in top]
    marked = next((at for at, model in enumerate(top) if model.features == stability.selected), None)
    pairs = [
        [f"{pair.first} and {pair.second}", percent(pair.both), percent(pair.expected), percent(pair.either)]
        for pair in stability.pairs
    ]
    blocks: list[Block] = [Paragraph(stability_summary(stability), strong=True)]
    blocks += _trouble(stability, "resample")
    if stability.n_lacking_level:
        lacking = counted(stability.n_lacking_level, "resample")
        blocks.append(Paragraph(f"{lacking} lacked a level of a categorical feature, and went on with the rest."))
    return [
        *blocks,
        TableBlock("Inclusion", ["feature", "chosen in", "in the answer"], inclusion, "lrl"),
        TableBlock("Most frequent models", ["share", "features"], models, "rl", marked),
        TableBlock("Pairs that stand in for each other", ["pair", "both", "if independent", "either"], pairs, "lrrr"),
        _coefficient_table(stability),
    ]


def _coefficient_table(stability: Stability) -> TableBlock:
    rows = [
        [
            str(row.name),
            *(number(value, 4) for value in (row.full, row.low, row.median, row.high)),
            "n/a"
            if math.isnan(row.relative_bias) or abs(row.full) < 2 * row.full_error
            else f"{row.relative_bias:+z.0%}",
            number(row.rmsd_ratio, 3),
        ]
        for row in stability.coefficients.values()
    ]
    note = (
        "A coefficient counts as 0 where its feature was not chosen. Bias compares its mean where chosen with the full "
        "model's estimate, unless that is within two standard errors of 0. An RMSD ratio above 1 means that selecting "
        "adds to its variability."
    )
    header = ["term", "full model", "2.5%", "median", "97.5%", "bias", "RMSD ratio"]
    return TableBlock("Coefficients over the resamples", header, rows, "lrrrrrr", note=note)


def assessment_blocks(assessment: Assessment) -> list[Block]:
    on_test = assessment.n_test_rows is not None
    spreads = ["" if on_test else number(each, 2) for each in (assessment.spread, assessment.full_spread)]
    intervals = {
        name: " to ".join(_figure(name, end, 3) for end in ends) for name, ends in assessment.intervals.items()
    }
    rows = [
        ["selection, held out", number(assessment.score, 4), intervals.get(assessment.metric, ""), spreads[0]],
        ["all features, held out", number(assessment.full_score, 4), "", spreads[1]],
        ["the search's own (optimistic)", number(assessment.search_score, 4), "", ""],
    ]
    how = "The final model was scored on" if on_test else "The whole selection was repeated inside each of"
    note = f"{how} {assessment.scheme}; {better(assessment.maximize)}. {assessment.intervals_note}".strip()
    header = ["", label(assessment.metric), "95% interval", "SD over folds"]
    shown = _shown(assessment.metrics, assessment.metric)
    others = {name: assessment.metrics[name] for name in shown if _title(name) != _title(assessment.metric)}
    columns = {"selection": _cells(others), "95% interval": intervals, "all features": _cells(assessment.full_metrics)}
    return [
        Paragraph(assessment.verdict, strong=True),
        *_trouble(assessment, "outer fold"),
        TableBlock("Held-out estimate", header, rows, "lrrr", note=note).without_empty_columns(),
        _metric_table("Other held-out metrics", columns),
    ]


def validation_summary(validation: Validation) -> str:
    apparent, corrected = (number(each[validation.metric], 3) for each in (validation.apparent, validation.corrected))
    factor = "" if math.isnan(validation.shrinkage) else f" The shrinkage factor is {validation.shrinkage:.2f}."
    if validation.shrinkage < _LEAST_TRUSTED:
        factor += " A model this overfitted is flattered even by the corrected figures: trust a held-out estimate more."
    return f"Corrected for optimism, the {label(validation.metric)} is {corrected} (apparent: {apparent}).{factor}"


def validation_blocks(validation: Validation) -> list[Block]:
    figures = {"apparent": validation.apparent, "optimism": validation.optimism, "corrected": validation.corrected}
    decimals = {
        name: _decimals(name, [each[name] for each in figures.values()])
        for name in _shown(validation.apparent, validation.metric)
    }
    columns = {
        heading: {name: even(values[name], places) or "n/a" for name, places in decimals.items()}
        for heading, values in figures.items()
    }
    note = f"The whole selection was repeated on {counted(validation.resamples, 'resample')} ({validation.scheme})."
    return [
        Paragraph(validation_summary(validation), strong=True),
        *_trouble(validation, "resample"),
        _metric_table("Bootstrap validation", columns, note),
    ]


def curve_blocks(curves: Curves) -> list[Block]:
    """The figures behind the plots of net benefit and of risk, and how to read them."""
    benefits = [
        [f"{each.threshold:.0%}", f"{each.model:z.4f}", f"{each.treat_all:z.4f}", "0"]
        for each in curves.net_benefit
        if each.threshold in _THRESHOLDS
    ]
    of_benefit = (
        "Net benefit counts the true positives for each row, less the false positives at the odds of the threshold. "
        "The model is of use at the thresholds where it beats both treating all and treating none."
    )
    risks = [[percent(each.share), percent(each.predicted), percent(each.observed)] for each in curves.risk_calibration]
    of_risk = (
        "Rows are grouped by their predicted risk. A competing event counts as censoring, so where there is one, both "
        "risks are those of a world without it, and overstate the share who will have this event."
    )
    tables = [
        TableBlock("Net benefit", ["threshold", "model", "treat all", "treat none"], benefits, "rrrr", note=of_benefit),
        TableBlock(
            f"Risk by time {number(curves.horizon)}",
            ["share of rows", "predicted", "Kaplan-Meier"],
            risks,
            "rrr",
            note=of_risk,
        ),
    ]
    return [table for table in tables if table.rows]


def _shown(metrics: dict[str, float], main: str) -> list[str]:
    """Mean deviance says what log loss does. Of the two, log loss is shown, unless deviance is the main metric."""
    if "log_loss" not in metrics or "deviance" not in metrics:
        return list(metrics)
    return [name for name in metrics if name != ("log_loss" if _title(main) == "mean deviance" else "deviance")]


def _figure(name: str, value: float, digits: int) -> str:
    # An apparent intercept is zero but for rounding, which significant digits would show.
    return number(round(value, digits) if name.startswith("calibration") else value, digits)


def _decimals(name: str, values: list[float]) -> int:
    """Four, unless the metric is in the target's units and they make it much larger or smaller than 1."""
    size = max((abs(value) for value in values if math.isfinite(value)), default=1.0)
    return 4 if 0.01 <= size < 10 or name.startswith("calibration") else decimals_for([size], 4)


def _cells(metrics: dict[str, float]) -> dict[str, str]:
    return {name: _figure(name, value, 4) for name, value in metrics.items()}


def _metric_table(title: str, columns: dict[str, dict[str, str]], note: str = "") -> TableBlock:
    """A row for each metric of the first column."""
    first = next(iter(columns.values()))
    # The main metric may be there under two names.
    cells = {_title(name): [each.get(name, "") for each in columns.values()] for name in first}
    rows = [[title, *row] for title, row in cells.items()]
    if "calibration_slope" in first:
        note += " A calibration slope below 1 means that the predictions are too extreme."
    if "calibration_in_the_large" in first:
        note += " Calibration in the large below 0 means that they are too high."
    table = TableBlock(title, ["metric", *columns], rows, "l" + "r" * len(columns), note=note.strip())
    return table.without_empty_columns() if rows else table


def _title(metric: str) -> str:
    return "mean deviance" if metric == "deviance" else label(metric)


def _trouble(outcome: Check, noun: str) -> list[Paragraph]:
    texts = [f"{counted(count, noun)} failed and did not count: {cause}" for cause, count in outcome.failures.items()]
    if outcome.n_unfinished:
        texts.append(f"The search was cut short in {counted(outcome.n_unfinished, noun)}.")
    return [Paragraph(text) for text in texts]
