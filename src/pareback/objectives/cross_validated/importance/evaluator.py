"""The evaluator that refits few subsets, and estimates every drop from each."""

import math
import traceback
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pareback.core.arrays import BoolArray, FloatArray, IntArray
from pareback.core.protocol import (
    BEST,
    EVERY,
    Direction,
    DropEstimates,
    EstimatingEvaluator,
    Need,
    Needless,
    Scan,
    State,
)
from pareback.core.provenance import fingerprint
from pareback.core.units import Units
from pareback.engine.context import Context
from pareback.engine.parallel.work_queue import Job, WorkQueue
from pareback.engine.refit.evaluator import RefitState
from pareback.engine.refit.fits import FitStore
from pareback.objectives.cross_validated.folds import Folds
from pareback.objectives.cross_validated.importance.fold import FoldFindings, FoldRequest, fold_shifts, study_fold
from pareback.objectives.cross_validated.importance.likeness import Likeness, sample
from pareback.objectives.cross_validated.importance.shadows import MOST_TABLES, Clusters, draws, with_shadows
from pareback.objectives.cross_validated.importance.sums import TREES
from pareback.objectives.cross_validated.importance.verdict import Importance, Noise, judge, pooled
from pareback.objectives.cross_validated.learner import Learner
from pareback.objectives.cross_validated.refitting import FoldScorer
from pareback.results.steps import describe_failure

#: Columns are compared with each other for at most this many units.
_MOST_COMPARED = 300
#: A gain on the test rows of this many standard errors is no chance. They run small, since folds share training rows.
_CLEAR = 2.5
#: Weak units matter together if their rises are clear, and add up to this share of all the rises.
_MATERIAL = 0.1


class _Shadows(NamedTuple):
    """One table with shadows: its number, which seeds its shuffle, and the positions of the shuffled features."""

    table: int
    positions: IntArray


#: A fit's key, its request, and its shadows if it has any.
_Item = tuple[int, FoldRequest, _Shadows | None]


class PermutationEvaluator(EstimatingEvaluator):
    def __init__(self, learner: Learner, folds: Folds, clusters: Clusters, units: Units, context: Context) -> None:
        self.name = "refitting"
        self._units, self._context, self._n_folds = units, context, len(folds)
        self._learner, self._clusters = learner, clusters
        #: Holds each loss and failure as for any other search, so that a journal serves them all.
        self._fits = FitStore(FoldScorer(learner, folds), units, context)
        self.scores_empty = self._fits.scorer.scores_empty
        self._job = Job(_study, (learner, folds, clusters))
        self._findings: dict[str, FoldFindings] = {}
        self._has_warned = False
        self._measured: tuple[Noise, Likeness] | None = None
        self._grouping = fingerprint(units.of_feature)
        tested = np.concatenate(folds.tests)
        #: How often each row is tested. Testing it again adds blocks to the jackknife, but no information.
        self._repeats = len(tested) / len(np.unique(tested))

    def start(self, mask: BoolArray) -> State:
        self.study([mask], thorough=True)
        return _StudiedState(self, self._fits, mask.copy())

    def estimates(self, mask: BoolArray) -> DropEstimates:
        self.study([mask], thorough=True)
        findings = self._of(mask)
        if self.name == "refitting":
            self.name += f", with drops estimated from {findings[0].source}"
        if not self._has_warned and (failure := next((each.failure for each in findings if each.failure), None)):
            self._has_warned = True
            self._context.notify(
                f"The model has no score with some features permuted ({failure}). Those stayed in until they were the "
                "majority, and were then judged by refitting."
            )
        return DropEstimates(*_mean_effects(findings, mask)[:2])

    def needless(self, mask: BoolArray, free: BoolArray, costs: FloatArray | None) -> Needless | None:
        if self._learner.rows.y is None:
            return None  # Without a target, a shuffled column is as much to the point as a real one.
        findings = self._of(mask)
        _, shifts, sums, squares = _mean_effects(findings, mask)
        n_blocks, count = sum(each.n_blocks for each in findings) / self._repeats, len(findings) / self._repeats
        importance = Importance.of(shifts, count * sums, count * squares, n_blocks, int(mask.sum()))
        if self._measured is not None:
            return judge(importance, *self._measured, mask, free, again=True)
        likeness = self._likeness(shifts, free, costs, by_order=findings[0].source == TREES)
        leaders = likeness.leaders(mask)
        shuffled = draws(importance.doubtful(likeness, mask, free), leaders, shifts)
        if (noise := self._noise(mask, shuffled, leaders)) is None:
            return None
        self._measured = noise, likeness
        return judge(importance, noise, likeness, mask, free, again=False)

    def flattery(self, mask: BoolArray, count: int) -> float:
        """A fold's shifts owe nothing to its test rows' targets, while their mean over the folds does.

        So it is how much more the strongest units by that mean matter on a fold's test rows than its own strongest do.
        """
        rises, shifts = np.nan_to_num([each.effects or [] for each in self._of(mask)], posinf=0, neginf=0).T[:2]
        by_all, by_own = (-shifts.mean(axis=1)).argsort(kind="stable"), (-shifts).argsort(axis=0, kind="stable")
        gaps = rises[by_all[:count]] - np.take_along_axis(rises, by_own[:count], axis=0)
        return max(float(gaps.sum(axis=0).mean()), 0.0)

    def rest_matters(self, mask: BoolArray, count: int) -> bool:
        """Each fold names the weak units by its own shifts, so its test rows can judge them."""
        assert self._measured is not None
        findings = self._of(mask)
        _, shifts, sums, squares = np.nan_to_num([each.effects or [] for each in findings], posinf=0, neginf=0).T
        is_weak = (-shifts).argsort(axis=0, kind="stable").argsort(axis=0) >= count
        total = self._measured[1].testable(mask)[mask] @ (sums * is_weak).sum(axis=1)
        # A fold that is one block shows no spread, so its sum stands for it.
        means = sums**2 / [each.n_blocks if each.n_blocks > 1 else np.inf for each in findings]
        error = math.sqrt(self._repeats * (squares - means).clip(0)[is_weak].sum())
        return bool(total > max(_CLEAR * error, _MATERIAL * sums.sum()))

    def may_have_signal(self, mask: BoolArray) -> bool:
        """It is denied only if both the agreements and the score say so. A score alone is too coarse on few rows."""
        agreements, empty = np.concatenate([each.agreements for each in self._of(mask)]), np.zeros_like(mask)
        if not len(agreements) or self._is_positive(agreements) or not self.scores_empty:
            return True
        return not math.isfinite(self.start(empty).loss) or self._is_positive(self._gaps(empty, mask))

    def paired_error(self, first: BoolArray, second: BoolArray) -> float:
        return self._error(self._gaps(first, second))

    def _gaps(self, first: BoolArray, second: BoolArray) -> FloatArray:
        """The differences between two subsets' pseudo-values, where both have one."""
        ours, theirs = (np.concatenate([each.pseudo_values for each in self._of(mask)]) for mask in (first, second))
        return np.asarray((ours - theirs)[np.isfinite(ours) & np.isfinite(theirs)])

    def _error(self, values: FloatArray) -> float:
        """The standard error of the mean of a value for each block of test rows."""
        return float(values.std(ddof=1) * math.sqrt(self._repeats / len(values))) if len(values) > 1 else 0.0

    def _is_positive(self, values: FloatArray) -> bool:
        return bool(values.sum() > _CLEAR * self._error(values) * len(values))

    def study(self, masks: Sequence[BoolArray], thorough: bool) -> None:
        """Fit every fold of these subsets, all at once, unless that is done or has failed."""
        fits, journal, requests = self._fits, self._fits.journal, []
        for mask in masks:
            key, positions = fits.key_of(mask), self._units.positions(mask)
            owners = (mask.cumsum() - 1)[self._units.of_feature[positions]]
            for fold in range(self._n_folds):
                name = self._name(key + fold)
                if name not in self._findings and journal and journal.has("estimates", name):
                    stored = FoldFindings(*journal.read("estimates", name))
                    self._findings[name] = stored if stored.n_blocks else stored._replace(effects=None)
                known, failed = self._findings.get(name), math.isnan(fits.losses.get(key + fold, 0.0))
                if not failed and (known is None or (thorough and known.effects is None)):
                    requests.append((key + fold, FoldRequest(positions, owners, fold, thorough), None))
        queue = WorkQueue(range(len(requests)), requests.__getitem__, self._record)
        fits.workers.work(self._job, queue, self._context.tick)

    def _record(self, item: _Item, value: FoldFindings | Exception) -> None:
        key, request, _ = item
        loss = value if isinstance(value, Exception) else value.loss
        self._fits.record((key, request.positions, request.fold, 0), loss)
        if not isinstance(value, Exception) and not math.isnan(value.loss):
            self._findings[self._name(key)] = value
            if self._fits.journal:
                self._fits.journal.write("estimates", self._name(key), value)

    def _likeness(self, shifts: FloatArray, free: BoolArray, costs: FloatArray | None, by_order: bool) -> Likeness:
        """Of the units that are one column, those that matter most. Kept ones lead, and then cheap ones."""
        of_feature, codes = self._units.of_feature, self._clusters.codes
        units = np.flatnonzero((np.bincount(of_feature) == 1) & (shifts > 0))
        units = units[(-shifts[units]).argsort(kind="stable")[:_MOST_COMPARED]]
        units = units[np.lexsort((np.zeros(len(units)) if costs is None else costs[units], free[units]))]
        X = self._learner.table(np.unique(of_feature, return_index=True)[1][units], rows := sample(codes))
        return Likeness.of(units, X, self._learner.targets(rows), len(np.unique(codes[rows])), by_order)

    def _noise(self, mask: BoolArray, shuffled: list[BoolArray], leaders: IntArray) -> Noise | None:
        """Fit a table with shadows for each mask of `shuffled`. Each takes a fold, or a share of many small ones."""
        positions, items = self._units.positions(mask), []
        for table, units in enumerate(shuffled):
            # The real columns need no estimates, so they count as one unit, the first.
            owners = (units.cumsum() * units)[self._units.of_feature[positions]]
            request = FoldRequest(positions, owners - owners.min(), 0, thorough=True)
            key, shadows = int(fingerprint(mask, units, table), 16), _Shadows(table, self._units.positions(units))
            folds = range(table % self._n_folds, self._n_folds, MOST_TABLES)
            items += [(key + fold, request._replace(fold=fold), shadows) for fold in folds]
        found = self._shadow_shifts(items)
        shifts = np.full((len(shuffled), len(mask)), np.nan)
        for table, units in enumerate(shuffled):
            outcomes = (each for item, each in zip(items, found, strict=True) if item[2].table == table)
            if fitted := [each for each in outcomes if each and not isinstance(each, Exception)]:
                own = np.zeros(len(mask))
                own[units] = np.mean(fitted, axis=0)[-units.sum() :]
                shifts[table] = np.where(units & (leaders == np.arange(len(mask))), pooled(own, leaders), np.nan)
        if shuffled and np.isnan(shifts).all():
            cause = describe_failure(next((each for each in found if isinstance(each, Exception)), None))
            self._context.notify(
                f"The model has no score with shuffled columns ({cause}), so noise was not told from weak features. "
                "Check the answer with `assess`."
            )
            return None
        return Noise(shifts)

    def _shadow_shifts(self, items: Sequence[_Item]) -> list[list[float] | Exception]:
        """Make these fits, all at once, unless the journal has them."""
        journal = self._fits.journal
        found: dict[int, Any] = {key: journal and journal.read("shadows", self._name(key)) for key, *_ in items}

        def record(item: _Item, value: list[float] | Exception) -> None:
            found[item[0]] = value
            if journal and not isinstance(value, Exception):
                journal.write("shadows", self._name(item[0]), value)

        missing = [item for item in items if found[item[0]] is None]
        queue = WorkQueue(range(len(missing)), missing.__getitem__, record)
        self._fits.workers.work(self._job, queue, self._context.tick)
        return list(found.values())

    def _of(self, mask: BoolArray) -> list[FoldFindings]:
        key = self._fits.key_of(mask)
        return [self._findings[self._name(key + fold)] for fold in range(self._n_folds)]

    def _name(self, key: int) -> str:
        return f"{key:x} {self._grouping}"


class _StudiedState(RefitState):
    """A state whose neighbours' fits are kept with their estimates, since the search will stand on one of them."""

    def __init__(self, evaluator: PermutationEvaluator, fits: FitStore, mask: BoolArray) -> None:
        super().__init__(fits, mask)
        self._evaluator = evaluator

    def scan(self, direction: Direction, units: IntArray, need: Need = BEST) -> Scan:
        masks = [self._mask ^ (np.arange(len(self._mask)) == unit) for unit in units]
        self._evaluator.study(masks, thorough=len(masks) == 1)
        return super().scan(direction, units, EVERY)


def _mean_effects(findings: list[FoldFindings], mask: BoolArray) -> FloatArray:
    """The mean over the folds, as (effects, units), with 0 outside the subset."""
    effects = np.zeros((4, len(mask)))
    effects[:, mask] = np.array([each.effects for each in findings]).mean(axis=0).reshape(-1, 4).T
    return effects


def _study(shared: tuple[Learner, Folds, Clusters], item: _Item) -> FoldFindings | list[float] | Exception:
    (learner, folds, clusters), (_, request, shadows) = shared, item
    try:
        if shadows is None:
            return study_fold(learner, folds, request)
        donors = clusters.donors(np.random.default_rng([shadows.table, len(shadows.positions), 1]))
        return fold_shifts(with_shadows(learner, shadows.positions, donors), folds, request)
    except Exception as error:
        traceback.clear_frames(error.__traceback__)  # or each failure would keep its copy of the data
        return error
