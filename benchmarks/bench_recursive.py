"""The recursive search on real tables, beside what people prune such models with today.

The tables are `NAME.parquet` in the folder that PAREBACK_DATA names, each with a column `target`: spam (R's kernlab),
dna (mlbench; 1 is a splice junction), cells and ames (modeldata; the log of the price). Both sides get the same rows,
folds and estimator, with categories as codes. Quality is the loss on the 30% of the rows that neither side saw.

Each table is split three times. `step_one` and `exact` take minutes for each, so they use the first split alone,
unless PAREBACK_SPLITS says how many.
"""

import os
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.feature_selection import RFECV
from sklearn.metrics import get_scorer
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import pareback as pb
from benchmarks.harness import Check, Row, Skip, timed
from benchmarks.workloads import few_signals, with_decoys

TABLES = ("spam", "cells", "ames", "dna")
SPLITS, SLOW_SPLITS = 3, int(os.environ.get("PAREBACK_SPLITS", "1"))
#: A library's module, what its classes' names begin with, and their settings.
MODELS = {
    "LightGBM": ("lightgbm", "LGBM", {"num_leaves": 15, "importance_type": "gain", "n_jobs": 1, "verbose": -1}),
    "XGBoost": (
        "xgboost",
        "XGB",
        {
            "max_leaves": 15,
            "grow_policy": "lossguide",
            "learning_rate": 0.2,
            "importance_type": "total_gain",
            "n_jobs": 1,
        },
    ),
    "CatBoost": (
        "catboost",
        "CatBoost",
        {
            "n_estimators": 60,
            "depth": 4,
            "learning_rate": 0.2,
            "thread_count": 1,
            "verbose": 0,
            "allow_writing_files": False,
        },
    ),
    "random forest": ("sklearn.ensemble", "RandomForest", {"min_samples_leaf": 5, "max_features": "sqrt"}),
}


def model_for(library, regression=False):
    if library == "SVC":
        return make_pipeline(StandardScaler(), SVC())
    module, prefix, settings = MODELS[library]
    try:
        kind = getattr(import_module(module), prefix + ("Regressor" if regression else "Classifier"))
    except ImportError:
        raise Skip(f"{module} is not installed") from None
    return kind(**{"n_estimators": 40, "random_state": 0} | settings)


def real_table(name):
    path = Path(os.environ.get("PAREBACK_DATA", "data"), f"{name}.parquet")
    if not path.exists():
        raise Skip(f"{path.name} is not in the folder that PAREBACK_DATA names")
    frame = pd.read_parquet(path)
    return frame.drop(columns="target"), frame["target"].to_numpy()


def as_codes(frame):
    return frame.apply(lambda each: each if each.dtype.kind in "biuf" else each.astype("category").cat.codes)


class Job:
    """One split of one table, with a model."""

    def __init__(self, library, table, split, decoys=True, rows=None, one_fold=False):
        (frame, y), regression = real_table(table), table == "ames"
        frame = as_codes(frame)
        frame = with_decoys(frame, split) if decoys and table != "dna" else frame
        self.is_decoy = frame.columns.str.startswith("decoy")
        X, self.X_held, y, self.y_held = train_test_split(
            frame.to_numpy(float), y, test_size=0.3, random_state=split, stratify=None if regression else y
        )
        self.X, self.y, self.model = X[:rows], y[:rows], model_for(library, regression)
        splitter = (KFold if regression else StratifiedKFold)(5, shuffle=True, random_state=split)
        self.folds = list(splitter.split(self.X, self.y))[: 1 if one_fold else None]
        self.scoring = "neg_mean_squared_error" if regression else "accuracy" if library == "SVC" else "neg_log_loss"

    def select(self, method, size):
        objective = pb.CrossValidated(self.model, self.X, self.y, cv=self.folds, scoring=self.scoring)
        return list(pb.select(objective, method, size=size, progress=False).selected)

    def held_out_loss(self, columns):
        model = clone(self.model).fit(self.X[:, columns], self.y)
        return (self.scoring == "accuracy") - get_scorer(self.scoring)(model, self.X_held[:, columns], self.y_held)


class Outcome(NamedTuple):
    seconds: float
    loss: float
    features: float
    decoys: float

    @property
    def kept(self):
        return f"{self.features:.0f} features ({self.decoys:.1f} decoys)"


def outcome_of(job, search):
    seconds, columns = timed(search, most=1)
    return Outcome(seconds, job.held_out_loss(columns), len(columns), job.is_decoy[columns].sum())


def warm_up(model):
    X, y, _ = few_signals(200, 4, "binomial", signals=2)
    pb.select(pb.CrossValidated(model, X, y, cv=2), "recursive")


def compare(library, peer_name, peer, target, *, size=None, tables=TABLES, splits=SPLITS, most_loss=None, **options):
    """A row for each table, then the totals, on which the targets are set. Returns each side's mean outcome."""
    warm_up(model_for(library))
    means, work = [], f"{library} to {size} features" if size else library
    for table in tables:
        jobs = [Job(library, table, split, **options) for split in range(splits)]
        pairs = [
            [outcome_of(job, lambda job=job: job.select("recursive", size)), outcome_of(job, lambda job=job: peer(job))]
            for job in jobs
        ]
        means.append(np.mean(pairs, axis=0))
        ours, theirs = map(Outcome._make, means[-1])
        shape = "{:,} × {}".format(*jobs[0].X.shape)
        note = f"held-out loss {ours.loss:.4f} against {theirs.loss:.4f}; {ours.kept} against {theirs.kept}"
        yield Row(f"{work}, {table}, {shape}", peer_name, theirs.seconds, ours.seconds, note=note)
    ours, theirs = map(Outcome._make, np.mean(means, axis=0))
    work += f", mean of {len(tables) * splits} runs"
    yield Row(work, peer_name, theirs.seconds, ours.seconds, target, note="approximate")
    loss = np.mean([Outcome(*each[0]).loss / Outcome(*each[1]).loss for each in means])
    limit = (f"at most {most_loss}", loss <= most_loss) if most_loss else ()
    yield Check(f"{work}: held-out loss over the peer's", f"{loss:.3f}", *limit)
    return ours, theirs


def rfecv(step):
    return lambda job: (
        RFECV(job.model, step=step, cv=job.folds, scoring=job.scoring).fit(job.X, job.y).get_support(True)
    )


def backward(job):
    return job.select("backward", 10)


def boosted(library):
    ours, theirs = yield from compare(library, "RFECV(step=0.05)", rfecv(0.05), 3, most_loss=1.01)
    share = ours.features / theirs.features
    yield Check(f"{library}: features over the peer's", f"{share:.0%}", "at most 60%", share <= 0.6)
    yield Check(f"{library}: decoys kept", f"{ours.decoys:.1f}", "at most 2", ours.decoys <= 2)


def lightgbm():
    return boosted("LightGBM")


def xgboost():
    return boosted("XGBoost")


def catboost():
    def select_features(job):
        ((train, test),) = job.folds
        return clone(job.model).select_features(
            job.X[train],
            job.y[train],
            eval_set=(job.X[test], job.y[test]),
            features_for_select=list(range(job.X.shape[1])),
            num_features_to_select=15,
            steps=10,
            train_final_model=False,
            logging_level="Silent",
        )["selected_features"]

    return compare("CatBoost", "select_features(steps=10)", select_features, 1, size=15, most_loss=1, one_fold=True)


def forest():
    return compare("random forest", "RFECV(step=0.05)", rfecv(0.05), 2)


def svc():
    options = {"size": 10, "tables": TABLES[:2], "decoys": False, "rows": 600}
    return compare("SVC", "pareback's exact backward", backward, 20, **options)


def step_one():
    for library in ("LightGBM", "XGBoost"):
        yield from compare(library, "RFECV(step=1)", rfecv(1), 15, splits=SLOW_SPLITS)


def exact():
    options = {"size": 10, "tables": TABLES[:2], "splits": SLOW_SPLITS, "most_loss": 1.01, "decoys": False}
    return compare("LightGBM", "pareback's exact backward", backward, 40, **options)


def large():
    """Beside one cross-validation of the model with every column, which any search must pay."""
    (X, y, signals), model = few_signals(100_000, 300, "binomial"), model_for("LightGBM")
    warm_up(model)
    objective = pb.CrossValidated(model, X, y, scoring="neg_log_loss")
    seconds, result = timed(lambda: pb.select(objective, "recursive", progress=False), most=1)
    once, _ = timed(lambda: cross_val_score(model, X, y, scoring="neg_log_loss"), most=1)
    found = f"{len(result.selected)} features, with {np.isin(signals, result.selected).sum()} of the 15 signals"
    yield Row("LightGBM, 100,000 × 300", "one cross-validation", once, seconds, note=found)


CASES = [lightgbm, xgboost, catboost, forest, svc, step_one, exact, large]
