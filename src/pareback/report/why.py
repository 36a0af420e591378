"""Why a feature is in the answer or not, in words and in tables. A loaded `Result` has all that this needs."""

import math
from collections.abc import Iterator
from numbers import Integral

from pareback.core.arrays import Feature
from pareback.core.errors import listing
from pareback.core.names import Names
from pareback.core.protocol import beats
from pareback.core.text import label, number, percent, printable, pvalue
from pareback.report.blocks import TableBlock
from pareback.report.selection_view import mark, marks, score_text
from pareback.results.result import Result, StopReason
from pareback.results.steps import MANY, CandidateScores

#: A feature that moved more often has only its last moves told.
_MOST_MOVES = 3
#: A table lists at most this many features.
_MOST_ROWS = 2_000
_DOING = {"drop": "dropping", "add": "adding"}


def explain(result: Result, feature: Feature) -> str:
    """When and why a feature, or a group of them, left, entered, stayed or stayed out."""
    known = (*result.features, *result.groups, *result.data.left_out)
    if feature not in known:
        is_position = isinstance(feature, Integral) and 0 <= int(feature) < len(result.features)
        feature = result.features[int(feature)] if is_position else Names(known).find(feature, "feature")
    if feature in result.data.left_out:
        return printable(f"{feature} was no candidate: {result.data.left_out[feature]}.")
    return printable(" ".join(_Story(result, feature).sentences()))


class _Story:
    """All that a result says of one feature, as sentences."""

    def __init__(self, result: Result, feature: Feature) -> None:
        self._result, self._feature = result, feature
        #: What the steps call it.
        self._name = next((name for name, group in result.groups.items() if feature in group), feature)
        self._members = result.groups.get(self._name, (feature,))
        self._inside = self._members[0] in result.selected
        #: The move that would change its fate.
        self._action = "drop" if self._inside else "add"

    def sentences(self) -> Iterator[str]:
        result = self._result
        called = self._feature if isinstance(self._feature, str) else f"Feature {self._feature}"
        yield f"{called} is {'in' if self._inside else 'not in'} the answer."
        if self._name != self._feature:
            yield f"It moves with the group {self._name}."
        moves = [index for index, step in enumerate(result.steps) if self._name in step.features]
        before = [index for index in moves if index < result.chosen_step]
        if len(before) > _MOST_MOVES:
            yield f"It moved {len(before)} times."
        for index in before[-_MOST_MOVES:]:
            yield from self._move(index)
        if result.proven is not None:
            yield self._among_the_best()
        if verdict := self.held_back() or self._from_the_answer():
            yield verdict
        elif not before and result.proven is None:
            yield self._never_weighed()
        for index in moves[len(before) : len(before) + 1]:
            step = result.steps[index]
            done = "dropped" if step.action == "drop" else "added"
            yield f"The search went on past the answer, and {done} it at step {index + 1}."

    def _move(self, index: int) -> Iterator[str]:
        result, step = self._result, self._result.steps[index]
        earlier = result.steps[index - 1].score if index else result.start_score
        test = "" if step.pvalue is None else f" with {_p(step.pvalue)}"
        yield (
            f"It {'left' if step.action == 'drop' else 'entered'} at step {index + 1}{test}, "
            f"and {self._measure()} went from {number(earlier)} to {number(step.score)}."
        )
        survey = step.survey
        if step.reason is not None:
            yield f"The reason: {step.reason}."
        elif len(step.features) > 1:
            yield f"It was among the {len(step.features):,} that were estimated to matter least, which left together."
        elif survey.estimates:
            shortlist = f"the {len(survey.scores):,} most promising drops, by estimate, of {survey.count:,}"
            yield f"That was the best of {shortlist}{self._runner_up(survey)}."
        elif step.ties:
            yield f"It was tied with {listing(step.ties)}, and comes first in the input."
        elif survey.count == 1:
            yield f"It was the only {step.action} on offer."
        elif survey.skipped:
            scored = f"the {survey.count - survey.skipped:,} that lazy scored, out of {survey.count:,} {step.action}s"
            yield f"That was the best of {scored}{self._runner_up(survey)}."
        else:
            yield f"That was the best of {survey.count:,} {step.action}s{self._runner_up(survey)}."
        if len(survey.vetoes) > 1:  # the reason names the first
            yield f"A rule forbade {_DOING[step.action]} {listing(survey.vetoes)}."

    def _runner_up(self, survey: CandidateScores) -> str:
        values = survey.pvalues or survey.scores
        rivals = [name for name in values if name != self._name and name not in survey.vetoes]
        if not rivals:
            return "; the others were proven worse" if survey.bounds else ""
        highest = survey.action == "drop" if survey.pvalues else self._result.maximize
        rival = (max if highest else min)(rivals, key=values.__getitem__)
        value = _p(values[rival]) if survey.pvalues else number(values[rival])
        return f"; {'of those scored, ' if survey.bounds else ''}the next was {rival}, with {value}"

    def held_back(self) -> str | None:
        """What holds the feature in or out, whatever its score: `keep`, the hierarchy or `max_cost`."""
        result = self._result
        if self._members[0] in result.kept:
            return "It was kept, so the search could not drop it."
        others = [pair for pair in result.hierarchy if (pair[0] in self._members) != (pair[1] in self._members)]
        if self._inside:
            needing = [above for above, below in others if below in self._members and above in result.selected]
            return f"It cannot leave while the answer holds {listing(needing)}." if needing else None
        if needed := [below for above, below in others if above in self._members and below not in result.selected]:
            return f"It cannot enter without {listing(needed)}."
        options = result.settings.get("search", {})
        if "max_cost" in options and beats(options["max_cost"], cost := self._cost_with_it(options["costs"])):
            return f"With it, the answer would cost {cost:g}, over the limit of {options['max_cost']:g}."
        return None

    def _cost_with_it(self, costs: dict[str, float] | list[float]) -> float:
        result = self._result
        inside = {*result.selected, *self._members}
        inside.update(name for name, group in result.groups.items() if group[0] in inside)
        if isinstance(costs, list):
            return math.fsum(cost for name, cost in zip(result.features, costs, strict=True) if name in inside)
        # The keys are the user's, as text: names in any spelling, or positions.
        known = Names({*result.features, *result.groups})
        return math.fsum(
            cost for key, cost in costs.items() if (known.matches(key) or [result.features[int(key)]])[0] in inside
        )

    def _from_the_answer(self) -> str | None:
        result = self._result
        scans = (result.drops if self._inside else None, *result.declined)
        survey = next((each for each in scans if each and each.action == self._action), None)
        if survey is None:
            return None
        doing = _DOING[self._action]
        if outcome := self._outcome(survey, result.score):
            return f"From the answer, {doing} it {outcome}."
        if survey.skipped:
            scored = f"{survey.count - survey.skipped:,} of {survey.count:,}"
            return f"From the answer, {doing} it was not scored: lazy scored {scored} candidates."
        if survey.count > MANY:
            return f"From the answer, {doing} it was not among the leading moves of {survey.count:,}."
        return None

    def _outcome(self, survey: CandidateScores, rival: float) -> str | None:
        """What a scan found about this feature's move, beside a score to compare it with."""
        name, measure = self._name, self._measure()
        if name in survey.vetoes:
            return f"is not allowed: {survey.vetoes[name]}"
        if name in survey.failures:
            return f"failed ({survey.failures[name]})"
        if name in survey.pvalues:
            return f"has {_p(survey.pvalues[name])}"
        if name in survey.scores:
            return f"would make {measure} {number(survey.scores[name])}, against {number(rival)}"
        if name in survey.estimates:
            estimate = f"about {number(survey.estimates[name])} (an estimate, by shuffling it)"
            return f"would make {measure} {estimate}, against {number(rival)}"
        if name in survey.bounds:
            limit = "at most" if self._result.maximize else "at least"
            return f"would make {measure} {limit} {number(survey.bounds[name])} (a bound), against {number(rival)}"
        return None

    def _never_weighed(self) -> str:
        """It never moved, and no scan from the answer holds it."""
        result = self._result
        if result.chosen_step:
            last = result.steps[result.chosen_step - 1]
            if last.action == self._action and (outcome := self._outcome(last.survey, last.score)):
                instead = f"{_DOING[self._action]} it instead of {last.feature}"
                return f"At step {result.chosen_step}, the last on the way, {instead} {outcome}."
        if result.stop_reason is StopReason.SIZE:
            ending = "reached the size asked for"
        else:
            ending = "ended" if result.finished else "was cut short"
        return f"It was {'in' if self._inside else 'out'} from the start, and never moved before the search {ending}."

    def _among_the_best(self) -> str:
        subsets, member = self._result.subsets, self._members[0]
        sizes = [size for size, subset in subsets.items() if member in subset.features]
        best = "proven best" if self._result.proven else "best found"
        if not sizes:
            return f"It is in the {best} subset of no size shown."
        return f"It is in the {best} subset of size{'s' if len(sizes) > 1 else ''} {_runs(sizes)}."

    def _measure(self) -> str:
        criterion = self._result.criterion
        return "the score" if criterion == "score" else label(criterion)


def _p(value: float) -> str:
    text = pvalue(value)
    return f"p < {text[1:]}" if text[0] == "<" else f"p = {text}"


def _runs(numbers: list[int]) -> str:
    """Ascending numbers, with each unbroken run as a range."""
    firsts = [each for each in numbers if each - 1 not in numbers]
    lasts = [each for each in numbers if each + 1 not in numbers]
    return ", ".join(str(a) if a == b else f"{a} to {b}" for a, b in zip(firsts, lasts, strict=True))


def feature_tables(result: Result) -> list[TableBlock]:
    """One table of the chosen features and one of the rest, each with the most important first."""
    chosen = set(result.as_moved(result.selected))
    units = result.as_moved(result.features)
    adds = next((each for each in result.declined if each.action == "add"), CandidateScores("add"))
    return [
        _table(result, [unit for unit in units if unit in chosen], result.drops or CandidateScores("drop")),
        _table(result, [unit for unit in units if unit not in chosen], adds),
    ]


def _table(result: Result, units: list[Feature], survey: CandidateScores) -> TableBlock:
    """`survey` has the move from the answer that would change each one's fate."""
    inside, measure, sign = survey.action == "drop", label(result.criterion), 1 if result.maximize else -1
    figures = survey.scores | survey.bounds | survey.estimates
    way = result.steps[: result.chosen_step]
    last_move = {unit: at for at, step in enumerate(way) for unit in step.features}

    def importance(unit: Feature) -> tuple[float, float, float]:
        gain = sign * (figures[unit] - result.score) if unit in figures else math.nan
        by_score = math.inf if math.isnan(gain) else gain if inside else -gain
        return survey.pvalues.get(unit, math.inf), by_score, -last_move.get(unit, -1)

    def from_the_answer(unit: Feature) -> list[str]:
        test = pvalue(survey.pvalues[unit]) if unit in survey.pvalues else ""
        if unit not in figures:
            return ["", "", test]
        marked = mark(survey, unit, result.maximize)
        return [marked + score_text(result, figures[unit]), marked + _change(result, figures[unit], result.score), test]

    def on_the_way(unit: Feature) -> list[str]:
        if (at := last_move.get(unit)) is None:
            return ["", "", ""]
        step, before = way[at], way[at - 1].score if at else result.start_score
        together = f" (of {len(step.features):,} together)" if len(step.features) > 1 else ""
        return [
            str(at + 1),
            _change(result, step.score, before) + together,
            "" if step.pvalue is None else pvalue(step.pvalue),
        ]

    def remark(unit: Feature) -> str:
        reason = way[last_move[unit]].reason if unit in last_move else None
        return _Story(result, unit).held_back() or survey.vetoes.get(unit) or survey.failures.get(unit) or reason or ""

    shares = result.stability.inclusion if result.stability else {}
    rows = [
        [
            *(str(unit), *from_the_answer(unit), *on_the_way(unit)),
            percent(shares[result.groups.get(unit, (unit,))[0]]) if shares else "",
            remark(unit),
        ]
        for unit in sorted(units, key=importance)[:_MOST_ROWS]
    ]
    header = ["feature", f"{measure} {'without' if inside else 'with'} it", "change", "p"]
    header += [f"{'entered' if inside else 'left'} at step", f"change in {measure} then", "p then", "chosen in", "note"]
    notes = [
        f"The answer's {measure} is {score_text(result, result.score)}." if figures else "",
        marks([survey]),
        "“Chosen in” is a share of the resamples." if shares else "",
        f"The other {len(units) - len(rows):,} are not listed." if len(units) > len(rows) else "",
    ]
    title = "In the answer" if inside else "Left out"
    return TableBlock(title, header, rows, "lrrrrrrrl", note=" ".join(filter(None, notes))).without_empty_columns()


def _change(result: Result, after: float, before: float) -> str:
    return "+" * (after > before) + score_text(result, after - before)
