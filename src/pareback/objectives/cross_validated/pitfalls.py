"""What would make a cross-validated score mislead: a rare class, an ID that repeats, or a leak of the target."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import ColumnTransformer

from pareback.core.arrays import Feature, FloatArray
from pareback.core.errors import Notice
from pareback.data.identifiers import id_names
from pareback.data.leaks import leak_notices
from pareback.data.table import RowGroups, Table
from pareback.engine.observations import parts_a_group
from pareback.objectives.cross_validated.estimators import (
    final_step,
    is_estimator,
    is_search,
    parameters_of,
    parts_of,
    steps_of,
)
from pareback.objectives.cross_validated.folds import Folds
from pareback.objectives.cross_validated.learner import Learner
from pareback.objectives.cross_validated.rows import as_numbers, is_table, take_columns
from pareback.objectives.cross_validated.scorers import own_scoring

#: A class is rare if it has under this share of the weight of the commonest.
_RARE = 0.2
#: With fewer rows of a class for each fold, a resample of them could leave a fold with none, and so with no AUC.
_LEAST_FOR_AUC = 3
#: The parameters by which scikit-learn and the boosting libraries are told of categorical columns.
_DECLARING = re.compile(r"(.*__)?cat(egorical)?_(feature|column)s?")


def rare_class(learner: Learner) -> str | None:
    """If the estimator's own score is accuracy and a class is rare, the start of a sentence that says so."""
    rows, classes, estimator = learner.rows, learner.classes, learner.estimator
    if classes is None or learner.score_params:
        return None
    while is_search(final := final_step(estimator)[1]):
        if final.scoring is not None:
            return None  # The user chose it.
        estimator = final.estimator
    weights = np.bincount(rows.labels[1], rows.weights)
    rarest = int(np.where(weights > 0, weights, np.inf).argmin())
    if weights[rarest] >= _RARE * weights.max() or own_scoring(estimator, rows, classes).name != "accuracy":
        return None
    share = f"{100 * weights[rarest] / weights.sum():.2g}% of the {'rows' if rows.weights is None else 'weight'}"
    return f"The class {classes.tolist()[rarest]!r} has {share}, so accuracy can hardly see it"


def scoring_for_rare_class(learner: Learner, folds: Folds) -> str | None:
    """The name of a score that sees a rare class on these folds, if there is one.

    AUC comes first since it needs no calibration. By log loss, an overconfident model is worse than none at all.
    """
    codes = learner.rows.labels[1]
    totals = np.bincount(codes)
    tested = np.array([np.bincount(codes[test], minlength=len(totals)) for test in folds.tests])
    is_always_trained = all(np.bincount(codes[train], minlength=len(totals)).all() for train, _ in folds)
    has_probabilities, is_binary = hasattr(learner.estimator, "predict_proba"), len(totals) == 2
    # With no probabilities, a few rows must do for AUC: balanced accuracy is flat while the class is never predicted.
    is_enough = totals.min() >= _LEAST_FOR_AUC * min(len(folds), 10) or not has_probabilities
    if is_always_trained and tested.all() and is_enough:
        if is_binary and (has_probabilities or hasattr(learner.estimator, "decision_function")):
            return "roc_auc"
        if has_probabilities:
            return "roc_auc_ovr"
    if is_always_trained and is_binary and has_probabilities:
        return "neg_brier_score"
    # On a fold of one class, balanced accuracy is accuracy.
    return "balanced_accuracy" if (np.count_nonzero(tested, axis=1) > 1).any() else None


def declared_categories(learner: Learner) -> list[Feature]:
    """The columns of a table that have a categorical type, or that the estimator is told to treat as categories."""
    X, features = learner.rows.X, learner.rows.features
    dtypes = nw.from_native(X, eager_only=True).schema.dtypes()
    named = set(_declared_to(learner))
    return [
        feature
        for at, (feature, dtype) in enumerate(zip(features, dtypes, strict=True))
        if dtype in (nw.Categorical, nw.Enum) or feature in named or at in named
    ]


def _declared_to(learner: Learner) -> Iterator[Any]:
    """The names and positions of the columns that an encoder is given, or that a parameter calls categorical."""
    steps = steps_of(learner.estimator)
    for part in filter(is_estimator, parts_of(learner.estimator)):
        parameters = parameters_of(part) | (learner.fit_params if part is steps[-1] else {})
        lists = [value for key, value in parameters.items() if _DECLARING.fullmatch(key)]
        for _, step, columns in part.transformers if isinstance(part, ColumnTransformer) else ():
            lists += [columns] * any(type(each).__name__.endswith("Encoder") for each in steps_of(step))
        for columns in lists:
            entries = np.ravel(columns.removeprefix("name:").split(",") if isinstance(columns, str) else columns)
            # After the first step, a position is no longer that of a feature.
            if entries.dtype.kind in "OU" or (entries.dtype.kind in "biu" and part is steps[0]):
                listed = (np.flatnonzero(entries) if entries.dtype == bool else entries).tolist()
                yield from (each for each in listed if isinstance(each, str | int))


def repeating_ids(table: Table, names: Iterable[Feature]) -> list[RowGroups]:
    """Those of these columns that look like an ID which several rows share."""
    # `repeating_id` looks at one column alone when all the others are called used.
    others = ([other for other in table.names if other != name] for name in id_names(list(names)))
    return list(filter(None, map(table.repeating_id, others)))


def split_id_notices(ids: list[RowGroups], folds: Folds, remedy: str) -> list[Notice]:
    """A warning for each ID that has rows on both sides of a fold."""
    return [
        Notice(
            f"{name!r} looks like an ID, and rows with the same one are on both sides of the folds. So the score "
            f"holds for more rows of the same IDs, and may be far too good for new ones. For those, {remedy}.",
            serious=True,
        )
        for name, codes in ids
        if any(parts_a_group(codes, train, test) for train, test in folds)
    ]


def leak_warnings(learner: Learner) -> list[Notice]:
    """Warnings that name the features which predict a target perfectly. Being missing counts as a level."""
    rows, features = learner.rows, learner.rows.features
    if learner.kind not in ("classifier", "regressor"):
        return []
    if learner.classes is not None:
        targets = [(rows.labels[1].astype(float), True)]
    else:
        outcomes = np.asarray(rows.y).reshape(len(rows), -1).T
        are_classes = learner.kind == "classifier"
        targets = [((pd.factorize(y)[0] if are_classes else y).astype(float), are_classes) for y in outcomes]
    if rows.finite or sparse.issparse(rows.X):
        X = rows.X if rows.numbers is None else rows.numbers
        return leak_notices(
            features, X if X.dtype.kind == "f" else X.astype(float), np.arange(len(features)), {}, targets
        )
    whole: dict[int, FloatArray] = {}
    factors, notices = {}, []
    for at, feature in enumerate(features):
        column = take_columns(rows.X if rows.numbers is None else rows.numbers, np.array([at]))
        if (numbers := as_numbers(column if is_table(column) else pd.DataFrame(column).infer_objects())) is None:
            factors[at] = _level_codes(column)
        elif (present := np.isfinite(numbers[:, 0])).all():
            whole[at] = numbers[:, 0]
        elif present.any():
            cut = [(y[present], is_classes) for y, is_classes in targets]
            notices += leak_notices([feature], numbers[present].astype(float), np.zeros(1, np.intp), {}, cut)
    X = np.array(list(whole.values()), dtype=float).reshape(len(whole), len(rows)).T
    return leak_notices(features, X, np.array(list(whole), dtype=np.intp), factors, targets) + notices


def _level_codes(column: Any) -> Any:
    """A code for each distinct value of a table with one column. Cells that cannot be hashed all count as distinct."""
    cells = nw.from_native(column, eager_only=True)[:, 0].to_numpy() if is_table(column) else column[:, 0]
    try:
        return pd.factorize(cells, use_na_sentinel=False)[0]
    except (TypeError, ValueError):
        return np.arange(len(cells))
