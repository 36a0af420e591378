"""HTML: the one-file report, and the notebook view."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from pareback.core.files import PathLike, atomic_write
from pareback.report import selection_view as view
from pareback.report import trust_view
from pareback.report.average_view import average_blocks, average_summary
from pareback.report.blocks import Block, Facts, Paragraph, names
from pareback.report.journal.table import JournalTable, journal_table
from pareback.report.model_view import coefficient_table, term_tables, variance_tables
from pareback.report.templating import render
from pareback.report.why import feature_tables
from pareback.results.checks import Assessment, Validation, Viewable
from pareback.results.result import Result

_MODELS = 10


class Plots(NamedTuple):
    #: The description and the address of each image.
    pictures: list[tuple[str, str]]


def notebook_view(subject: Viewable) -> str:
    return render("notebook.html", blocks=view.summary(subject))


def write_report(result: Result, path: PathLike) -> None:
    with atomic_write(path) as draft:
        draft.write_text(_report(result), encoding="utf-8")


def _report(result: Result) -> str:
    verdicts = [trust_view.validation_summary(result.validation)] if result.validation else []
    verdicts += [result.assessment.verdict] if result.assessment else []
    verdicts += [trust_view.stability_summary(result.stability)] if result.stability else []
    verdicts += [average_summary(result.average)] if result.average else []
    pairs = (*view.problem_facts(result).pairs, *view.answer(result).pairs)
    facts = Facts([pair for pair in pairs if pair[0] not in ("Data", "Target")])  # The heading has those.
    notes = [notice.text for notice in result.notices if not notice.serious]
    return render(
        "report.html",
        result=result,
        headline=view.headline(result),
        lead=[facts, *map(Paragraph, verdicts + notes), *view.caveat(result)],
        sections={title: blocks for title, blocks in _sections(result).items() if blocks},
    )


def _sections(result: Result) -> dict[str, Sequence[Block | JournalTable | Plots]]:
    """The body of the report, by heading. matplotlib loads only here, so that a notebook's view does without it."""
    from pareback.report import plots
    from pareback.report.average_plot import plot_average
    from pareback.report.axes import MOST_LABELS, picture
    from pareback.report.curve_plots import curve_pictures
    from pareback.report.effect_plots import effect_pictures

    def of_curves(check: Assessment | Validation) -> list[Block | Plots]:
        return [Plots(curve_pictures(check)), *trust_view.curve_blocks(check.curves)]

    model, stability, assessment, validation = result.regression, result.stability, result.assessment, result.validation
    sections: defaultdict[str, list[Block | JournalTable | Plots]] = defaultdict(list)
    if model:
        sections["Final model"] = [journal_table(result), Plots(effect_pictures(result))] if result.selected else []
        sections["Final model"] += [*variance_tables(result), coefficient_table(model), *term_tables(result)]
    if validation:
        sections["Validation"] = [*trust_view.validation_blocks(validation), *of_curves(validation)]
    if assessment:
        sections["Held-out estimate"] = [*trust_view.assessment_blocks(assessment), *of_curves(assessment)]
    sections["Why each feature is in or out"] += feature_tables(result)
    n_units = len(result.as_moved(result.features))
    path = picture(plots.plot_path, result, n_units if n_units <= MOST_LABELS else 0)
    tables = view.search_tables(result, 400 if len(result.steps) <= 60 else 160, 40)
    sections["Path"] = [Plots([picture(plots.plot_score, result), path]), *tables]
    if stability:
        lead, *rest = trust_view.stability_blocks(stability, _MODELS)
        sections["Stability"] = [lead, Plots([picture(plots.plot_inclusion, stability, n_units)]), *rest]
    if average := result.average:
        lead, *rest = average_blocks(average, _MODELS)
        sections["Model averaging"] = [lead, Plots([picture(plot_average, average, len(average.importance))]), *rest]
    columns = view.column_facts(result, most=len(result.features) + len(result.data.left_out))
    sections["Data"] = [columns] if columns.pairs else []
    return {**sections, "Reproducing this": [_reproduction(result)]}


def _reproduction(result: Result) -> Facts:
    def spelled(options: dict[str, Any]) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in options.items() if value is not None)

    checks = {"stability": result.stability, "held-out estimate": result.assessment, "validation": result.validation}
    return Facts.present(
        ("Command", result.command),
        ("Objective", spelled(result.settings["objective"])),
        ("Search", spelled(result.settings["search"])),
        ("For statsmodels", result.regression and result.regression.formula),
        ("Seed", ", ".join(f"{check.seed} ({name})" for name, check in checks.items() if check)),
        ("Data hash", result.data.hash),
        ("Versions", names(f"{name} {version}" for name, version in result.versions.items())),
    )
