"""A table and a model's name as an objective, with preprocessing and folds to suit. This is the flag --model."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import discriminant_analysis, ensemble, linear_model, naive_bayes, neighbors, svm
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from pareback.core.arrays import Feature, FloatArray
from pareback.core.errors import InputError, Notice, counted, listing, one_of, whole_number
from pareback.core.provenance import DataSummary, class_counts
from pareback.data.codes import code_notices
from pareback.data.eligibility import REPEATING_ID
from pareback.data.identifiers import id_names, is_subject_name
from pareback.data.layouts import file_layouts
from pareback.data.loading import load_table
from pareback.data.table import Column, Kind, RowGroups, Table
from pareback.objectives.cross_validated.estimators import BOOSTERS
from pareback.objectives.cross_validated.learner import Learner
from pareback.objectives.cross_validated.model_input import InputColumn, ModelInput
from pareback.objectives.cross_validated.objective import CrossValidated
from pareback.objectives.cross_validated.pitfalls import repeating_ids
from pareback.objectives.cross_validated.problem import CrossValidatedProblem
from pareback.objectives.cross_validated.rows import read_weights
from pareback.objectives.cross_validated.splitting import splitter_for

#: The most distinct numbers that a classifier takes for classes.
_MOST_CLASSES = 20


def _optional(library: str, prefix: str, **parameters: Any) -> tuple[Any, Any]:
    """Functions that make the regressor and the classifier of a library that may not be installed."""

    def make(kind: str) -> Any:
        try:
            module = import_module(library)
        except ImportError as error:
            raise InputError(f"This model needs {library}: pip install {library}. ({error})") from error
        return getattr(module, prefix + kind)(**parameters)

    return partial(make, "Regressor"), partial(make, "Classifier")


#: Each model's regressor and classifier.
_ESTIMATORS: dict[str, tuple[Any, Any]] = {
    "linear": (linear_model.LinearRegression, None),
    "ridge": (linear_model.Ridge, linear_model.RidgeClassifier),
    "logistic": (None, lambda: linear_model.LogisticRegression(tol=1e-8, max_iter=1000)),
    "lda": (None, discriminant_analysis.LinearDiscriminantAnalysis),
    "naive-bayes": (None, naive_bayes.GaussianNB),
    "knn": (neighbors.KNeighborsRegressor, neighbors.KNeighborsClassifier),
    "svm": (lambda: TransformedTargetRegressor(svm.SVR(), transformer=StandardScaler()), svm.SVC),
    "forest": (ensemble.RandomForestRegressor, ensemble.RandomForestClassifier),
    "boosting": (ensemble.HistGradientBoostingRegressor, ensemble.HistGradientBoostingClassifier),
    "lightgbm": _optional("lightgbm", "LGBM", verbose=-1),
    "xgboost": _optional("xgboost", "XGB", enable_categorical=True),
    "catboost": _optional("catboost", "CatBoost", verbose=0, allow_writing_files=False),
}
MODELS = tuple(_ESTIMATORS)
_TREES, _BY_DISTANCE = ("forest", "boosting", *BOOSTERS), ("knn", "svm")
#: The most levels that boosting takes natively.
_MOST_NATIVE_LEVELS = 255
#: The most rounds of boosting, when early stopping is to say how many.
_MOST_ROUNDS = 1000
#: The level that stands for a gap, for CatBoost.
_MISSING = "(missing)"


@dataclass(eq=False, repr=False, kw_only=True)
class TableObjective(CrossValidated):
    """A `CrossValidated` that also knows what reading its table found."""

    summary: DataSummary
    notices: list[Notice]
    #: The rows in use, and the name of the column for each of "target", "groups column" and the other roles.
    table: Table
    roles: dict[str, Feature]
    #: How X was made from the table.
    whole_input: ModelInput
    #: As given to `from_table`.
    missing: str
    seed: int

    _to_split_ids, _to_join_ids = "", "name the column in `groups`"

    def prepare(self) -> CrossValidatedProblem:
        problem = super().prepare()
        data = replace(self.summary, hash=problem.data.hash)
        # Release 0.2.0 left out an ID that its file declares a category, kept a column such as Subject, and took
        # the finest of several IDs.
        is_declared = any(self.table.column(name).stored_as_category for name in id_names(problem.features))
        if is_declared or any(map(is_subject_name, data.left_out)) or len(id_names(list(data.left_out))) > 1:
            problem.newer_defaults |= {"features", "estimator", "data", "settings", "folds"}
        return replace(problem, data=data, notices=self.notices + problem.notices, whole_input=self.whole_input)

    def _ids(self, learner: Learner) -> tuple[RowGroups | None, list[RowGroups]]:
        features = learner.rows.features
        return self.table.repeating_id([*features, *self.roles.values()]), repeating_ids(self.table, features)

    def _splitter(self, count: int, stratified: bool, grouped: bool) -> Any:
        timed = "time column" in self.roles
        return splitter_for(count, stratified, grouped or self.groups is not None, timed, self.seed)

    def test_rows(self, source: Any, **reading: Any) -> tuple[tuple[Any, ...], NDArray[Any] | None]:
        """Another table's X, y and weights, read as this one's were; and its groups or times, if it has them.

        A feature's new level counts as missing.
        """
        names, target = tuple(self.X.columns), self.roles["target"]
        roles = {role: name for role, name in self.roles.items() if role in ("target", "weights column")}
        schemas = self.table.schemas([*names, *roles.values()])
        table = load_table(source, **reading, schemas=schemas)
        found = {name: table.find(name, "column") for name in schemas}
        features = tuple(found[name] for name in names)
        roles = {role: found[name] for role, name in roles.items()}
        used = _usable_rows(table, features, roles, self.missing)[0]
        X, outcome = self.whole_input.read(used), used.column(found[target])
        y = outcome.codes_in(schemas[target].levels) if outcome.kind is Kind.CATEGORY else outcome.values
        if is_classifier(self.estimator):
            known, first = np.unique(self.table.column(target).values, return_index=True)
            if not np.isin(y, known).all():
                raise InputError(f"The test rows' {target!r} has classes that the model has not seen. Recode them.")
            y = self.y[first[known.searchsorted(y)]]
        ids = self.table.repeating_id([*names, *self.roles.values()])
        together = self.roles.get("groups column", self.roles.get("time column", ids.name if ids else None))
        groups = used.column(together).values if together is not None and used.has(together) else None
        return (X, y, _weights(used, roles.get("weights column"))), groups


def from_table(
    table: Table,
    target: Feature,
    model: str,
    *,
    features: Iterable[Feature] | None = None,
    exclude: Iterable[Feature] | None = (),
    scoring: str | None = None,
    cv: int = 5,
    groups: Feature | None = None,
    time: Feature | None = None,
    weights: Feature | None = None,
    missing: str = "impute",
    early_stopping: float | None = None,
    seed: int = 0,
    fast: bool = True,
) -> TableObjective:
    """The objective for one of `MODELS`. `target`, `groups`, `time` and `weights` name columns.

    Args:
        cv: The number of folds. They are shuffled by `seed`, and stratified for classes.
        groups: Rows that share a value stay on one side of each fold.
        time: Each fold trains on the past alone.
        missing: For a feature's missing values: "impute" (within each fold), "drop" (the rows) or "error".
        early_stopping: As for `CrossValidated`. The model may then take up to 1,000 rounds.
    """
    one_of("model", model, MODELS)
    one_of("way to treat missing values", missing, ("impute", "drop", "error"))
    if groups is not None and time is not None:
        raise InputError("Folds keep either groups whole or time in order. Give `groups` or `time`, not both.")
    given = {"target": target, "groups column": groups, "time column": time, "weights column": weights}
    roles = {role: table.find(name, role) for role, name in given.items() if name is not None}
    names, left_out = _candidates(table, features, exclude, roles.values())
    used, notices = _usable_rows(table, names, roles, missing)
    columns = {role: used.column(name) for role, name in roles.items()}
    y, classify = _read_target(columns["target"], model)
    X, together = _suited(used.to_pandas(names), model), columns.get("groups column") or columns.get("time column")
    special, (labels, codes) = used.special(names), np.unique(y, return_inverse=True)
    categories = [column for column in special.values() if column.kind is Kind.CATEGORY]
    if model not in _TREES:  # A tree can split codes apart.
        notices += code_notices(plain := [name for name in names if name not in special], used.matrix(plain))
    task = f"classification of {len(labels)} classes"
    whole_input = _model_input(used, X, model)
    if model == "xgboost" and classify and labels.tolist() != list(range(len(labels))):
        y, whole_input = codes, replace(whole_input, classes=tuple(labels.tolist()))
        notices.append(Notice(f"XGBoost numbers the classes from 0, in the order {listing(labels)}."))
    return TableObjective(
        _named_estimator(model, classify, X, categories, whole_number("seed", seed), early_stopping is not None),
        X,
        y,
        cv=cv,
        seed=seed,
        scoring=scoring,
        groups=together.values if together else None,
        early_stopping=early_stopping,
        table=used,
        roles=roles,
        whole_input=whole_input,
        missing=missing,
        sample_weight=_weights(used, roles.get("weights column")),
        fast=fast,
        summary=DataSummary(
            source=table.source.name if table.source else None,
            target=str(roles["target"]),
            model=f"{model} ({task if classify else 'regression'})",
            n_rows_read=table.n_rows,
            kinds={name: column.description for name, column in special.items()},
            left_out=left_out,
            classes=class_counts(labels, codes) if classify else {},
        ),
        notices=table.notices + notices,
    )


def _candidates(table: Table, *options: Any) -> tuple[tuple[Feature, ...], dict[Feature, str]]:
    """`Table.candidates`, but a repeating ID is a feature if its file declares it a category."""
    names, left_out = table.candidates(*options)
    declared = {name for name, why in left_out.items() if why == REPEATING_ID and table.column(name).stored_as_category}
    features = declared.union(names)
    return tuple(filter(features.__contains__, table.names)), {k: v for k, v in left_out.items() if k not in declared}


def _usable_rows(
    table: Table, names: tuple[Feature, ...], roles: dict[str, Feature], missing: str
) -> tuple[Table, list[Notice]]:
    """The rows to use, in time order if there is one, and notices of those that were dropped or have gaps."""
    gaps = {name: absent for name in (*roles.values(), *names) if (absent := table.column(name).missing).any()}
    if gaps and missing == "error":
        raise InputError(f"Values are missing in {listing(gaps)}. Fill them in, or set missing='impute' or 'drop'.")
    dropping = [name for name in gaps if missing == "drop" or name in roles.values()]
    complete, notices = np.ones(table.n_rows, dtype=bool), []
    for name in dropping:
        complete &= ~gaps.pop(name)
    if not complete.any():
        raise InputError(f"Every row lacks a value in one of {listing(dropping)}. Name the emptiest in `exclude`.")
    if dropping:
        notices.append(Notice(f"Dropped {counted(int((~complete).sum()), 'row')} with no {listing(dropping)}."))
    if kept := [name for name, absent in gaps.items() if absent[complete].any()]:
        notices.append(Notice(f"Rows that lack {listing(kept)} were kept. Each fold learns how to treat the gaps."))
    rows = complete.nonzero()[0]
    if "time column" in roles:
        rows = rows[table.matrix([roles["time column"]])[rows, 0].argsort(kind="stable")]
    return table.take(rows), notices


def _weights(table: Table, name: Feature | None) -> FloatArray | None:
    return None if name is None else read_weights(table.matrix([name]), table.n_rows, f"The weights column {name!r}")


def _read_target(column: Column, model: str) -> tuple[NDArray[Any], bool]:
    """The target's values as the model takes them, and whether they are classes."""
    regressor, classifier = _ESTIMATORS[model]
    values = np.unique(column.values)
    if len(values) < 2:
        raise InputError(f"The target {column.name!r} never varies, so there is nothing to predict.")
    if column.kind is Kind.CATEGORY:
        if len(values) > max(_MOST_CLASSES, len(column.values) / 2):
            raise InputError(
                f"The target {column.name!r} is text with {len(values):,} values in {len(column.values):,} rows, so "
                "it names rows and not classes. Choose another target."
            )
        if classifier is None:
            raise InputError(f"The target {column.name!r} holds classes, which {model} cannot fit. Try logistic.")
        return np.array(column.levels)[column.values], True
    if classifier is None or (regressor is not None and len(values) > 2):
        return column.values, False
    whole = bool((values == values.round()).all())
    if len(values) > 2 and not (whole and len(values) <= _MOST_CLASSES):
        raise InputError(
            f"The target {column.name!r} is a number with {len(values):,} values, but {model} needs classes. "
            "Try model='linear', or name it in `categorical`."
        )
    # Of the labels 1 and 2, scikit-learn would take the lower as positive. Of texts, the last is.
    if whole and not (len(values) == 2 and values[0] == 1):
        return column.values.astype(np.int64), True
    return np.char.mod("%.15g", column.values), True


def _suited(X: Any, model: str) -> Any:
    """X with its categories as the model takes them. It may change X."""
    if model == "catboost":  # It takes a missing number, but no missing category.
        for name in X.select_dtypes("category"):
            X[name] = X[name].astype(object).fillna(_MISSING).astype(str).astype("category")
    return X


def _model_input(table: Table, X: Any, model: str) -> ModelInput:
    """How other tables are made into one like X, which came from `table`."""
    schemas, columns = table.schemas(tuple(X.columns)), []
    # An imputer knows only the columns that had gaps.
    medians = {} if model in _TREES else X.select_dtypes("number").dropna(axis=1).median().to_dict()
    for at, (name, cells) in enumerate(X.items()):
        is_filled = model == "catboost" and schemas[name].kind is Kind.CATEGORY
        fill = _MISSING if is_filled else medians.get(name)
        columns.append(replace(InputColumn.of(name, at, cells), schema=schemas[name], fill=fill))
    layouts = file_layouts(table.source, table.reading)
    return ModelInput(container="pandas", columns=tuple(columns), width=len(columns), layouts=layouts)


def _numbered(X: Any) -> Any:
    """Saved models hold this function by its name."""
    return X.set_axis([f"x{at}" for at in range(X.shape[1])], axis=1)


def _named_estimator(model: str, classify: bool, X: Any, categories: list[Column], seed: int, stops_early: bool) -> Any:
    """The model, after whatever steps it needs to fill gaps, encode `categories` and scale the columns of X."""
    final = _ESTIMATORS[model][classify]()
    key = {name: name if isinstance(name, str) else position for position, name in enumerate(X.columns)}
    if model in _TREES:
        final.set_params(random_state=seed)
    if stops_early and model in ("boosting", *BOOSTERS):
        final.set_params(**{"max_iter" if model == "boosting" else "n_estimators": _MOST_ROUNDS})
    if model == "catboost":
        return final.set_params(cat_features=[key[column.name] for column in categories])
    if model in BOOSTERS:
        # LightGBM or XGBoost refuses these signs, and LightGBM takes a space for an underscore.
        names = {str(name).replace(" ", "_") for name in X.columns}
        is_refused = len(names) < X.shape[1] or any(re.search(r'[][{}<":,\r\n]', name) for name in names)
        return make_pipeline(FunctionTransformer(_numbered), final) if is_refused else final
    if model == "boosting" and all(len(column.levels) <= _MOST_NATIVE_LEVELS for column in categories):
        return final
    numbers = X.drop(columns=[column.name for column in categories])
    gaps = [] if model in _TREES else numbers.columns[numbers.isna().any()].tolist()
    # Scaling a level's indicator would put the rows of a rare level far from all others.
    scale_apart = model in _BY_DISTANCE and bool(categories or gaps)
    branches = []
    if gaps:
        imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
        filler = make_pipeline(StandardScaler(), imputer) if scale_apart else imputer
        branches.append(("gaps", filler, [key[name] for name in gaps]))
    if categories:
        encoder = _one_hot(categories, drop="first" if model in ("linear", "lda") else "if_binary")
        branches.append(("levels", encoder, [key[column.name] for column in categories]))
    steps = [ColumnTransformer(branches, remainder=StandardScaler() if scale_apart else "passthrough")] * bool(branches)
    if model not in _TREES and not scale_apart:
        steps.append(StandardScaler())
    if model == "naive-bayes" and branches:
        final.set_params(var_smoothing=0.1)  # An indicator that is constant within a class would decide alone.
    return make_pipeline(*steps, final) if steps else final


def _one_hot(columns: list[Column], drop: str) -> Any:
    """An encoder for which missing is a level. Every fold gets the same levels, so that all can share one matrix."""
    levels = []
    for column in columns:
        seen: list[Any] = [column.levels[code] for code in np.unique(column.values[~column.missing])]
        levels.append([*seen, np.nan] if column.missing.any() else seen)
    return OneHotEncoder(categories=levels, drop=drop, handle_unknown="ignore", sparse_output=False)
