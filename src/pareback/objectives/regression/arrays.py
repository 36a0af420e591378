"""The numbers of a regression, row by row. They mean the same in every family."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np

from pareback.core.arrays import FloatArray, IntArray
from pareback.data.column import is_nested

#: Any other field is hashed only if it is set, so that a new one does not disown old checkpoints.
_ALWAYS_HASHED = ("X", "y", "weights", "counts", "offset", "event", "strata")


@dataclass(frozen=True, eq=False)
class RandomEffects:
    """The random part of a mixed model. Indexing gives that of some rows."""

    #: A code for each row's level in each grouping, (rows, groupings). Codes need not be consecutive.
    levels: IntArray
    #: What the effects multiply, (rows, columns): ones for an intercept, or the values of a slope.
    columns: FloatArray
    #: Each column's grouping, and its term. The effects of one term's columns are correlated.
    grouping: IntArray
    term: IntArray
    #: Whether estimates and their tests come from REML, or outside the gaussian family its like. Criteria never do.
    restricted: bool = False

    def __getitem__(self, rows: IntArray) -> Self:
        return replace(self, levels=self.levels[rows], columns=self.columns[rows])

    @property
    def n_parameters(self) -> int:
        """How many variances and covariances there are."""
        return int((widths := np.bincount(self.term)) @ (widths + 1)) // 2


@dataclass(frozen=True, eq=False)
class DesignArrays:
    """Every value is finite. No array is ever modified: some are the user's own."""

    #: The `Family`, which `Design` puts to use.
    family: Any
    #: A row for each row of data. It has no intercept, is not centred, and may be in either memory order.
    #: It may be a SciPy CSC array, which `dense` reads alike. A column may be constant, or a combination of others.
    X: FloatArray
    #: The feature of each column, ascending. Every feature has at least one column.
    owner: IntArray
    #: The share of events for binomial, class codes from 0 for multinomial and ordinal, and times for Cox.
    y: FloatArray
    #: 2 for binomial, 3 or more for multinomial and ordinal, and otherwise 0.
    n_classes: int = 0
    #: Precision weights, all positive.
    weights: FloatArray | None = None
    #: How many observations each row stands for: positive whole numbers.
    counts: FloatArray | None = None
    offset: FloatArray | None = None
    #: For Cox: 1 for an event and 0 for a censored time.
    event: FloatArray | None = None
    #: For Cox: a code for each row's stratum. Codes need not be consecutive.
    strata: IntArray | None = None
    #: A code for each row's group, where errors are cluster-robust. Codes need not be consecutive.
    groups: IntArray | None = None
    #: Sampling weights, all positive, on any scale.
    sampling: FloatArray | None = None
    #: A code for each row's stratum of a survey. No group lies in two. Codes need not be consecutive.
    sampling_strata: IntArray | None = None
    #: How many units the survey drew in each row's stratum, if some of them have no row here.
    units_drawn: FloatArray | None = None
    #: For start-stop Cox: a row is at risk after this time, which is before `y`.
    entry: FloatArray | None = None
    #: For grouped binomial: how many trials `y` is a share of.
    trials: FloatArray | None = None
    random: RandomEffects | None = None
    #: How many imputations are stacked here. Each row's copies lie together, and count as one row.
    imputations: int = 1
    #: Whether `groups` only correct the errors of a fit, while a search compares models by their likelihood.
    ranks_by_likelihood: bool = False

    @property
    def n_rows(self) -> int:
        return len(self.y) // self.imputations

    @cached_property
    def n(self) -> int:
        """The number of observations."""
        return self.n_rows if self.counts is None else int(self.counts.sum()) // self.imputations

    @cached_property
    def n_groups(self) -> int:
        """Without `groups`, each observation is its own."""
        return self.n if self.groups is None else int(np.count_nonzero(np.bincount(self.groups)))

    @property
    def is_design_based(self) -> bool:
        """Whether the rows are no independent draws, so that the likelihood is only a way to get estimates."""
        return self.is_survey or (self.groups is not None and not self.ranks_by_likelihood)

    @property
    def is_survey(self) -> bool:
        return self.sampling is not None or self.sampling_strata is not None

    @cached_property
    def units_by_stratum(self) -> FloatArray:
        """How many groups, or else observations, a survey drew in each stratum, by its code."""
        strata = np.zeros(len(self.y), np.intp) if self.sampling_strata is None else self.sampling_strata
        units = count_units(strata, self.groups, self.counts, self.imputations)
        if self.units_drawn is not None:
            units[strata] = self.units_drawn
        return units

    @cached_property
    def survey_df(self) -> int:
        """The units that have rows, less one for the mean of each stratum that has several."""
        return self.n_groups - int(np.count_nonzero(self.units_by_stratum > 1))

    @cached_property
    def row_weights(self) -> FloatArray | None:
        """What multiplies each row's share of the deviance. Sampling weights are scaled to a mean of 1."""
        sampling = None if self.sampling is None else self.sampling / np.average(self.sampling, weights=self.counts)
        given = [each for each in (self.weights, self.counts, self.trials, sampling) if each is not None]
        return reduce(np.multiply, given) if given else None

    @cached_property
    def every_weight(self) -> FloatArray:
        return np.ones(len(self.y)) if self.row_weights is None else self.row_weights

    def average(self, values: FloatArray) -> float:
        """The weighted mean of a value for each row."""
        return float(np.average(values, weights=self.row_weights))

    @cached_property
    def weights_are_cases(self) -> bool:
        """Where the target is a class, whole weights say how many observations have it."""
        return bool(self.n_classes) and self.weights is not None and not (self.weights % 1).any()

    def observations(self) -> FloatArray:
        """How many each row stands for in an average imputation. Sampling and precision weights do not count."""
        weights = self.weights if self.weights_are_cases else None
        return replace(self, sampling=None, weights=weights).every_weight / self.imputations

    @cached_property
    def class_totals(self) -> FloatArray:
        """How many observations each class has."""
        weights = self.observations()
        if self.n_classes == 2:
            return np.array([weights @ (1 - self.y), weights @ self.y])
        return np.asarray(np.bincount(self.y.astype(np.intp), weights), dtype=float)

    @cached_property
    def log_weights(self) -> float:
        """The sum, over observations, of the log of the precision weight."""
        if self.weights is None:
            return 0.0
        logs = np.log(self.weights)
        return float(logs.sum() if self.counts is None else logs @ self.counts)

    @property
    def has_classes(self) -> bool:
        """Whether `y` holds class codes."""
        return self.n_classes > 0 and self.trials is None

    def columns_of(self, positions: IntArray) -> IntArray:
        return columns_of(self.owner, positions)

    def dense(self, columns: IntArray) -> FloatArray:
        """A copy of some columns."""
        part: Any = self.X[:, columns]
        return part if isinstance(part, np.ndarray) else np.asarray(part.toarray())

    def by_row(self) -> dict[str, Any]:
        """The fields that have an entry for each row, or are None."""
        others = ("family", "owner", "n_classes", "imputations", "ranks_by_likelihood")
        return {each.name: getattr(self, each.name) for each in fields(self) if each.name not in others}

    def arrays(self) -> tuple[Any, ...]:
        """All its numbers, to be hashed."""
        hashed = self.by_row()
        del hashed["units_drawn"]  # It is newer than the surveys in some checkpoints.
        if random := hashed.pop("random"):
            hashed |= {"levels": random.levels, "columns": random.columns}
        X, *others = (array for name, array in hashed.items() if array is not None or name in _ALWAYS_HASHED)
        return self.owner, *((X,) if isinstance(X, np.ndarray) else (X.data, X.indices, X.indptr)), *others

    def take(self, rows: IntArray) -> Self:
        """The same columns on some rows, which may repeat, of every imputation."""
        return replace(replace(self, **self._at(self.copies_of(rows))), units_drawn=None)

    def copies_of(self, rows: IntArray) -> IntArray:
        """Where the imputations of some rows are in the arrays."""
        return rows if (count := self.imputations) == 1 else (rows[:, None] * count + np.arange(count)).ravel()

    def parts(self) -> list[Self]:
        """The design of each imputation."""
        if (count := self.imputations) == 1:
            return [self]
        return [replace(self, imputations=1, **self._at(np.arange(at, len(self.y), count))) for at in range(count)]

    def _at(self, places: IntArray) -> dict[str, Any]:
        return {name: array[places] for name, array in self.by_row().items() if array is not None}


def count_units(strata: IntArray, groups: IntArray | None, counts: FloatArray | None, imputations: int) -> FloatArray:
    """How many groups each stratum holds, by its code; or with no groups, how many observations."""
    if groups is None:
        return np.asarray(np.bincount(strata, counts) / imputations)
    return np.bincount(strata[np.unique(groups, return_index=True)[1]]).astype(float)


def columns_of(owner: IntArray, positions: IntArray) -> IntArray:
    """The columns of the features at `positions`, ascending."""
    chosen = np.zeros(owner[-1] + 1, dtype=bool)
    chosen[positions] = True
    return chosen[owner].nonzero()[0]


def constant_within(groups: IntArray, columns: Iterable[FloatArray], owner: IntArray) -> list[int]:
    """The positions of the features whose columns vary within none of some groups. `owner` is each column's feature."""
    varying = [at for at, column in zip(owner.tolist(), columns, strict=True) if not is_nested(groups, column)]
    return sorted(set(owner.tolist()).difference(varying))
