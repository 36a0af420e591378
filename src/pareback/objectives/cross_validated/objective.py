"""The `CrossValidated` objective, which refuses before any search an estimator and rows that cannot work together."""

import inspect
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.utils import get_tags

from pareback.core.errors import InputError, Notice, listing, whole_number
from pareback.core.provenance import DataSummary, class_counts
from pareback.data.identifiers import id_names, is_subject_name
from pareback.data.loading import load_table
from pareback.data.table import RowGroups
from pareback.engine.problem import Objective
from pareback.objectives.cross_validated.boosting import check_early_stopping
from pareback.objectives.cross_validated.estimators import (
    changed_parameters,
    describe,
    final_step,
    fresh,
    innermost,
    is_composite,
    is_estimator,
    is_from_sklearn,
    is_plain,
    seeded,
    steps_of,
)
from pareback.objectives.cross_validated.folds import Folds
from pareback.objectives.cross_validated.global_seed import GlobalSeed
from pareback.objectives.cross_validated.learner import Learner
from pareback.objectives.cross_validated.offsets import offset_key, read_offset
from pareback.objectives.cross_validated.pipelines.encoding import is_affine
from pareback.objectives.cross_validated.pipelines.steps import NothingLeft
from pareback.objectives.cross_validated.pitfalls import (
    declared_categories,
    leak_warnings,
    rare_class,
    repeating_ids,
    scoring_for_rare_class,
    split_id_notices,
)
from pareback.objectives.cross_validated.problem import CrossValidatedProblem
from pareback.objectives.cross_validated.ranking import is_ranker, ndcg, read_queries, weights_by_row
from pareback.objectives.cross_validated.rows import (
    Rows,
    all_finite,
    converts_to_numbers,
    read_classes,
    read_rows,
    read_weights,
    take_columns,
)
from pareback.objectives.cross_validated.scorers import Scoring, check_folds, check_scoring, own_scoring, read_scoring
from pareback.objectives.cross_validated.splitting import check_groups, draw_folds, read_cv, splitter_for, takes_groups


@dataclass(eq=False, repr=False)
class CrossValidated(Objective):
    """Select by an estimator's mean score over folds, which are drawn once and shared by every candidate.

    Args:
        estimator: Any scikit-learn estimator or pipeline, set up for all the columns. Its column lists, as in a
            `ColumnTransformer`, are narrowed to each subset. It is never changed.
        X: An array, a sparse matrix, or a pandas, Polars or Arrow table. A table keeps its types.
        y: The target, or None for an estimator that needs none.
        cv: A number of folds, a splitter, or a list of (train, test) rows, as scikit-learn reads it. With a number,
            rows that share an ID such as `patient_id` stay in one fold, unless it is declared categorical.
        scoring: A name such as "roc_auc", a scorer, or None for the estimator's own `score`. Higher is better.
            Where that is accuracy and a class is rare, the default is AUC. A ranker's is NDCG by query.
        groups: A label for each row, for a splitter that keeps groups whole. For a ranker, the row's query.
        sample_weight: A weight for each row. It reaches the score and the fit of a pipeline's last step.
        fit_params: More keywords for the estimator's `fit`. Any with an entry for each row are split with the rows.
            A boosted model's `init_score`, `base_margin` or `baseline` also enters every prediction that is scored.
        score_params: The same for the scorer.
        split_params: More keywords for the splitter's `split`.
        early_stopping: The share of each fit's training rows to hold out for the stopping rule of LightGBM, XGBoost,
            CatBoost or `HistGradientBoosting`. They are whole groups, or the latest rows, if the folds are.
        fast: False fits the estimator exactly as given, for every candidate.
    """

    estimator: Any
    X: Any
    y: Any = None
    _: KW_ONLY
    cv: Any = 5
    scoring: Any = None
    groups: Any = None
    sample_weight: Any = None
    fit_params: Mapping[str, Any] | None = None
    score_params: Mapping[str, Any] | None = None
    split_params: Mapping[str, Any] | None = None
    early_stopping: float | None = None
    fast: bool = True

    #: How the user would split the rows of an ID, and how keep them together, as parts of notices.
    _to_split_ids: ClassVar[str] = " To split them, give `cv` a splitter."
    _to_join_ids: ClassVar[str] = "give the column as `groups`, with cv=GroupKFold(5)"
    #: False leaves the folds and the score as scikit-learn has them, and only warns where they mislead.
    _mends_defaults: ClassVar[bool] = True

    def prepare(self) -> CrossValidatedProblem:
        learner, split_params = self._learner(), dict(self.split_params or {})
        rows, queries = learner.rows, learner.queries
        ids, split_ids, newer_defaults = None, list[RowGroups](), set[str]()
        cv = self.cv = list(self.cv) if isinstance(self.cv, Iterator) else self.cv  # for the next search too
        if cv is None or isinstance(cv, Integral):
            count = whole_number("cv", 5 if cv is None else cv, 2)
            if cv and rows.groups is None and queries is None and not split_params:
                ids, split_ids = self._ids(learner)
            # Folds that parted the rows of one patient would reward a model for recognising the patient.
            if ids:
                rows, count = replace(rows, groups=ids.codes), min(count, int(ids.codes.max()) + 1)
            # Release 0.2.0 grouped by declared categories too, knew no name like Subject, and took the finest ID.
            is_new_id = ids and (is_subject_name(ids.name) or len(id_names(rows.features)) > 1)
            if is_new_id or (split_ids and self._mends_defaults):
                newer_defaults |= {"settings", "data", "folds"}
            cv = self._splitter(count, learner.classes is not None, ids is not None or queries is not None)
        cv = read_cv(cv, rows)
        if queries is not None and rows.groups is None and takes_groups(cv) and not split_params:
            rows = replace(rows, groups=queries)
        check_groups(cv, rows)
        folds = draw_folds(cv, rows, **split_params)
        scoring, notices = self._scoring(learner, folds)
        if scoring is not learner.scoring:
            learner, newer_defaults = replace(learner, scoring=scoring), newer_defaults | {"settings", "scoring"}
        if ids:
            text = f"Rows with the same {ids.name!r} stay together in every fold: it looks like an ID."
            notices.insert(0, Notice(text + self._to_split_ids))
        notices += split_id_notices(split_ids, folds, self._to_join_ids) + leak_warnings(learner)
        settings = {
            "class": "CrossValidated",
            "estimator": describe(self.estimator),
            "scoring": learner.scoring.label,
            "cv": f"{len(folds)} listed folds" if cv is folds else describe(cv),
            "groups": rows.groups is not None,
            "sample_weight": rows.weights is not None,
            "fast": bool(self.fast),
        }
        if self.early_stopping is not None:
            settings["early_stopping"] = float(self.early_stopping)
        target = getattr(self.y, "name", None)
        data = DataSummary(
            target=str(target) if target not in (None, "") else None,
            model=describe(final_step(self.estimator)[1]),
            n_rows_read=len(rows),
            kinds=rows.kinds,
            hash=rows.fingerprint(),
            classes={} if learner.classes is None else class_counts(*rows.labels),
        )
        problem = CrossValidatedProblem(
            features=rows.features,
            criterion=learner.scoring.criterion(len(folds)),
            settings=settings,
            n_rows=len(rows),
            data=data,
            notices=notices + check_folds(learner.scoring, rows, learner.classes, folds),
            learner=replace(learner, rows=rows),
            inferred_id=ids.name if ids else None,
            newer_defaults=frozenset(newer_defaults),
            cv=cv,
            split_params=split_params,
            folds=folds,
            originals=np.arange(len(rows)),
            given=(fresh(self.estimator), dict(self.fit_params or {})),
        )
        return problem.with_holdout()

    def _ids(self, learner: Learner) -> tuple[RowGroups | None, list[RowGroups]]:
        """The repeating ID whose rows are to stay together, if there is one; and those that are features instead."""
        if not id_names(learner.rows.features):
            return None, []
        table = load_table(self.X)
        features = declared_categories(learner) if self._mends_defaults else table.names
        return table.repeating_id(features), repeating_ids(table, features)

    def _scoring(self, learner: Learner, folds: Folds) -> tuple[Scoring, list[Notice]]:
        """The learner's score, or one that can see a rare class if that is accuracy by default; and what to say."""
        if self.scoring is not None or not (trouble := rare_class(learner)):
            return learner.scoring, []
        name = scoring_for_rare_class(learner, folds)
        if name and self._mends_defaults:
            text = f"{trouble}. The search goes by {name}; for accuracy, give scoring='accuracy'."
            return read_scoring(name, learner.classes), [Notice(text)]
        remedy = f"Give scoring={name!r}." if name else "Use folds that each test several classes."
        return learner.scoring, [Notice(f"{trouble}, and the selection may be arbitrary. {remedy}", serious=True)]

    def _splitter(self, count: int, stratified: bool, grouped: bool) -> Any:
        return splitter_for(count, stratified, grouped)

    def _learner(self) -> Learner:
        """Read and check everything but the folds."""
        kind = _estimator_kind(self.estimator)
        rows = read_rows(self.X, self.y, None, self.groups)
        if not rows.features:
            raise InputError("X has no columns to select from.")
        classes = read_classes(rows, kind)
        if classes is not None and (np.ndim(rows.y) > 1 or rows.y.dtype.kind == "O"):
            rows = rows.with_plain_labels()
            classes = rows.labels[0]
        scoring, queries = self.scoring, None
        fit_params, score_params = _copied(self.fit_params), _copied(self.score_params)
        booster, weights = innermost(self.estimator), self.sample_weight
        if self.early_stopping is not None:
            check_early_stopping(self.early_stopping, booster, fit_params)
        if key := offset_key(self.estimator, fit_params):
            fit_params[key] = read_offset(fit_params[key], self.estimator, len(rows))
        if is_ranker(booster):
            queries = read_queries(booster, fit_params, rows)
            weights = weights_by_row(weights, queries)
            if scoring is None and not score_params:
                scoring, score_params = ndcg, {"queries": queries}
        rows = replace(rows, weights=None if weights is None else read_weights(weights, len(rows)))
        scoring = own_scoring(self.estimator, rows, classes) if scoring is None else read_scoring(scoring, classes)
        if self.score_params and self.scoring is None:
            scoring = replace(scoring, name=None)  # Only the estimator's own method knows what they mean.
        check_scoring(scoring, self.estimator, rows, kind, classes)
        _check_columns(self.estimator, rows)
        config = get_config()
        if rows.weights is not None:
            _check_weights(self.estimator)
            config["enable_metadata_routing"] = False  # These weights go to the fit and the score unasked.
        learner = Learner(
            estimator=seeded(self.estimator),
            kind=kind,
            classes=classes,
            rows=rows,
            scoring=scoring,
            fit_params=fit_params,
            score_params=score_params,
            config=config,
            queries=queries,
            offset_key=key,
            global_seed=GlobalSeed(alike=is_plain(self.estimator) and scoring.name is not None),
        )
        if fit_params or not all(is_from_sklearn(it) and not changed_parameters(it) for it in steps_of(self.estimator)):
            try:
                # This checks each column that the estimator names, and refuses what cannot be narrowed.
                learner.narrow(np.arange(len(rows.features)), np.arange(len(rows)))
            except NothingLeft:
                raise InputError("The estimator drops or ignores every column. Give it some.") from None
        return learner


def _copied(parameters: Mapping[str, Any] | None) -> dict[str, Any]:
    """Copy any arrays and lists, against later changes. Callbacks and the like may have to stay the user's own."""
    given = (parameters or {}).items()
    return {key: copy(value) if hasattr(value, "ndim") or isinstance(value, list) else value for key, value in given}


def _estimator_kind(estimator: Any) -> str | None:
    """What the estimator calls itself, such as "classifier" or "regressor". Refuses what is no estimator."""
    if isinstance(estimator, type):
        raise InputError(f"estimator is a class. Pass an instance: {estimator.__name__}().")
    if not is_estimator(final_step(estimator)[1]):
        raise InputError(f"estimator must be a scikit-learn estimator, with fit and get_params; not {estimator!r}.")
    if not hasattr(estimator, "__sklearn_tags__"):
        return getattr(estimator, "_estimator_type", None)  # the older way to say it, as in CatBoost 1.2.8
    tags = get_tags(estimator)
    if tags.input_tags.pairwise:
        raise InputError("The columns of a precomputed kernel or distance matrix are not features. Pass the features.")
    kind: str | None = tags.estimator_type
    return kind


def _check_weights(estimator: Any) -> None:
    final = innermost(estimator)
    parameters = inspect.signature(final.fit).parameters
    if "sample_weight" not in parameters and all(each.kind is not each.VAR_KEYWORD for each in parameters.values()):
        raise InputError(f"{type(final).__name__} takes no sample_weight. Leave out the weights, or change the model.")


def _check_columns(estimator: Any, rows: Rows) -> None:
    """Refuse columns that the estimator is known to reject. A search would drop them just for failing."""
    if rows.finite:
        return
    *steps, final = steps_of(estimator)
    if not all(map(is_affine, steps)) or not is_from_sklearn(final) or is_composite(final):
        return
    tags, name = get_tags(final), type(final).__name__
    if tags.no_validation or tags.input_tags.string or getattr(final, "categorical_features", None) is not None:
        return
    if sparse.issparse(rows.X):
        if not tags.input_tags.sparse:
            raise InputError(f"{name} does not take sparse input. Pass X.toarray().")
        gaps = np.unique(np.searchsorted(rows.X.indptr, np.flatnonzero(~np.isfinite(rows.X.data)), "right") - 1)
    elif rows.numbers is not None:
        gaps = np.flatnonzero(~np.isfinite(rows.numbers).all(axis=0))
    else:
        columns = [np.asarray(take_columns(rows.X, np.array([at]))) for at in range(len(rows.features))]
        if text := [
            feature for feature, column in zip(rows.features, columns, strict=True) if not converts_to_numbers(column)
        ]:
            raise InputError(
                f"{name} takes only numbers, unlike the columns {listing(text)}. "
                "Put it in a pipeline after a ColumnTransformer that encodes them."
            )
        gaps = np.flatnonzero([not all_finite(column.astype(float)) for column in columns])
    if len(gaps) and not tags.input_tags.allow_nan:
        raise InputError(
            f"Input X contains NaN or infinity in the columns {listing(rows.features[at] for at in gaps)}, which "
            f"{name} does not take. Put it in a pipeline after a SimpleImputer, or drop those rows."
        )
