"""The recursive search beside Boruta, the best known way to rid a model of noise.

The real tables are those of `bench_recursive.py`. Columns whose names begin with "decoy" are noise. Boruta takes only
numbers, so it gets categories as codes. Quality is the loss of the same model, refitted to each side's features, on
rows that neither side saw. pareback's time includes its cross-validated scores and its final model.

Each task is drawn five times. XGBoost and the forest are slower, so they use the first draw alone, unless
PAREBACK_SPLITS says how many.
"""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.feature_selection import RFECV
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer

import pareback as pb
from benchmarks.bench_recursive import SLOW_SPLITS, Outcome, as_codes, model_for, real_table, warm_up
from benchmarks.harness import Check, Row, Skip, timed, warm
from benchmarks.workloads import few_signals

#: Each task's training rows. The rest are held out.
TASKS = {"rare_spam": 1500, "ames": 1200, "few_cells": 300, "dna": 1000, "copies": 1000, "weak": 1000}
SEEDS, NOISE_TABLES = 5, 40


def small_model(library, regression=False):
    model = model_for(library, regression).set_params(n_estimators=50)
    if library == "LightGBM":
        model.set_params(num_leaves=8, max_bin=63, force_col_wise=True, random_state=None)
    return model.set_params(max_leaves=8, max_bin=63) if library == "XGBoost" else model


def copies(rng):
    """Eight signals of falling strength, each measured five times over, and forty decoys."""
    signals = rng.standard_normal((6000, 8))
    measured = signals.repeat(5, axis=1) + 0.05 * rng.standard_normal((6000, 40))
    y = signals @ np.linspace(1, 0.25, 8) + rng.standard_normal(6000)
    decoys = pd.DataFrame(rng.standard_normal((6000, 40))).add_prefix("decoy")
    return pd.DataFrame(measured).add_prefix("x").join(decoys), y


def weak(rng):
    """Ten weak signals of a 0/1 target, and ninety decoys."""
    X = rng.standard_normal((6000, 100))
    y = (0.3 * X[:, :10].sum(axis=1) + rng.logistic(size=6000) > 0).astype(int)
    return pd.DataFrame(X).rename(columns=lambda at: f"{'x' if at < 10 else 'decoy'}{at}"), y


def real(name, rng, seed):
    """A real table with a shuffled decoy of each column. The spam keeps a tenth of its positives."""
    X, y = real_table(name.rpartition("_")[2])
    if name == "rare_spam":
        rows = (y == 0) | (rng.random(len(y)) < 0.1)
        X, y = X[rows].reset_index(drop=True), y[rows]
    shuffler = np.random.default_rng(seed)
    decoys = {f"decoy_{label}": column.array.take(shuffler.permutation(len(X))) for label, column in X.items()}
    return X.join(pd.DataFrame(decoys)), y


class Task(NamedTuple):
    model: object
    X: pd.DataFrame
    y: np.ndarray
    X_held: pd.DataFrame
    y_held: np.ndarray

    @classmethod
    def draw(cls, library, name, seed):
        rng = np.random.default_rng(seed)
        X, y = copies(rng) if name == "copies" else weak(rng) if name == "weak" else real(name, rng, seed)
        X = X if library == "LightGBM" else as_codes(X)
        train, held = np.split(rng.permutation(len(X)), [TASKS[name]])
        return cls(small_model(library, name in ("ames", "copies")), X.iloc[train], y[train], X.iloc[held], y[held])

    @property
    def scoring(self):
        return "neg_log_loss" if is_classifier(self.model) else "neg_mean_squared_error"

    def recursive(self):
        objective = pb.CrossValidated(self.model, self.X, self.y, scoring=self.scoring)
        result = pb.select(objective, "recursive", progress=False)
        assert result.model is not None
        return list(result.selected)

    def boruta(self):
        try:
            from boruta import BorutaPy
        except ImportError:
            raise Skip("boruta is not installed") from None
        selector = BorutaPy(clone(self.model), n_estimators=50, max_iter=50, random_state=0)
        return list(self.X.columns[selector.fit(as_codes(self.X).to_numpy(float), self.y).support_])

    def outcome(self, search):
        seconds, names = timed(search, most=1)
        model = self.model if names else DummyClassifier() if is_classifier(self.model) else DummyRegressor()
        loss = -get_scorer(self.scoring)(clone(model).fit(self.X[names], self.y), self.X_held[names], self.y_held)
        return Outcome(seconds, loss, len(names), sum(name.startswith("decoy") for name in names))


def compare(library, seeds, targets=False):
    """A row for each task, then the means, on which any targets are set."""
    warm_up(small_model(library))
    means, ratios = [], []
    for name in TASKS:
        tasks = [Task.draw(library, name, seed) for seed in range(seeds)]
        pairs = [(task.outcome(task.recursive), task.outcome(task.boruta)) for task in tasks]
        means.append(np.mean(pairs, axis=0))
        ratios.append(np.mean([ours.loss / theirs.loss for ours, theirs in pairs]))
        ours, theirs = map(Outcome._make, means[-1])
        note = f"held-out loss {ratios[-1]:.3f} of the peer's; {ours.kept} against {theirs.kept}"
        work = "{}, {}, {:,} × {}".format(library, name, *tasks[0].X.shape)
        yield Row(work, "BorutaPy", theirs.seconds, ours.seconds, note=note)
    ours, theirs = map(Outcome._make, np.mean(means, axis=0))
    work = f"{library}, mean of {len(TASKS) * seeds} runs"
    yield Row(work, "BorutaPy", theirs.seconds, ours.seconds, 2 if targets else None, note="approximate")
    for figure, value, most in (
        ("held-out loss over the peer's", np.mean(ratios), 1.005),
        ("features over the peer's", ours.features / theirs.features, 0.9),
        (f"decoys kept (the peer's: {theirs.decoys:.2f})", ours.decoys, 0.5),
    ):
        yield Check(f"{work}: {figure}", f"{value:.3f}", *((f"at most {most}", value <= most) if targets else ()))


def lightgbm():
    return compare("LightGBM", SEEDS, targets=True)


def xgboost():
    return compare("XGBoost", SLOW_SPLITS)


def forest():
    return compare("random forest", SLOW_SPLITS)


def noise():
    """A coin flip, on tables of 300 rows and from 10 to 500 columns."""
    for name, model in ("LightGBM", small_model("LightGBM")), ("logistic regression", LogisticRegression()):
        kept = []
        for seed in range(NOISE_TABLES):
            rng = np.random.default_rng(seed)
            X, y = rng.standard_normal((300, (10, 50, 200, 500)[seed % 4])), rng.integers(2, size=300)
            objective = pb.CrossValidated(model, X, y, scoring="roc_auc")
            with warnings.catch_warnings(action="ignore", category=pb.SelectionWarning):
                kept.append(len(pb.select(objective, "recursive", progress=False).selected))
        work = f"{name}, {NOISE_TABLES} tables of pure noise: features kept"
        yield Check(work, f"{np.mean(kept):.2f}", "at most 0.5", np.mean(kept) <= 0.5)


def small():
    X, y, _ = few_signals(500, 8, "binomial", signals=3)
    for name, model in ("LightGBM", small_model("LightGBM")), ("logistic regression", LogisticRegression()):
        task = Task(model, X, y, None, None)
        peer_seconds, _ = warm(lambda task=task: RFECV(task.model, scoring=task.scoring).fit(X, y))
        yield Row(f"{name}, 500 × 8", "RFECV", peer_seconds, warm(task.recursive)[0], 1, note="approximate")


CASES = [lightgbm, xgboost, forest, noise, small]
