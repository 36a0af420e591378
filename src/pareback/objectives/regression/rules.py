"""Conditions that come before the criterion: a limit on collinearity, required signs, and a protected exposure."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import cast

import numpy as np

from pareback.core.arrays import BoolArray, FloatArray, IntArray, flipped
from pareback.core.errors import Notice
from pareback.core.protocol import ADD, DROP, Direction, Rules, State
from pareback.core.units import Units
from pareback.data.limits import check_square
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.fits import Backend, Fit, FittedState

#: Added to the diagonal, so that columns which depend on each other can still be inverted.
_RIDGE = 1e-12
_INFINITE = 1e9
#: Up to this many columns, all correlations are found at once.
_FEW_COLUMNS = 1_000


@dataclass(frozen=True)
class Conditions:
    """The rules as the user set them, with features by position."""

    max_vif: float | None = None
    #: 1 or -1 for each feature whose sign is fixed.
    signs: dict[int, int] = field(default_factory=dict)
    exposure: tuple[int, ...] = ()
    change_in_estimate: float | None = None

    @property
    def in_force(self) -> list[str]:
        """The options that a search has to follow. An exposure alone is only kept."""
        return [name for name in ("max_vif", "signs", "change_in_estimate") if getattr(self, name) not in (None, {})]


class RegressionRules(Rules):
    """`exposure_columns` are the design's columns whose coefficients `change_in_estimate` protects.

    Only `max_vif` and `signs` need the rows in `design`.
    """

    def __init__(
        self, conditions: Conditions, owner: IntArray, units: Units, exposure_columns: IntArray, design: Design | None
    ) -> None:
        self.conditions, self._owner, self._units = conditions, owner, units
        self.exposure_columns = exposure_columns
        self.options = conditions.in_force
        self.guards_drops = "change_in_estimate" if "change_in_estimate" in self.options else None
        self._signed = np.array(list(conditions.signs), dtype=np.intp)
        self._signs = np.array(list(conditions.signs.values()), dtype=float)
        self._signed_columns = owner.searchsorted(self._signed)
        if design is not None:
            self._spreads = design.dense(self._signed_columns).std(axis=0)
            self._inflation = Inflation(design)
        # A search asks about each subset several times.
        self._inflated = lru_cache(maxsize=8)(self._over_max_vif)

    def violations(self, state: State, mask: BoolArray) -> list[tuple[int, str]]:
        return self.breaches(mask, cast(FittedState, state).coefficients)

    def breaches(self, mask: BoolArray, coefficients: Callable[[], FloatArray]) -> list[tuple[int, str]]:
        """The highest VIFs first, then the largest standardised effects that have the wrong sign."""
        found = self._inflated(mask.tobytes())
        wrong = self._wrong_signs(coefficients()) if self._signed.size else {}
        return [(self._unit(feature), why) for feature, why in (*found.items(), *wrong.items())]

    def notices(self, columns: IntArray, fit: Fit, backend: Backend | None) -> list[Notice]:
        """What the rules could not put right in the model on `columns`. `backend` fits the full one, if it exists."""
        first = fit.coefficients.shape[1] - len(columns)
        mask, coefficients = np.zeros(len(self._units), dtype=bool), np.full(len(self._owner), np.nan)
        mask[self._owner[columns]], coefficients[columns] = True, fit.coefficients[0, first:]
        notices = []
        if breaches := [why for _, why in self.breaches(mask, lambda: coefficients)]:
            text = "The selected model breaks a rule, as `keep`, the hierarchy and `exposure` come first: "
            notices.append(Notice(f"{text}{breaches[0]}.", serious=True))
        if (limit := self.conditions.change_in_estimate) is not None and backend:
            before = backend.fit(np.arange(len(self._owner))).coefficients[0, first:][self.exposure_columns]
            change, at = largest_change(before, after := coefficients[self.exposure_columns])
            text = f"The exposure's coefficient is {after[at]:.4g}, and {before[at]:.4g} with every term: "
            text += f"{change:.1%} apart."
            why = " `change_in_estimate` limits each drop, not their sum: lower it to keep more."
            notices.append(Notice(text + why, serious=True) if change > limit else Notice(text))
        return notices

    def veto(self, state: State, mask: BoolArray, direction: Direction, unit: int) -> str | None:
        return self._veto_add(state, mask, unit) if direction is ADD else self._veto_drop(state, unit)

    def _veto_add(self, state: State, mask: BoolArray, unit: int) -> str | None:
        """An add may cause no new violation."""
        before, caused = self._inflated(mask.tobytes()), self._inflated(flipped(mask, unit).tobytes())
        if caused.keys() <= before.keys() and self._signed.size:
            before, caused = (self._wrong_signs(_coefficients(each)) for each in (state, state.after(ADD, unit)))
        new = sorted(caused.keys() - before.keys(), key=lambda feature: (self._unit(feature) != unit, feature))
        return f"with it, {caused[new[0]]}" if new else None

    def _veto_drop(self, state: State, unit: int) -> str | None:
        if (limit := self.conditions.change_in_estimate) is None:
            return None
        now, then = (_coefficients(each)[self.exposure_columns] for each in (state, state.after(DROP, unit)))
        change, at = largest_change(now, then)
        if change <= limit:
            return None
        exposure = self._units.features[self._owner[self.exposure_columns[at]]]
        return f"a confounder: without it, the coefficient of {exposure} shifts by {change:.1%}, over {limit * 100:g}%"

    def _over_max_vif(self, mask: bytes) -> dict[int, str]:
        if (limit := self.conditions.max_vif) is None:
            return {}
        positions = self._units.positions(np.frombuffer(mask, dtype=bool))
        factors = self._inflation.of(positions)
        # Rounded, so that of two equal factors the earlier feature's comes first.
        order = np.argsort(-np.log(factors).round(7), kind="stable")
        return {
            int(positions[at]): f"the VIF of {self._units.features[positions[at]]} is "
            f"{f'{factors[at]:.4g}' if np.isfinite(factors[at]) else 'infinite'}, over {limit:g}"
            for at in order[factors[order] > limit * (1 + 1e-8)].tolist()
        }

    def _wrong_signs(self, coefficients: FloatArray) -> dict[int, str]:
        estimates = coefficients.ravel()[self._signed_columns]
        effects = estimates * self._signs * self._spreads
        return {
            int(self._signed[at]): f"the sign of {self._units.features[self._signed[at]]} is wrong: "
            f"{estimates[at]:+.3g} should be {'positive' if self._signs[at] > 0 else 'negative'}"
            for at in effects.argsort(kind="stable").tolist()
            if effects[at] < 0
        }

    def _unit(self, feature: int) -> int:
        return int(self._units.of_feature[feature])


def largest_change(before: FloatArray, after: FloatArray) -> tuple[float, int]:
    """The largest relative change in a coefficient, and its place. One that is aliased on either side has none."""
    with np.errstate(all="ignore"):
        changes = np.nan_to_num(np.abs(after / before - 1), nan=0.0, posinf=np.inf)
    return float(changes.max()), int(changes.argmax())


def _coefficients(state: State) -> FloatArray:
    return cast(FittedState, state).coefficients().ravel()


class Inflation:
    """Keeps the correlations of the columns that it has met, so a forward search on wide data needs no full matrix."""

    def __init__(self, design: Design) -> None:
        self._design = design
        self._slots = np.full(len(design.owner), -1)
        self._standard = np.empty((len(design.y), 0))
        self._correlations = np.empty((0, 0))

    def of(self, positions: IntArray) -> FloatArray:
        """1 / (1 - R²) of each feature on the others; for one with d columns, the d-th root of the generalised VIF."""
        if len(positions) < 2:
            return np.ones(len(positions))
        columns = self._design.columns_of(positions)
        slots = self._slots_of(columns)
        varies = self._correlations[slots, slots] > 0
        owner = self._design.owner[columns[varies]]
        correlations = self._correlations[np.ix_(slots[varies], slots[varies])] + _RIDGE * np.eye(len(owner))
        inverse = np.linalg.inv(correlations)
        starts, ends = owner.searchsorted(positions), owner.searchsorted(positions, "right")
        factors = np.where(ends > starts, np.append(inverse.diagonal(), 1.0)[starts], 1.0)
        for at in (ends - starts > 1).nonzero()[0].tolist():
            own = slice(starts[at], ends[at])
            log_factor = np.linalg.slogdet(correlations[own, own])[1] + np.linalg.slogdet(inverse[own, own])[1]
            factors[at] = np.exp(log_factor / (ends[at] - starts[at]))
        return np.where((factors > 0) & (factors < _INFINITE), factors, np.inf)

    def _slots_of(self, columns: IntArray) -> IntArray:
        wanted = np.arange(len(self._slots)) if len(self._slots) <= _FEW_COLUMNS else columns
        if (new := wanted[self._slots[wanted] < 0]).size:
            known = len(self._correlations)
            check_square(known + len(new), copies=4)
            self._slots[new] = known + np.arange(len(new))
            standard = self._standardised(new)
            across = self._standard.T @ standard
            self._correlations = np.block([[self._correlations, across], [across.T, standard.T @ standard]])
            self._standard = np.hstack([self._standard, standard]) if known else standard
        return self._slots[columns]

    def _standardised(self, columns: IntArray) -> FloatArray:
        """Centred, weighted columns of length 1, or 0 where they are constant."""
        X, weights = self._design.dense(columns), self._design.row_weights
        X -= X[0].copy()  # a constant becomes exactly zero
        X -= np.average(X, axis=0, weights=weights)
        if weights is not None:
            X *= np.sqrt(weights)[:, None]
        lengths = np.sqrt(np.einsum("rc,rc->c", X, X))
        X /= np.where(lengths > 0, lengths, 1.0)
        return X
