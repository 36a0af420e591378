"""Cox's proportional hazards. The target is a time, and the prediction a relative hazard."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pareback.core.arrays import Feature, FloatArray, IntArray
from pareback.core.errors import InputError, listing
from pareback.core.names import spelling_key
from pareback.data.column import Column, Kind
from pareback.data.table import Table
from pareback.engine.problem import Criterion
from pareback.numerics.glm.cox import Cox
from pareback.numerics.glm.curvature import Diagonal
from pareback.numerics.glm.risk_sets import risk_order
from pareback.numerics.metrics import validation
from pareback.objectives.regression.arrays import DesignArrays
from pareback.objectives.regression.backends.likelihood.backend import LikelihoodBackend
from pareback.objectives.regression.criteria import chi2_log_p
from pareback.objectives.regression.families.classes import observed
from pareback.objectives.regression.families.subjects import subjects
from pareback.objectives.regression.family import Family, Fitting, linear_predictor
from pareback.objectives.regression.fits import Baseline, Fit
from pareback.objectives.regression.formula.terms import Variable
from pareback.objectives.regression.response import Response
from pareback.results.model_table import TermTest

#: A column with more values than this is a measurement, and no list of the ways in which follow-up can end.
_MOST_KINDS = 10
_EVENT_WORDS = frozenset(("1", "true", "t", "yes", "y", "event", "dead", "death", "died", "deceased", "failed"))
_CENSORED_WORDS = frozenset(("0", "false", "f", "no", "n", "censored", "censor", "alive", "living"))
#: A direction that keeps less than this share of its information cannot be tested.
_SINGULAR = 1e-9


class CoxFamily(Family):
    name, backend, counted = "cox", LikelihoodBackend, "event"
    ratio_name = "hazard ratio"
    metric = Criterion("concordance", maximize=True)
    metrics = ("concordance", "calibration_slope")
    tests = ("lr", "wald", "score")
    has_intercept = False
    can_separate = predicts_survival = True
    separation = "Monotone likelihood (separation): some events are ordered perfectly{by}."

    def read(self, columns: dict[str, Column], inferred: bool) -> tuple[Response, dict[str, Any]]:
        if (event := columns["event"]).name == columns["target"].name:
            raise InputError(f"{event.name!r} cannot be both the time and the event. Give the time as the `target`.")
        response, fields = super().read(columns, inferred)
        _check_entry(columns)
        if (low := fields["y"].min()) < 0 and "entry" not in columns:
            raise InputError(f"A survival time cannot be negative, but {response.name!r} has {low:g}. Correct it.")
        label, fields["event"] = _read_event(event)
        return replace(response, event=f"{event.name} = {label}"), fields

    def encode(self, columns: dict[str, Column], response: Response) -> dict[str, Any]:
        _check_entry(columns)
        labels, codes = observed(event := columns["event"])
        marked = np.array([f"{event.name} = {label}".casefold() == str(response.event).casefold() for label in labels])
        if len(labels) > 1 and not marked[labels.index(_read_event(event)[0])]:
            raise InputError(f"The event was {response.event}, but these rows hold {listing(labels)}. Code them alike.")
        return super().read(columns, False)[1] | {"event": marked[codes].astype(float)}

    def check_resample(self, design: DesignArrays, response: Response) -> None:
        if not self.sample_size(design):
            raise InputError("These rows hold no event.")

    def sample_size(self, design: DesignArrays) -> int:
        events = _events(design) if design.counts is None else _events(design) * design.counts
        return math.ceil(float(events.sum()) / design.imputations)

    def needs_sandwich(self, design: DesignArrays) -> bool:
        """As in R, it does under any fractional weights."""
        return design.weights is not None and bool((design.weights % 1).any())

    def outcomes(self, design: DesignArrays) -> list[tuple[FloatArray, bool]]:
        return [(design.y, False), (_events(design), True)]

    def subjects(self, design: DesignArrays) -> IntArray | None:
        return None if design.entry is None else subjects(design.parts()[0])

    def observed(self, design: DesignArrays) -> None:
        return None

    def exposure(self, design: DesignArrays, predicted: FloatArray) -> tuple[FloatArray, FloatArray]:
        """A row is exposed to the baseline hazard that accrues while it is at risk."""
        exposure, entry = np.zeros(len(design.y)), np.full(len(design.y), -1) if design.entry is None else design.entry
        eta = np.log(predicted.clip(1e-150, 1e150))  # A separated model may predict 0.
        for code, baseline in baseline_hazards(design, eta).items():
            rows = slice(None) if design.strata is None else design.strata == code
            accrued = np.append(0, np.exp(baseline.log_hazards))
            start, stop = accrued[np.searchsorted(baseline.times, [entry[rows], design.y[rows]], "right")]
            exposure[rows] = stop - start
        return design.every_weight * _events(design), design.every_weight * exposure

    def baselines(self, design: DesignArrays) -> Callable[[FloatArray], tuple[Baseline, ...]]:
        sets = risk_sets(design)
        return lambda eta: tuple(baseline_hazards(design, eta, sets).values())

    def hazard_tests(self, design: DesignArrays, fit: Fit, features: Sequence[Feature]) -> tuple[TermTest, ...]:
        """They trust the likelihood, so there are none where errors are pooled or robust.

        The exception is groups with at most one event each, as start-stop subjects usually are.
        """
        events = design.every_weight * _events(design)
        repeats = design.groups is not None and np.bincount(design.groups, events).max() > 1
        if repeats or design.imputations > 1 or design.is_survey or self.needs_sandwich(design):
            return ()
        return hazard_tests(design, np.arange(len(design.owner)), fit.coefficients, features)

    def fitting(self, design: DesignArrays) -> Fitting:
        likelihood, rows, starts = partial_likelihood(design)

        def minus_2_log_l(values: FloatArray) -> FloatArray:
            return 2 * (values + likelihood.saturated)

        return Fitting(likelihood, minus_2_log_l, minus_2_log_l, (rows, starts))

    def scores(self, names: Sequence[str], design: DesignArrays, eta: FloatArray) -> dict[str, float]:
        if "concordance" not in names:
            return {}
        rows = (design.y, _events(design), eta[:, 0], design.row_weights, design.strata, design.entry)
        return {"concordance": validation.concordance(*rows)}

    def statistics(self, fit: Fit, sample_size: int, null_deviance: float) -> dict[str, float]:
        return {"null_deviance": null_deviance, "events": sample_size}


def competing_risks(table: Table, events: Sequence[Variable]) -> str:
    """What the survival probabilities mean, if an event such as `status == 2` leaves several kinds of row censored."""
    for event in (each for each in events if each.transform and len(each.sources) == 1):
        happened, status = event.column(table), table.column(event.sources[0])
        others = status.take((_read_event(happened)[1] == 0) & ~status.missing)
        if 1 < len(np.unique(others.values)) <= _MOST_KINDS:
            return (
                f"Rows where {status.name} is {' or '.join(observed(others)[0])} all count as censored. If some of "
                "them had a competing event, the hazard ratios are cause-specific, and a survival probability is "
                "that in a world without such events: one minus it overstates the real risk, the cumulative incidence."
            )
    return ""


def _events(design: DesignArrays) -> FloatArray:
    assert design.event is not None
    return design.event


def _check_entry(columns: dict[str, Column]) -> None:
    entry, time = columns.get("entry"), columns["target"]
    if entry and (empty := entry.values >= time.values).any():
        at = empty.argmax()
        raise InputError(
            f"A row must start before it stops, but {entry.name!r} is {entry.values[at]:g} where {time.name!r} is "
            f"{time.values[at]:g}. Drop such rows, or lengthen their intervals."
        )


def _read_event(event: Column) -> tuple[str, FloatArray]:
    """The label that marks an event, and 1 for each row that has it."""
    labels, codes = observed(event)
    keys = [spelling_key(label) for label in labels]
    marked = [key in _EVENT_WORDS for key in keys]
    if keys == ["1", "2"]:  # as in R
        marked = [False, True]
    elif len(keys) == 2 and not any(marked) and event.kind is Kind.CATEGORY:
        marked = [key in _CENSORED_WORDS for key in reversed(keys)]
    if len(keys) == 1 and keys[0] in _CENSORED_WORDS:
        raise InputError(f"There are no events: {event.name!r} is {labels[0]} in every row. A Cox model needs some.")
    if len(keys) > 2 or sum(marked) != 1:
        raise InputError(
            f"The event {event.name!r} holds {listing(labels, 5)}. Code it 1 for an event and 0 for a censored time, "
            "or say which value is the event in a formula: 'Surv(time, status == 2) ~ .'."
        )
    code = marked.index(True)
    return labels[code], (codes == code).astype(float)


def partial_likelihood(design: DesignArrays) -> tuple[Cox, IntArray, IntArray]:
    """The likelihood, the design's rows in its order, and where each of its strata starts."""
    if not (event := _events(design)).any():
        raise InputError("No row has an event, so a Cox model cannot be fitted. Check the event column.")
    rows, starts = risk_order(design.y, event, design.strata, design.entry)
    optional = (design.row_weights, design.offset, design.counts, design.entry)
    weights, offset, counts, entry = (None if array is None else array[rows] for array in optional)
    return Cox(design.y[rows], event[rows], starts, weights, offset, counts, entry), rows, starts


def risk_sets(design: DesignArrays) -> list[tuple[Cox, IntArray, IntArray]]:
    """The partial likelihood of each imputation. It is most of the cost of a baseline, and serves any `eta`."""
    return [partial_likelihood(replace(part, offset=None)) for part in design.parts()]


def baseline_hazards(
    design: DesignArrays, eta: FloatArray, sets_by_part: list[tuple[Cox, IntArray, IntArray]] | None = None
) -> dict[int, Baseline]:
    """The baseline of each stratum, by its code. `eta` includes any offset. Imputations are averaged.

    With Efron's rule, as in R's `survfit`, the hazard jumps at a tie by the sum over its terms of weight / total risk.
    """
    count, steps = design.imputations, []
    strata = np.zeros(len(eta), np.intp) if design.strata is None else design.strata
    for at, (cox, rows, _) in enumerate(sets_by_part or risk_sets(design)):
        rows, sets = rows * count + at, cox.sets
        risks, events = cox.curvature(eta[None, rows]), rows[sets.firsts]
        jumps = np.bincount(sets.tie, cox.term_weights / (risks.totals[0] * sets.share)) / count
        steps.append([strata[events], design.y[events], np.log(jumps) + risks.lowered[0, sets.firsts] - eta[events]])
    steps_in_order = (joined := np.hstack(steps))[:, np.lexsort(joined[1::-1])]
    codes, which = np.unique(strata, return_inverse=True)
    np.maximum.at(ends := np.full(len(codes), -np.inf), which, design.y)
    baselines = {}
    by_stratum = np.split(steps_in_order[1:], steps_in_order[0].searchsorted(codes[1:]), axis=1)
    for code, end, (times, logs) in zip(codes.tolist(), ends.tolist(), by_stratum, strict=True):
        last = np.diff(times, append=np.inf) > 0
        baselines[code] = Baseline(
            tuple(times[last].tolist()), tuple(np.logaddexp.accumulate(logs)[last].tolist()), end
        )
    return baselines


@np.errstate(all="ignore")
def hazard_tests(
    design: DesignArrays, columns: IntArray, coefficients: FloatArray, features: Sequence[Feature]
) -> tuple[TermTest, ...]:
    """For each term and then for all, the score test that its effect moves with the Kaplan-Meier curve.

    That is R's `cox.zph` (Grambsch and Therneau 1994). `coefficients` are a fit's on `columns`, and `features` names
    every position.
    """
    if not (known := ~np.isnan(coefficients[0])).any():
        return ()
    cox, rows, _ = partial_likelihood(design)
    X, owner = design.dense(columns[known])[rows], design.owner[columns[known]]
    risks = cox.curvature(linear_predictor(X, coefficients[:, known], None).T)
    X -= X.mean(axis=0)
    X = np.ascontiguousarray(X.T / np.abs(X).max(axis=0)[:, None])
    means, clock = risks.means(X), _share_failed(design, design.y[rows])
    by_term = [cox.term_weights * clock[cox.sets.firsts[cox.sets.tie]] ** power for power in range(3)]
    plain, cross, timed = (
        Diagonal(risks.share_out(each)[0]).gram(X, X) - Diagonal(each).gram(means, means) for each in by_term
    )
    deaths = cox.weights * cox.y
    explained = cross @ np.linalg.pinv(plain, hermitian=True)
    scores = X @ (deaths * clock) - means @ by_term[1] - explained @ (X @ deaths - means @ by_term[0])
    scale = np.sqrt(plain.diagonal())
    scores, information = scores / scale, (timed - explained @ cross) / scale / scale[:, None]

    def test(term: Feature | None, at: IntArray) -> TermTest:
        variances, axes = np.linalg.eigh(np.nan_to_num(information[np.ix_(at, at)]))
        if not (df := int(np.count_nonzero(tested := variances > _SINGULAR))):
            return TermTest(term, 0, math.nan, math.nan)
        statistic = float(np.square(scores[at] @ axes[:, tested]) @ (1 / variances[tested]))
        return TermTest(term, df, statistic, math.exp(chi2_log_p(statistic, df)))

    terms = (test(features[position], np.flatnonzero(owner == position)) for position in np.unique(owner).tolist())
    return *terms, test(None, np.arange(len(owner)))


def _share_failed(design: DesignArrays, times: FloatArray) -> FloatArray:
    """One less the Kaplan-Meier curve just before each time. As in R, it ignores strata and weights."""
    distinct, which = np.unique(design.y, return_inverse=True)
    counts = np.ones(len(which)) if design.counts is None else design.counts
    leaving = np.bincount(which, counts)
    if design.entry is not None:
        leaving -= np.bincount(distinct.searchsorted(design.entry, "right"), counts, len(distinct) + 1)[1:]
    surviving = np.cumprod(1 - np.bincount(which, counts * _events(design)) / leaving[::-1].cumsum()[::-1])
    return np.asarray(1 - np.append(1.0, surviving)[distinct.searchsorted(times)])
