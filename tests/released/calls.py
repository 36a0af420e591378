"""The calls whose checkpoints and results a release stored. A checkpoint knows this source, so never edit a call.

With a release installed, `python tests/released/calls.py` writes that release's folder. A folder is never remade.
"""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.model_selection import KFold

import pareback as pb

DIABETES = Path(__file__).parents[2] / "examples/diabetes.csv"
PENALTY = 0.25


class Shrunk(RegressorMixin, BaseEstimator):
    """Has no fast evaluator, and no parameter that a newer scikit-learn could add."""

    def __init__(self, alpha=1.0, random_state=None):
        self.alpha = alpha
        self.random_state = random_state

    def fit(self, X, y):
        print("scored")
        X, y = np.asarray(X), np.asarray(y)
        self.centre_, self.mean_ = X.mean(axis=0), y.mean()
        X = X - self.centre_
        self.coef_ = np.linalg.solve(X.T @ X + self.alpha * np.eye(X.shape[1]), X.T @ y)
        return self

    def predict(self, X):
        return (np.asarray(X) - self.centre_) @ self.coef_ + self.mean_


def worth(subset):
    print("scored")
    return sum((-1) ** each / (1 + each) for each in subset) - PENALTY * len(subset)


def table():
    return pd.read_csv(DIABETES)


def refitted(random_state=0, cv=3):
    data = table()
    X = data[["age", "bmi", "bp", "hdl"]]
    return pb.CrossValidated(Shrunk(random_state=random_state), X, data["progression"], cv=cv)


def wide():
    """Too many subsets for one table, and too little signal for bounds to finish at once."""
    numbers = np.random.RandomState(0).randint(-99, 99, size=(80, 35)).astype(float)
    return pb.Regression(numbers[:, 1:], numbers[:, 0], criterion="rss")


def regression():
    return pb.Regression(table(), "progression")


CALLS = []
PRICES = {"a": 1.0, "b": -2.0, "c": 0.5, "d": 3.0, "e": -0.25}


class Tariff:
    def __init__(self, rate):
        self.rate = rate

    @property
    def half(self):
        return self.rate / 2


def closure():
    """Reads a closure, globals, an array and an object, and keeps a log and a counter."""
    bonus, tariff, count = np.arange(6.0), Tariff(0.5), [0]

    def score(subset):
        print("scored")
        CALLS.append(subset)
        count[0] += 1
        return sum(PRICES[name] for name in subset) + bonus[len(subset)] - tariff.half * len(subset) ** 2 - PENALTY

    return pb.Function(score, list(PRICES))


def priced(log, prices, subset):
    print("scored")
    log.append(subset)
    return sum(prices[name] for name in subset)


class Leaning(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_, self.line_ = np.unique(y), Shrunk().fit(X, y)
        return self

    def decision_function(self, X):
        return self.line_.predict(X) - 0.5

    def predict(self, X):
        return self.classes_[(self.decision_function(X) > 0) * 1]


def rare_class():
    data = table()
    return pb.CrossValidated(Leaning(), data[["age", "bmi", "bp", "hdl"]], (data["progression"] > 280) * 1, cv=3)


def with_an_id(name, dtype):
    data = table()
    X = data[["age", "bmi", "bp"]].assign(**{name: pd.Series(np.arange(len(data)) % 20, dtype=dtype)})
    return pb.CrossValidated(Shrunk(), X, data["progression"], cv=3)


def many_refitted():
    numbers = np.random.RandomState(0).randint(-99, 99, size=(80, 21)).astype(float)
    return pb.CrossValidated(Shrunk(), numbers, numbers[:, :3].sum(axis=1) + np.arange(80) % 50, cv=2)


def weighted_cox():
    data = table()
    data = data.assign(event=np.arange(len(data)) % 4 > 0, weight=0.5 + np.arange(len(data)) % 3 / 2)
    options = {"event": "event", "weights": "weight", "criterion": "pvalue", "test": "wald"}
    return pb.Regression(data, "progression", ["age", "sex", "bmi", "bp", "hdl"], family="cox", **options)


#: For each kind: the call, the options that cut it short when it was stored, and those that finish it.
CHECKPOINTS = {
    "refitting": (lambda **given: pb.select(refitted(), **given), {"size": 3}, {"size": 1}),
    "unseeded": (lambda **given: pb.select(refitted(random_state=None), **given), {"size": 3}, {"size": 1}),
    "shuffled": (
        lambda **given: pb.select(refitted(cv=KFold(3, shuffle=True, random_state=1)), **given),
        {"size": 3},
        {"size": 1},
    ),
    "function": (lambda **given: pb.select(pb.Function(worth, 6), **given), {"size": 4}, {"size": 1}),
    "stability": (lambda **given: pb.stability(regression(), **given), {"resamples": 5}, {"resamples": 8}),
    "stability-refitting": (
        lambda **given: pb.stability(refitted(), size=3, **given),
        {"resamples": 2},
        {"resamples": 3},
    ),
    "exhaustive": (lambda **given: pb.select(wide(), "exhaustive", **given), {"max_evaluations": 3_000}, {}),
    "closure": (lambda **given: pb.select(closure(), **given), {"size": 3}, {"size": 1}),
    "arguments": (
        lambda **given: pb.select(pb.Function(partial(priced, [], PRICES), list(PRICES)), **given),
        {"size": 3},
        {"size": 1},
    ),
    "regression": (lambda **given: pb.select(regression(), **given), {"size": 8}, {"size": 3}),
    "recursive": (lambda **given: pb.select(refitted(), "recursive", **given), {"max_evaluations": 2}, {"size": 1}),
    "assessment": (lambda **given: pb.assess(refitted(), size=3, outer=3, **given), {"repeats": 1}, {"repeats": 2}),
    # The defaults of these calls changed after release 0.1.0.
    "weighted-cox": (lambda **given: pb.stability(weighted_cox(), **given), {"resamples": 5}, {"resamples": 8}),
    "repeating-id": (lambda **given: pb.select(with_an_id("store_id", int), **given), {"size": 3}, {"size": 1}),
    # The defaults of these calls changed after release 0.2.0.
    "rare-class": (lambda **given: pb.select(rare_class(), **given), {"size": 3}, {"size": 1}),
    "declared-id": (lambda **given: pb.select(with_an_id("store_id", "category"), **given), {"size": 3}, {"size": 1}),
    "subject": (lambda **given: pb.select(with_an_id("Subject", int), **given), {"size": 3}, {"size": 1}),
    "many-refitted": (
        lambda **given: pb.stability(many_refitted(), size=19, **given),
        {"resamples": 2},
        {"resamples": 3},
    ),
}


def on_chance_folds(**given):
    """Release 0.1.0 left these folds to chance, and stored them."""
    return pb.select(refitted(cv=KFold(3, shuffle=True)), size=2, **given)


def checked():
    result = pb.select(regression())
    result.stability, result.assessment = pb.stability(regression(), 20), pb.assess(regression())
    return result


def predictions(folder):
    """What each regression that is saved in a folder predicts for the first rows."""
    results = {path.stem: pb.load(path) for path in sorted(folder.glob("*.json"))}
    found = {}
    for name, result in results.items():
        if hasattr(result.model, "coefficients"):
            found[name] = result.model.predict(table()[:12]).reshape(12, -1)[:, -1]
    return pd.DataFrame(found)


def by_family(family, target, **options):
    data = table()
    data = data.assign(
        high=data["progression"] > 140,
        band=pd.qcut(data["progression"], 3, labels=["low", "middle", "high"]).astype(str),
        event=np.arange(len(data)) % 4 > 0,
        site=data["ldl"] // 20,
    )
    features = ["age", "sex", "bmi", "bp", "hdl"]
    return pb.select(pb.Regression(data, target, features, family=family, **options), "stepwise")


def averaged():
    result = by_family("gaussian", "progression")
    result.average = pb.average(result)
    return result


def many_levels():
    return pb.select(pb.Regression(table(), formula="progression ~ C(cholesterol) + bmi + age", family="poisson"))


RESULTS = {
    "expression": lambda: pb.select("3*x1*x2 - x3 + 4*x4"),
    "function": lambda: pb.select(pb.Function(worth, 6), "floating-backward", feature_groups={"pair": [0, 1]}),
    "refitting": lambda: pb.select(refitted(), lazy=True),
    "unfinished": lambda: pb.select(refitted(), max_evaluations=6),
    "exhaustive": lambda: pb.select(regression(), "exhaustive"),
    "checked": checked,
    "recursive": lambda: pb.select(refitted(), "recursive"),
    "formula": lambda: pb.select(pb.Regression(table(), formula="progression ~ bs(bmi, df=4) + age * bp + log(hdl)")),
    "binomial": lambda: by_family("binomial", "high", criterion="pvalue"),
    "multinomial": lambda: by_family("multinomial", "band"),
    "poisson": lambda: by_family("poisson", "progression"),
    "gamma": lambda: by_family("gamma", "progression", criterion="bic"),
    "cox": lambda: by_family("cox", "progression", event="event"),
    # These are new in release 0.3.0.
    "probit": lambda: by_family("binomial", "high", link="probit"),
    "clustered": lambda: by_family("gaussian", "progression", groups="site"),
    "mixed": lambda: pb.select(pb.Regression(table(), formula="progression ~ bmi + bp + hdl + (1 + bmi | age)")),
    "matched": lambda: by_family("binomial", "high", strata="site"),
    "averaged": averaged,
    "levels": many_levels,
}

if __name__ == "__main__":
    folder = Path(__file__).with_name(pb.__version__)
    folder.mkdir()
    for name, (call, short, _) in CHECKPOINTS.items():
        call(checkpoint=folder / f"{name}.db", **short)
    for name, call in RESULTS.items():
        call().save(folder / f"{name}.json")
    on_chance_folds(checkpoint=folder / "folds.sqlite").save(folder / "folds.json")
    predictions(folder).to_csv(folder / "predictions.csv", index=False)
