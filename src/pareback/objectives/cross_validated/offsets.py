"""A boosted model's offset: `init_score`, `base_margin` or `baseline`, a known term of each row's raw score.

The libraries fit with it, but their plain `predict` leaves it out. Every prediction that is scored must be
`link.mean(trees + offset)`, or a Poisson model with an exposure would be judged as if all exposures were 1.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.model_selection import ParameterSampler
from sklearn.pipeline import Pipeline

from pareback.core.arrays import FloatArray
from pareback.core.errors import InputError
from pareback.objectives.cross_validated.estimators import (
    BOOSTERS,
    final_step,
    fresh,
    innermost,
    is_search,
    library_of,
    parts_of,
)

PREDICTING = ("predict", "predict_proba", "predict_log_proba", "decision_function")
_KEYWORDS = {"lightgbm": "init_score", "xgboost": "base_margin", "catboost": "baseline"}
#: The parameters that name the objective, with LightGBM's and CatBoost's aliases.
_OBJECTIVE = ("objective", "objective_type", "app", "application", "loss", "loss_function")


def offset_key(estimator: Any, fit_params: dict[str, Any]) -> str | None:
    """The key of `fit_params` that holds an offset. Refuses one whose booster is out of reach when predicting."""
    keywords = {_KEYWORDS[library] for library in map(library_of, parts_of(estimator)) if library in BOOSTERS}
    key = next((key for key, it in fit_params.items() if key.rpartition("__")[2] in keywords and it is not None), None)
    if key is not None and library_of(final := innermost(estimator)) not in BOOSTERS:
        raise InputError(
            f"{type(final).__name__} cannot predict with {key}, so its scores would be wrong. Give the boosted model "
            "alone, at the end of a pipeline, or in a grid or random search."
        )
    return key


def read_offset(given: Any, estimator: Any, n_rows: int) -> FloatArray:
    """The offset as (rows,) or (rows, outputs), so that it is split with the rows."""
    library, offset = library_of(innermost(estimator)), np.array(given, dtype=float)
    if offset.ndim == 1 and len(offset) % n_rows == 0:
        # In a flat offset, LightGBM lists one class after another, and XGBoost one row after another.
        offset = offset.reshape(n_rows, -1, order="F" if library == "lightgbm" else "C")
    if offset.ndim != 2 or len(offset) != n_rows or not np.isfinite(offset).all():
        raise InputError(f"{_KEYWORDS[library]} needs a finite number, or one a class, for each of {n_rows:,} rows.")
    return offset[:, 0] if offset.shape[1] == 1 else offset


@dataclass(frozen=True)
class BoosterLink:
    """How an objective turns raw scores into means or probabilities. Both are (rows,) or (rows, outputs)."""

    kind: str
    #: LightGBM's `sigmoid`, which multiplies a raw score on the logit scale.
    steepness: float = 1.0

    @classmethod
    def of(cls, booster: Any, classifies: bool, n_outputs: int) -> BoosterLink:
        settings = booster.get_params()
        name = str(next((settings[key] for key in _OBJECTIVE if isinstance(settings.get(key), str)), "")).lower()
        if re.match("poisson|gamma|tweedie|count:|reg:(gamma|tweedie)|survival:", name):
            return cls("log")
        if name in ("cross_entropy_lambda", "xentlambda"):
            return cls("softplus")
        if name in ("cross_entropy", "xentropy", "reg:logistic", "binary:logistic") and n_outputs == 1:
            return cls("logit")
        if classifies and n_outputs > 1 and not re.search("ov[ar]$|onevsall", name):
            return cls("softmax")
        if classifies or name == "binary":
            return cls("logit", float(settings.get("sigmoid", 1.0)))
        return cls("root" if settings.get("reg_sqrt") and name != "huber" else "identity")

    def mean(self, raw: FloatArray) -> FloatArray:
        return np.asarray(_LINKS[self.kind][0](self.steepness * raw))

    def raw(self, mean: FloatArray) -> FloatArray:
        return np.asarray(_LINKS[self.kind][1](mean) / self.steepness)


def _log(mean: FloatArray) -> FloatArray:
    """It is finite at 0, for a class or an event that the training rows lack."""
    return np.log(np.maximum(mean, 1e-15))


#: For each kind of link: the mean as a function of the raw score, and the inverse.
_LINKS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "identity": (np.asarray, np.asarray),
    "log": (np.exp, _log),
    "logit": (special.expit, lambda mean: _log(mean) - _log(1 - mean)),
    "softmax": (partial(special.softmax, axis=-1), _log),
    "softplus": (partial(np.logaddexp, 0), lambda mean: mean + _log(-np.expm1(-mean))),
    "root": (lambda raw: raw * np.abs(raw), lambda mean: np.sign(mean) * np.sqrt(np.abs(mean))),
}


class InterceptRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """The model of no features beside an offset. Like XGBoost, it predicts for the one given as `base_margin`."""

    def __init__(self, link: BoosterLink) -> None:
        self.link = link

    def fit(self, X: Any, y: Any, sample_weight: FloatArray | None, offset: FloatArray) -> Any:
        """Find the intercept at which the mean prediction is the mean of `y`.

        That is the most likely one for the squared error, and for Poisson, logistic and multinomial models. Each
        round adds link(mean of y) − link(mean prediction), as iterative scaling does. For the identity and the log,
        one round is exact.
        """
        average = partial(np.average, axis=0, weights=sample_weight)
        wanted = self.link.raw(average(np.asarray(y, dtype=float).reshape(offset.shape)))
        self.intercept_ = wanted - average(offset)
        for _ in range(1000):
            step = wanted - self.link.raw(average(self.link.mean(self.intercept_ + offset)))
            self.intercept_ = self.intercept_ + step
            if np.abs(step).max() < 1e-10:
                break
        return self

    def predict(self, X: Any, base_margin: Any = 0.0) -> Any:
        return self.link.mean(self.intercept_ + np.zeros((len(X), *np.shape(self.intercept_))) + base_margin)


class InterceptClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """`InterceptRegressor` on the indicators of `classes`, or of the second of two if the offset is a vector.

    With None for `classes`, y has several labels to a row, and its columns are those indicators.
    """

    def __init__(self, link: BoosterLink, classes: Any) -> None:
        self.link, self.classes = link, classes

    def fit(self, X: Any, y: Any, sample_weight: FloatArray | None, offset: FloatArray) -> Any:
        self.classes_ = np.arange(offset.shape[1]) if self.classes is None else self.classes
        indicators = y if self.classes is None else np.equal.outer(np.asarray(y), self.classes)
        shares = indicators[:, 1] if offset.ndim == 1 else indicators
        self.shares_ = InterceptRegressor(self.link).fit(X, shares, sample_weight, offset)
        return self

    def predict_proba(self, X: Any, base_margin: Any = 0.0) -> FloatArray:
        return _by_class(self.shares_.predict(X, base_margin))

    def predict(self, X: Any, base_margin: Any = 0.0) -> Any:
        shares = self.predict_proba(X, base_margin)
        return (shares > 0.5).astype(int) if self.classes is None else self.classes[shares.argmax(axis=1)]


def intercept_model(estimator: Any, classifies: bool, classes: Any, offset: FloatArray) -> Any:
    """The unfitted model of no features, with the link of the estimator's booster. It applies to each target alone."""
    link = BoosterLink.of(_candidate(estimator), classifies, 1 if classes is None else offset[0].size)
    return InterceptClassifier(link, classes) if classifies else InterceptRegressor(link)


def _candidate(estimator: Any) -> Any:
    """The booster as one of a search's candidates has it, since its objective may be set in the grid alone."""
    if not is_search(final := final_step(estimator)[1]):
        return final
    grid = getattr(final, "param_grid", None) or getattr(final, "param_distributions", {})
    (settings,) = ParameterSampler(grid, n_iter=1, random_state=0)
    return _candidate(fresh(final.estimator).set_params(**fresh(settings)))


def with_offset(model: Any, offset: FloatArray) -> Any:
    """A shallow copy of a fitted model that adds `offset` to its predictions, for a table of just those rows."""
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        return copy_with(model, steps=[*model.steps[:-1], (name, with_offset(last, offset))])
    if is_search(model):
        return copy_with(model, best_estimator_=with_offset(model.best_estimator_, offset))
    methods = {name: getattr(model, name) for name in PREDICTING if hasattr(model, name)}
    # scikit-learn's scorers go by a method's name, which `wraps` keeps.
    copy = copy_with(model, **{name: wraps(it)(partial(_predict, model, name, offset)) for name, it in methods.items()})
    if library_of(model) == "catboost" and model.score.__qualname__.startswith(("CatBoostReg", "CatBoostClass")):
        # These give R² and accuracy, but not by way of `predict`.
        copy.score = partial((ClassifierMixin if hasattr(model, "predict_proba") else RegressorMixin).score, copy)
    return copy


def copy_with(model: Any, **attributes: Any) -> Any:
    """A shallow copy with some attributes changed. `copy.copy` would write out CatBoost's trees and read them again."""
    copy = object.__new__(type(model))
    vars(copy).update(vars(model) | attributes)
    return copy


def _by_class(probabilities: FloatArray) -> FloatArray:
    return np.column_stack([1 - probabilities, probabilities]) if probabilities.ndim == 1 else probabilities


def _predict(model: Any, method: str, offset: FloatArray, X: Any, **options: Any) -> Any:
    """Call a method of a fitted model, and hand it the offset in the way that its library takes one."""
    if len(offset) != X.shape[0]:
        raise InputError("With an offset, a scorer must predict all the rows that it is given, at once.")
    if (library := library_of(model)) == "lightgbm":
        return _lightgbm(model, method, X, offset, **options)
    if library != "catboost":
        return getattr(model, method)(X, **{"base_margin": offset} | options)
    from catboost import Pool

    kinds = {f"{it}_features": getattr(model, f"get_{it}_feature_indices")() for it in ("cat", "text", "embedding")}
    return getattr(model, method)(Pool(X, baseline=offset, **kinds), **options)


def _lightgbm(model: Any, method: str, X: Any, offset: FloatArray, raw_score: bool = False, **options: Any) -> Any:
    """LightGBM takes no offset when it predicts, so its link is applied here."""
    raw = model.predict(X, raw_score=True, **options) + offset
    if raw_score or method == "decision_function" or callable(model.objective_):
        return raw  # It knows no link for an objective that is a function.
    classifies = hasattr(model, "classes_")
    means = BoosterLink.of(model, classifies, offset[0].size).mean(raw)
    if not classifies:
        return means
    return _by_class(means) if method == "predict_proba" else model.classes_[_by_class(means).argmax(axis=1)]
