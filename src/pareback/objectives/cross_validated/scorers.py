"""Reading the option `scoring`, and checking that each fold can be scored."""

import inspect
import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context, metrics
from sklearn.base import ClassifierMixin, RegressorMixin

from pareback.core.errors import InputError, Notice, counted, listing, one_of
from pareback.engine.problem import Criterion
from pareback.numerics.metrics.named import BEST_SCORE, BY_PROBABILITY, BY_RANK, CLASSIFICATION, REGRESSION
from pareback.objectives.cross_validated.estimators import final_step, is_search
from pareback.objectives.cross_validated.folds import Folds
from pareback.objectives.cross_validated.global_seed import GlobalSeed
from pareback.objectives.cross_validated.rows import Rows

_MADE_SCORER = type(metrics.make_scorer(metrics.accuracy_score))
_RANKING = ("decision_function", "predict_proba")
#: The scores that take the label 1 as positive: their metric, and the method that feeds it.
_ONE_SIDED = {
    **{name: (f"{name}_score", "predict") for name in ("f1", "precision", "recall", "jaccard")},
    "average_precision": ("average_precision_score", _RANKING),
    "neg_brier_score": ("brier_score_loss", "predict_proba"),
}


@dataclass(frozen=True)
class Scoring:
    #: What the user gave: a name, a callable, or None for the estimator's `score`.
    given: Any
    #: A name that scikit-learn knows, or None if the score is opaque.
    name: str | None
    #: The positive class, where scikit-learn's choice of the label 1 does not exist.
    positive: Any = None

    @property
    def reads_predictions(self) -> bool:
        """Whether the score is a metric of the estimator's predictions, and asks nothing else of it."""
        return self.name is not None or type(self.given) is _MADE_SCORER

    @property
    def label(self) -> str:
        # No public name leads from a scorer to its metric.
        metric = getattr(self.given, "_score_func", None)
        return str(getattr(getattr(metric, "func", metric), "__name__", self.identity_label))

    @property
    def identity_label(self) -> str:
        """The label in a checkpoint's identity, which covers the scorer itself too."""
        if self.name or self.given is None:
            return self.name or "score"
        return str(getattr(self.given, "__name__", "score"))

    @property
    def least_loss(self) -> float:
        """The loss of a perfect fold, if it is known. It lets refitting give up on a candidate early."""
        return -BEST_SCORE.get(self.name or "", math.inf)

    def criterion(self, n_folds: int) -> Criterion:
        # A score that tops out at 1 is one minus something, so it may cancel to near zero.
        return Criterion(self.label, maximize=True, scale=float(self.least_loss == -1), has_folds=n_folds > 1)

    @cached_property
    def scorer(self) -> Any:
        """The function of a fitted estimator, X, y and keywords that gives the score."""
        if not self.reads_predictions:
            return self.given or _own_score
        return partial(_unrouted, self._made_scorer(), GlobalSeed(alike=True))

    def _made_scorer(self) -> Any:
        if self.name is None:
            return self.given
        if self.positive is None:
            return metrics.get_scorer(self.name)
        metric, method = _ONE_SIDED[self.name]
        return metrics.make_scorer(
            getattr(metrics, metric),
            response_method=method,
            greater_is_better=not self.name.startswith("neg_"),
            pos_label=self.positive,
        )


def _unrouted(scorer: Any, seed: GlobalSeed, *data: Any, **parameters: Any) -> Any:
    """Call a scorer. It hands its metric any keywords, but only while metadata routing is on."""
    routing = config_context(enable_metadata_routing=True) if parameters.keys() - {"sample_weight"} else nullcontext()
    with routing, seed.fixed():
        return scorer(*data, **parameters)


def _own_score(estimator: Any, *data: Any, **parameters: Any) -> Any:
    return estimator.score(*data, **parameters)


def own_scoring(estimator: Any, rows: Rows, classes: NDArray[Any] | None) -> Scoring:
    """The estimator's own `score`. Its name is known if the method is one of those that give accuracy or R²."""
    final = final_step(estimator)[1]
    if not hasattr(final, "score"):
        raise InputError(f"{type(final).__name__} has no score method. Pass scoring.")
    if is_search(final):
        # A search's method takes no weights and no constant model, so those go to the score that it stands for.
        given = final.scoring[final.refit] if isinstance(final.scoring, dict) else final.scoring
        given = final.refit if isinstance(given, list | tuple | set) else given
        inner = own_scoring(final.estimator, rows, classes) if given is None else read_scoring(given, classes)
        if rows.weights is None:
            return replace(inner, given=None)
        if given is None and not inner.reads_predictions:
            raise InputError(f"{type(final).__name__}'s own score takes no sample_weight. Pass scoring.")
        return inner
    # The nearest-neighbour classifier overrides `score` only to let X be None. CatBoost's takes no weights.
    is_catboosts = final.score.__module__ == "catboost.core" and np.ndim(rows.y) == 1
    if is_catboosts or type(final).__name__ == "KNeighborsClassifier":
        return Scoring(None, "accuracy" if hasattr(final, "predict_proba") else "r2")
    usual: dict[Any, str] = {ClassifierMixin.score: "accuracy", RegressorMixin.score: "r2"}
    return Scoring(None, usual.get(getattr(type(final), "score", None)))


def read_scoring(scoring: Any, classes: NDArray[Any] | None) -> Scoring:
    """Check the name or the scorer that was given as `scoring`."""
    if isinstance(scoring, str):
        name = scoring if scoring in BEST_SCORE else one_of("scoring", scoring, metrics.get_scorer_names())
        labels = [] if classes is None else classes.tolist()
        # Brier's score is handed the last class's probability, yet on a fold of only 1s it takes 1 as positive.
        needs_positive = 1 not in (labels[1:] if name == "neg_brier_score" else labels)
        return Scoring(scoring, name, labels[1] if name in _ONE_SIDED and len(labels) == 2 and needs_positive else None)
    if not callable(scoring):
        raise InputError("scoring must be one name, such as 'roc_auc', or one scorer: a search follows a single score.")
    if getattr(scoring, "__module__", "").startswith("sklearn.metrics.") and inspect.isfunction(scoring):
        raise InputError(f"scoring is a metric, not a scorer. Pass make_scorer({scoring.__name__}), or its name.")
    return Scoring(scoring, None)


def check_scoring(scoring: Scoring, estimator: Any, rows: Rows, kind: str | None, classes: Any) -> None:
    """Refuse a named score that does not suit the estimator or the target."""
    name = scoring.name
    if name in CLASSIFICATION | REGRESSION and rows.y is None:
        raise InputError(f"{name} requires y to be passed, but the target y is None.")
    if name in CLASSIFICATION and kind == "regressor" and name not in BY_RANK:
        raise InputError(f"{name} scores classes, but the estimator is a regressor. Try scoring='r2'.")
    if name in BY_PROBABILITY and kind == "classifier" and not hasattr(estimator, "predict_proba"):
        raise InputError(f"{name} needs probabilities, which this estimator does not give. Try scoring='roc_auc'.")
    if classes is not None and len(classes) > 2 and name in ("roc_auc", "f1", "precision", "recall", "jaccard"):
        remedy = "roc_auc_ovr" if name == "roc_auc" else f"{name}_macro"
        raise InputError(f"{name} is for two classes, but the target has {len(classes)}. Try scoring={remedy!r}.")
    if classes is not None and len(classes) > 2 and "_ovo" in (name or "") and rows.weights is not None:
        raise InputError(f"{name} takes no weights. Try scoring='roc_auc_ovr', or leave out the weights.")


def check_folds(scoring: Scoring, rows: Rows, classes: NDArray[Any] | None, folds: Folds) -> list[Notice]:
    """Refuse folds on which no candidate could have a score."""
    if scoring.name == "r2" and min(map(len, folds.tests)) < 2:
        raise InputError(
            "r2 is undefined on a fold of one row. Pass scoring='neg_mean_squared_error', or use fewer folds."
        )
    if rows.weights is not None and not all(rows.weights[test].any() for test in folds.tests):
        raise InputError("All the test rows of a fold have the weight 0. Drop the rows that have no weight.")
    if classes is None:
        return []
    notices = []
    if scoring.positive is not None:
        notices.append(Notice(f"{scoring.name} takes {scoring.positive!r} as the positive class."))
    codes = rows.labels[1]
    totals = np.bincount(codes)
    needs_all = scoring.name in (BY_RANK | BY_PROBABILITY) - {"neg_brier_score"}
    for fold, test in enumerate(folds.tests if needs_all else ()):
        counts = np.bincount(codes[test], minlength=len(classes))
        if counts[code := counts.argmin()]:
            continue
        raise InputError(
            f"{scoring.name} needs every class in every fold, but fold {fold + 1} of {len(folds)} tests no row of the "
            f"class {classes.tolist()[code]!r}, which has {counted(totals[code], 'row')}. "
            "Use fewer folds or stratified ones, merge rare classes, or score by accuracy."
        )
    if len(folds) < len(rows) and (rare := classes[totals < len(folds)]).size and len(folds) <= totals.max():
        notices.append(Notice(f"Some folds cannot test these classes, which have too few rows: {listing(rare)}."))
    return notices
