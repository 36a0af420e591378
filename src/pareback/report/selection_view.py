"""A result and its final regression, in words and tables."""

import sys
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import cast

from pareback.core.arrays import Feature
from pareback.core.errors import counted, listing
from pareback.core.text import label, like, number, pvalue
from pareback.report.average_view import average_blocks
from pareback.report.blocks import Block, Facts, Paragraph, TableBlock, better, names, option, rows_left_out
from pareback.report.model_view import coefficient_table, model_table, term_tables, variance_tables
from pareback.report.trust_view import assessment_blocks, stability_blocks, validation_blocks
from pareback.results.average import Average
from pareback.results.checks import Assessment, Stability, Validation, Viewable
from pareback.results.result import Details, Result, StopReason
from pareback.results.steps import CandidateScores

_STOPS = {
    StopReason.SIZE: "reached the size asked for",
    StopReason.NO_IMPROVEMENT: "no further move helps",
    StopReason.NO_MOVES: "no move is left",
    StopReason.COMPLETED: "ran to its end",
    StopReason.CALLBACK: "UNFINISHED: stopped by the callback",
    StopReason.INTERRUPTED: "UNFINISHED: interrupted",
    StopReason.FAILED: "UNFINISHED: every remaining candidate failed",
}
#: A problem with at most this many features shows every candidate and every subset.
_SMALL = 15
#: A path ranks candidates by their p-values, however small.
_LEAST_P = 1e-300
#: The most rows of a table, names in a subset, and frequent models that a `summary` shows.
_ROWS, _NAMES, _MODELS = 60, 15, 5
#: The lines of tables that leave the answer above them in sight, and the most characters that name a step's features.
_SCREEN, _MOVE = 40, 32


def summary(subject: Viewable, notices: bool = True, width: int = 120) -> list[Block]:
    """What the terminal and the notebook show of a result or a check: no empty tables, and long ones abridged."""
    blocks = _blocks(subject, notices, width)
    return [
        block.abridged(_ROWS) if isinstance(block, TableBlock) else block
        for block in blocks
        if not isinstance(block, TableBlock) or block.rows
    ]


def _blocks(subject: Viewable, notices: bool, width: int) -> list[Block]:
    if isinstance(subject, Average):
        return average_blocks(subject, _MODELS)
    if isinstance(subject, Stability):
        return stability_blocks(subject, _MODELS)
    if isinstance(subject, Assessment):
        return assessment_blocks(subject)
    if isinstance(subject, Validation):
        return validation_blocks(subject)
    result = subject.result if isinstance(subject, Details) else cast(Result, subject)
    first = Paragraph(f"{headline(result)}: {names(result.selected, 200)}", True)
    said: list[Block] = [Paragraph(notice.text) for notice in result.notices if notices]
    if result.n_rows is None:  # A formula's or a function's working is what its reader wants.
        facts = Facts([*problem_facts(result).pairs, *column_facts(result).pairs])
        working = search_tables(result, width // 2, _NAMES)
        return [*([facts] if facts.pairs else []), *said, *working, answer(result), *caveat(result), first]
    is_full = isinstance(subject, Details)
    blocks: list[Block] = [first, _facts(result, is_full), *said]
    if model := result.regression:
        blocks += [model_table(result), *variance_tables(result)]
        blocks += [coefficient_table(model), *term_tables(result)] if is_full else []
    blocks += search_tables(result, width // 2, _NAMES) if is_full else _brief_search_tables(result)
    for check in (result.average, result.stability, result.assessment, result.validation):
        blocks += _blocks(check, notices, width) if check else []
    more = "" if is_full else f" {'--verbose' if result.command else 'result.details()'} shows every candidate."
    blocks += [Paragraph(each.text + more) for each in caveat(result)]
    # Only the end of a long view stays on the screen.
    is_long = (
        is_full or sum(min(len(each.rows), _ROWS) + 5 for each in blocks if isinstance(each, TableBlock)) > _SCREEN
    )
    return [*blocks, first] if is_long else blocks


def _facts(result: Result, is_full: bool) -> Facts:
    """A brief view leaves out a formula that only repeats the answer, and work that was exact and fast."""
    pairs = [*problem_facts(result).pairs, *column_facts(result).pairs, *answer(result).pairs]
    plain = f"{result.data.target} ~ {' + '.join(map(str, result.selected))}"
    is_plain_work = not (result.refitted or result.approximate)
    return Facts([pair for pair in pairs if is_full or not (pair[1] == plain or (pair[0] == "Work" and is_plain_work))])


def _brief_search_tables(result: Result) -> list[TableBlock]:
    """One line for each step, or with no steps for each size; and any subsets that tie with the answer."""
    ties = ties_table(result, every_size=False)
    if not result.steps:
        return [sizes_table(result, _NAMES), ties] if branches(result) else [ties]
    rows = [["0", "start", score_text(result, result.start_score), "", str(result.start_size)]]
    for index, step in enumerate(result.steps, 1):
        moved = names(step.features)
        moved = counted(len(step.features), "feature") if len(step.features) > 1 and len(moved) > _MOVE else moved
        test = "" if step.pvalue is None else pvalue(step.pvalue, _LEAST_P)
        move = f"{step.action} {moved}{' (a tie)' * bool(step.ties)}"
        rows.append([str(index), move, score_text(result, step.score), test, str(step.size)])
    header = ["step", "move", label(result.criterion), "p", "size"]
    return [TableBlock("Path", header, rows, "rlrrr", result.chosen_step).without_empty_columns(), ties]


def headline(result: Result) -> str:
    count = f"{len(result.selected):,} of {counted(len(result.features), 'feature')}"
    return f"Selected {count}" if result.finished else f"Unfinished search: {count} so far"


def answer(result: Result) -> Facts:
    """The score, why the search ended, and how much work it did."""
    proof = {None: "", True: "; each subset shown is proven the best of its size", False: "; NOT proven the best"}
    end, start = score_text(result, result.score), score_text(result, result.start_score)
    alpha = result.settings["objective"].get("alpha", 0.05)
    levels = f"{alpha[0]:.3g} to enter, {alpha[-1]:.3g} to stay" if isinstance(alpha, list) else f"level {alpha:.3g}"
    by_tests = f" by p-value ({levels})" if result.criterion == "pvalue" else ""
    # How a fast evaluator works is of no use to a reader. That the search refitted, and why, is.
    how = f"; {result.evaluator}" if result.refitted or result.approximate else ""
    stop = _STOPS.get(result.stop_reason) or f"UNFINISHED: stopped by {option(result, result.stop_reason)}"
    return Facts(
        [
            (label(result.criterion), f"{end} ({better(result.maximize)}; {start} at the start)"),
            ("Search", f"{result.method}{by_tests}; {stop}{proof[result.proven]}"),
            ("Work", f"{counted(result.n_evaluations, 'subset')} considered{how}"),
        ]
    )


def score_text(result: Result, value: float) -> str:
    """A formula's values are written as they are. A model's all have the decimals that suit the answer's."""
    return number(value) if result.n_rows is None else like(value, result.score)


def caveat(result: Result) -> list[Paragraph]:
    """The reminder that a search flatters its own answer. An expression has no noise, so it gets none."""
    if result.settings["objective"].get("class") == "Expression":
        return []
    assess, validate, stability = (option(result, name) for name in ("assess", "validate", "stability"))
    resampling = f", {validate} or {stability}" if result.regression else f" or {stability}"
    remedy = f": check it with {assess}{resampling}"
    unchecked = result.n_rows is not None and not (result.assessment or result.stability or result.validation)
    return [Paragraph(f"A search's own score is optimistic{remedy if unchecked else ''}.")]


def problem_facts(result: Result) -> Facts:
    """What was modelled, and on which rows."""
    data, model, rows = result.data, result.regression, ""
    if result.n_rows is not None:
        dropped = rows_left_out(result)
        events = model.statistics.get("events") if model else None
        rows = f"{result.n_rows:,} used" + (f", with {counted(round(events), 'event')}" if events else "")
        rows += f"; {f'{dropped:,}' if dropped else 'none'} left out"
    formula = model and (model.notation or model.formula)
    return Facts.present(
        ("Data", data.source),
        ("Target", data.target),
        ("Model", data.model),
        ("Formula", formula),
        ("Rows", rows),
        ("Classes", listing(f"{name} ({counted(count, 'row')})" for name, count in data.classes.items())),
    )


def column_facts(result: Result, most: int = 12) -> Facts:
    kinds = [f"{name}: {kind}" for name, kind in result.data.kinds.items()]
    left_out = [f"{name} ({reason})" for name, reason in result.data.left_out.items()]
    return Facts.present(
        ("Columns", kinds and names(kinds, most) + ("; the rest are numbers" * (len(kinds) < len(result.features)))),
        ("Left out", left_out and names(left_out, most)),
        ("Always kept", result.kept and names(result.kept, most)),
    )


def is_small(result: Result) -> bool:
    return len(result.as_moved(result.features)) <= _SMALL


def subsets_on_path(result: Result) -> Iterator[Iterator[Feature]]:
    """What is in at the start and after each step, by the names that steps use."""
    units, inside = result.as_moved(result.features), frozenset(result.as_moved(result.start))
    yield filter(inside.__contains__, units)
    for step in result.steps:
        inside ^= set(step.features)
        yield filter(inside.__contains__, units)


def search_tables(result: Result, width: int, most_names: int) -> list[TableBlock]:
    path = [path_table(result, width)] if result.steps or result.declined else []
    return [
        *path,
        *([sizes_table(result, most_names)] if branches(result) else []),
        ties_table(result, is_small(result)),
    ]


def path_table(result: Result, width: int) -> TableBlock:
    """`width` is the room, in characters, for each step's candidates. A small problem shows them all."""
    score, small = label(result.criterion), is_small(result)
    width = sys.maxsize if small else width
    left = [names(subset) if small else "" for subset in subsets_on_path(result)]
    rows = [["0", "", "start", score_text(result, result.start_score), "", str(result.start_size), left[0], ""]]
    for index, step in enumerate(result.steps, 1):
        tie = f" (tied with {names(step.ties, 3)})" if step.ties else ""
        test = "" if step.pvalue is None else pvalue(step.pvalue, _LEAST_P)
        several = len(step.features) > 1
        rivals = "" if several else _candidates(step.survey, result, width)
        moved = counted(len(step.features), "feature") if several and not small else names(step.features)
        move = f"{step.action} {moved}{tie}"
        rows.append(
            [
                str(index),
                rivals,
                move,
                score_text(result, step.score),
                test,
                str(step.size),
                left[index],
                step.reason or "",
            ]
        )
    last = result.declined if result.chosen_step == len(result.steps) else ()
    if small and result.regression:  # whose exact drops cost next to nothing
        last = tuple(result.drops or each if each.action == "drop" else each for each in last)
    for each in last:
        vetoes = listing((f"{name}: {reason}" for name, reason in each.vetoes.items()), 3)
        rows.append(["", _candidates(each, result, width), f"no {each.action}", "", "", "", "", vetoes])

    surveys = [*(step.survey for step in result.steps if len(step.features) == 1), *last]
    relation = "without" if all(survey.action == "drop" for survey in surveys) else "after"
    shown = "p-value of" if result.criterion == "pvalue" else f"{score} {relation}"
    note = marks(surveys)
    if note and result.criterion == "pvalue":
        note = "A dash marks a candidate that was sure to lose, so it was not tested in full."
    header = ["step", f"{shown} each candidate", "move", score, "p", "size", "subset", "reason"]
    return TableBlock("Path", header, rows, "rllrrrll", result.chosen_step, note).without_empty_columns()


def mark(survey: CandidateScores, name: Feature, maximize: bool) -> str:
    """What goes before a candidate's figure if that is not its score."""
    return "≈" if name in survey.estimates else "" if name not in survey.bounds else "≤" if maximize else "≥"


def marks(surveys: Sequence[CandidateScores]) -> str:
    """The key to `mark`."""
    keys = {
        "bounds": "≤ and ≥ mark a bound: that candidate was sure to lose, so it was not scored in full.",
        "estimates": "≈ marks an estimate: the score with that feature's values shuffled.",
    }
    return " ".join(key for kind, key in keys.items() if any(getattr(each, kind) for each in surveys))


def _candidates(survey: CandidateScores, result: Result, width: int) -> str:
    """Each candidate's figure: in input order if they all fit, and otherwise the leading ones, best first."""
    if result.criterion == "pvalue":
        figures, descending = survey.pvalues, survey.action == "drop"
        entries = {name: pvalue(value, _LEAST_P) for name, value in figures.items()}
        entries |= dict.fromkeys(survey.bounds, "-")
    else:
        figures, descending = survey.scores | survey.bounds | survey.estimates, result.maximize
        entries = {
            name: mark(survey, name, result.maximize) + score_text(result, value) for name, value in figures.items()
        }
    texts = {name: f"{name}: {text}" for name, text in (entries | dict.fromkeys(survey.failures, "failed")).items()}
    whole = ", ".join(texts.values())
    if len(texts) == survey.count and len(whole) <= width:
        return whole
    leading = [
        texts[name] for name in (*sorted(figures, key=figures.__getitem__, reverse=descending), *survey.failures)
    ]
    fitting = sum(end <= width - len(" (+99)") for end in accumulate(len(text) + 2 for text in leading))
    shown = leading[: max(fitting, 2)]
    return ", ".join(shown) + (f" (+{survey.count - len(shown):,})" if survey.count > len(shown) else "")


def sizes_table(result: Result, most_names: int) -> TableBlock:
    rows: list[list[str]] = []
    marked = None
    for size, subset in result.subsets.items():
        features = subset.features
        marked = len(rows) if features == result.selected else marked
        error = "" if subset.standard_error is None else number(subset.standard_error, 2)
        rows.append([str(size), score_text(result, subset.score), error, names(features, most_names)])
    header = ["size", label(result.criterion), "std. error", "features"]
    return TableBlock("Best subset of each size", header, rows, "rrrl", marked).without_empty_columns()


def ties_table(result: Result, every_size: bool) -> TableBlock:
    """The subsets that tie with the answer, or with the best of `every_size`."""
    shown = (each for each in result.subsets.items() if every_size or each[1].features == result.selected)
    rows = [
        [
            str(size),
            score_text(result, subset.score),
            listing(f"{{{names(each)}}}" for each in (subset.features, *subset.ties)),
        ]
        for size, subset in shown
        if subset.ties
    ]
    return TableBlock("Subsets that are equally good", ["size", label(result.criterion), "subsets"], rows, "rrl")


def branches(result: Result) -> bool:
    """Whether the path alone does not show the best subset of each size."""
    one_way = len({step.action for step in result.steps}) == 1
    return len(result.subsets) > 1 and not (one_way and result.method in ("backward", "forward", "recursive"))
