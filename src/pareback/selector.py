"""`select` as a scikit-learn transformer."""

import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.feature_selection import SelectorMixin
from sklearn.metrics import check_scoring
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import check_is_fitted, validate_data

from pareback.core.arrays import BoolArray, Feature, IntArray
from pareback.core.errors import InputError, SelectionWarning, counted, listing, one_of, real_number, whole_number
from pareback.core.files import PathLike
from pareback.core.units import Groups, Names, Units
from pareback.engine.plan import Costs, Options, Size
from pareback.engine.run import Search
from pareback.objectives.cross_validated.estimators import is_composite, is_estimator
from pareback.objectives.cross_validated.objective import CrossValidated
from pareback.objectives.cross_validated.rows import as_numbers, is_table, labels_of, take_columns
from pareback.results.ranking import ranks
from pareback.results.result import Result, changes_of
from pareback.results.steps import Step
from pareback.searches.catalogue import find_search
from pareback.searches.recursive import Recursive
from pareback.selection import run_search, warn_about


class _AsInScikitLearn(CrossValidated):
    _mends_defaults = False


@dataclass(eq=False, repr=False)
class SequentialFeatureSelector(SelectorMixin, MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """A drop-in for scikit-learn's class of this name. It always keeps at least one feature.

    The options from `choose` to `callback` are those of `select`.

    Args:
        estimator: Any scikit-learn estimator or pipeline, set up for all the columns. It is never changed.
        n_features_to_select: A count, a fraction, `(low, high)` or "auto". "auto" is half of the features, unless
            `tol`, `choose`, `patience`, `max_cost` or `method="recursive"` is there to decide.
        tol: Stop before a move that improves on the last score by less than this. A negative one lets a backward
            search lose a little. It has no effect beside a fixed count or fraction.
        direction: "forward" or "backward".
        scoring: A name, a scorer, or None for the estimator's own `score`.
        cv: A number of folds, a splitter, or a list of (train, test) rows.
        n_jobs: Workers to refit on, as joblib counts them.
        method: Any search that `select` takes. It overrides `direction`.
        fast: False fits the estimator exactly as given, for every candidate.
        early_stopping: The share of each fit's training rows that steers a boosted model's stopping rule.

    Attributes:
        support_: The mask of the selected columns.
        ranking_: As RFE's: 1 for every selected column, and from 2 up for the others, the most useful first.
        n_features_to_select_: How many columns were selected.
        result_: The `Result`, with the whole path.
        n_features_in_: The number of columns seen by `fit`.
        feature_names_in_: Their names, if all are strings.
    """

    estimator: Any
    _: KW_ONLY
    n_features_to_select: Size | str = "auto"
    tol: float | None = None
    direction: str = "forward"
    scoring: Any = None
    cv: Any = 5
    n_jobs: int | None = None
    method: str | Search | None = None
    fast: bool = True
    early_stopping: float | None = None
    choose: str | None = None
    patience: int | None = None
    keep: Names | None = None
    start: Names | None = None
    feature_groups: Groups | None = None
    costs: Costs | None = None
    max_cost: float | None = None
    lazy: bool = False
    max_evaluations: int | None = None
    max_seconds: float | None = None
    checkpoint: PathLike | None = None
    progress: bool | None = None
    callback: Callable[[Step], object] | None = None

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Run the search.

        Args:
            X: An array, a sparse matrix or a table. A table reaches the estimator with its names and types.
            y: The target, or None for an estimator that needs none.
            **params: `groups` and `sample_weight`; or, with metadata routing on, whatever the estimator, the splitter
                and the scorer request.
        """
        one_of("direction", self.direction, ("forward", "backward"))
        dtype = "numeric" if is_estimator(self.estimator) and not is_composite(self.estimator) else None
        X = validate_data(
            self, X, skip_check_array=is_table(X), accept_sparse="csc", dtype=dtype, ensure_all_finite=False
        )
        passed = {name: getattr(self, name) for name in ("cv", "scoring", "fast", "early_stopping")}
        objective = _AsInScikitLearn(self.estimator, X, y, **passed, **self._metadata(params))
        problem, method = objective.prepare(), self.direction if self.method is None else self.method
        result = run_search(problem, method, self._options(problem.features, method))
        warn_about(result)
        selected = set(result.selected or self._stand_in(result))
        self.result_, self.support_ = result, np.array([feature in selected for feature in problem.features])
        self.n_features_to_select_, self._labels = len(selected), labels_of(X) or []
        return self

    @property
    def ranking_(self) -> IntArray:
        check_is_fitted(self)
        order = np.array(ranks(self.result_, changes_of(self.result_)))
        return np.where(self.support_, 1, order - order[self.support_].max() + 1)

    def transform(self, X: Any) -> Any:
        """The selected columns. A table that holds more than plain numbers stays a table."""
        check_is_fitted(self)
        # scikit-learn checks the order of names only if they are all strings.
        labels = labels_of(X) or []
        if labels != self._labels and set(labels) == set(self._labels):
            raise InputError("The columns of X must be in the same order as they were in fit. Reorder them.")
        if not is_table(X) or as_numbers(X) is not None:
            return super().transform(X)
        validate_data(self, X, skip_check_array=True, reset=False)
        return take_columns(X, self.get_support(indices=True))

    def get_metadata_routing(self) -> Any:
        """Where `fit` sends metadata: to the estimator's `fit`, the splitter and the scorer."""
        router = MetadataRouter(owner=type(self).__name__)
        router.add(estimator=self.estimator, method_mapping=MethodMapping().add(caller="fit", callee="fit"))
        if hasattr(self.cv, "split"):
            router.add(splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))
        scorer = check_scoring(self.estimator, scoring=self.scoring)
        return router.add(scorer=scorer, method_mapping=MethodMapping().add(caller="fit", callee="score"))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__") and not isinstance(self.estimator, type):
            inner = get_tags(self.estimator).input_tags
            # A pipeline's tags do not tell whether it imputes.
            tags.input_tags.allow_nan = inner.allow_nan or is_composite(self.estimator)
            tags.input_tags.sparse = inner.sparse
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "support_")

    def _get_support_mask(self) -> BoolArray:
        check_is_fitted(self)
        return self.support_

    def _stand_in(self, result: Result) -> list[Feature]:
        """The best-ranked feature, or group, for an answer that has none."""
        if not result.finished:
            raise InputError(f"The search stopped ({result.stop_reason}) before it had a feature. Give it more room.")
        order = ranks(result, changes_of(result))
        best = [feature for feature, rank in zip(result.features, order, strict=True) if rank == 1]
        text = f"No feature is better than noise. The selector must keep one, so it keeps {listing(best)}."
        warnings.warn(text, SelectionWarning, stacklevel=3)
        return best

    def _metadata(self, params: dict[str, Any]) -> dict[str, Any]:
        """The keywords of `fit`, as options of `CrossValidated`."""
        if not params or not get_config()["enable_metadata_routing"]:
            if others := sorted(params.keys() - {"groups", "sample_weight"}):
                raise InputError(
                    f"Passing {listing(others)} to fit is only supported if metadata routing is on: "
                    "call sklearn.set_config(enable_metadata_routing=True)."
                )
            return params
        routed = process_routing(self, "fit", **params)
        fit, score = dict(routed["estimator"]["fit"]), dict(routed["scorer"]["score"])
        split = dict(routed["splitter"]["split"]) if "splitter" in routed else {}
        options = {"groups": split.pop("groups", None), "fit_params": fit, "score_params": score, "split_params": split}
        if fit.get("sample_weight", 0) is score.get("sample_weight") and not is_composite(self.estimator):
            options["sample_weight"] = fit.pop("sample_weight")
            del score["sample_weight"]
        return options

    def _options(self, features: tuple[Feature, ...], method: str | Search) -> Options:
        """The parameters as options of `select`, read as scikit-learn's class reads them."""
        tol = None if self.tol is None else real_number("tol", self.tol)
        if tol is not None and tol < 0 and method == "forward":
            raise InputError("tol must be strictly positive when doing forward selection.")
        size: Size | None = self._size(total := len(Units(features, self.feature_groups)), method)
        if not isinstance(size, tuple):
            tol = None
        elif size[0] == 1 and self.max_cost is None and isinstance(find_search(method), Recursive):
            size = (0, size[1]) if size[1] < total else None  # It must be free to find that all are noise.
        # As in scikit-learn, a search that tol stopped answers with where it stands.
        stands = tol is not None and self.patience is None and method in ("forward", "backward")
        choose = self.choose or ("last" if stands else None)
        passed = {option.name: getattr(self, option.name) for option in fields(Options) if hasattr(self, option.name)}
        return replace(Options(**passed), size=size, tol=tol, tol_from_last=tol is not None, choose=choose)

    def _size(self, total: int, method: str | Search) -> Size:
        """The option `size` that `n_features_to_select` stands for, out of `total` features."""
        wanted = self.n_features_to_select
        if isinstance(wanted, tuple | list) and len(wanted) == 2:
            return _count(wanted[0], total), _count(wanted[1], total)
        if wanted == "auto":
            deciders = (self.tol, self.choose, self.patience, self.max_cost)
            decided = any(each is not None for each in deciders) or isinstance(find_search(method), Recursive)
            # scikit-learn makes total // 2 moves, so going backward it keeps the larger half.
            return (1, total) if decided else max(1, (total + (method == "backward")) // 2)
        if isinstance(wanted, Integral) and int(wanted) >= total:
            raise InputError(f"n_features_to_select must be < n_features, and X has {counted(total, 'feature')}.")
        return _count(wanted, total)


def _count(wanted: Any, total: int) -> int:
    if isinstance(wanted, Integral):
        return whole_number("n_features_to_select", wanted, 1)
    if not isinstance(wanted, Real) or not 0 < float(wanted) <= 1:
        raise InputError(
            f"n_features_to_select must be 'auto', a count, a fraction in (0, 1] or (low, high); not {wanted!r}."
        )
    return max(1, int(total * float(wanted)))
