"""`LogisticRegression`: all the candidates of a fold are solved together, from the subset's own solution and Hessian.

The model that is scored is the optimum of the estimator's objective. Where there is none, as when unpenalised columns
separate the classes, the answer depends on the solver, and so the candidate is refitted.
"""

import warnings
from contextlib import suppress
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from pareback.core.arrays import FloatArray, IntArray
from pareback.core.protocol import ADD, DROP, Direction, Evaluator
from pareback.numerics.glm.binomial import Binomial
from pareback.numerics.glm.descent import settle_predictions
from pareback.numerics.glm.likelihoods import Likelihood, Multinomial
from pareback.numerics.glm.neighbourhood import Adds, Drops, Neighbourhood
from pareback.numerics.glm.newton import Model, Solution, newton
from pareback.numerics.glm.pruning import batch_size
from pareback.numerics.glm.screening import sparse_distances
from pareback.numerics.linalg.threads import threads_for
from pareback.objectives.cross_validated.estimators import Unsupported
from pareback.objectives.cross_validated.evaluators.fold_data import KEPT_CELLS, FoldRows, Training, class_moments
from pareback.objectives.cross_validated.evaluators.folded import BATCH_CELLS, FoldedEvaluator, FoldModel, FoldSolution
from pareback.objectives.cross_validated.evaluators.task import Task
from pareback.objectives.cross_validated.folds import Folds
from pareback.objectives.cross_validated.rows import take_rows

TAKES_SPARSE = True

_OF_THE_MODEL = {"penalty", "C", "l1_ratio", "fit_intercept", "intercept_scaling", "class_weight", "multi_class"}
_OF_THE_SOLVER = {"solver", "dual", "tol", "max_iter", "random_state", "verbose", "warm_start", "n_jobs"}
#: The least ridge, for each unit of weight, that keeps dependent columns apart in spite of rounding.
_FAINT = 1e-12
#: Beyond this many coefficients, a Hessian costs more time and memory than it saves.
_MOST_COEFFICIENTS = 4000
#: The most numbers to make dense for the columns of one sparse subset: 256 MiB.
_MOST_MADE_DENSE = 2**25
#: How far a decision value may lie from the optimum's.
_ERROR = 1e-8
#: A fit whose last step moves some log odds further than this is still on its way to infinity.
_LAST_STEP = 0.1
#: A test row with more leverage than this, times the training weight, lies where the training rows say nothing.
_MOST_LEVERAGE = 1e7
#: A Hessian of so few cells is quick to factor.
_SMALL_HESSIAN = 400**2
#: An unpenalised column that moves some log odds this far may be separating the classes. Newton's method can tell.
_FAR = 12.0


def build(task: Task) -> Evaluator:
    models = (_LogisticModel(task, fold) for fold in range(len(task.folds)))
    return FoldedEvaluator("logistic regression, candidates solved together", models, task)


class Settings:
    """What the estimator's parameters say of the model. Raises `Unsupported` if it is not one that is solved here."""

    def __init__(self, task: Training) -> None:
        parameters = task.parameters(_OF_THE_MODEL | _OF_THE_SOLVER)
        penalty = parameters.get("penalty", "deprecated")
        if penalty == "deprecated":  # From scikit-learn 1.8, l1_ratio and C say it all.
            penalty = None if parameters["C"] == np.inf else "l1" if parameters["l1_ratio"] else "l2"
        if penalty not in ("l2", None):
            raise Unsupported("an L1 or elastic-net penalty has no fast evaluator")
        liblinear = parameters["solver"] == "liblinear"
        scheme = "ovr" if liblinear else parameters.get("multi_class", "auto")
        if scheme == ("multinomial" if task.n_classes == 2 else "ovr"):
            raise Unsupported(f"the scheme {scheme!r} has no fast evaluator for {task.n_classes} classes")
        intercept = bool(parameters["fit_intercept"])
        #: 1 / C, or 0 with no penalty.
        self.ridge: float = 0.0 if penalty is None else 1 / parameters["C"]
        #: The value of the intercept's column; 0 if there is none.
        self.constant = intercept * float(parameters["intercept_scaling"] if liblinear else 1)
        #: Whether the intercept is free of the penalty. Only then does centring leave the model as it is.
        self.free_intercept = intercept and not liblinear


class FoldProblem:
    """The optimisation problem that the estimator poses on one fold.

    Columns are centred and scaled for the solver's sake, and each one's ridge is scaled to match.
    """

    def __init__(self, task: Training, fold: int, settings: Settings) -> None:
        self.task, self._fold, self._settings = task, fold, settings
        moments = class_moments(task, fold, task.weights(task.folds.train(fold), balances_weight=True))
        size = float(moments.totals.sum())
        mean, spread = moments.overall()
        mean += moments.origin
        zero, scale = task.scaling(fold)
        ridge = settings.ridge * scale**2
        # A constant column gets no coefficient if it is 0, or if the intercept does its work without a penalty.
        idle = (spread == 0) & (np.isclose(mean, zero, 1e-12, 0) | (settings.free_intercept and settings.ridge > 0))
        centre = mean if settings.free_intercept else zero
        spread += np.square(mean - centre) + ridge / size
        factor = np.where(idle, 0.0, 1 / np.sqrt(np.where(spread > 0, spread, 1.0)))
        self.train, self.test = FoldRows(task, fold, centre, factor, train=True), FoldRows(task, fold, centre, factor)
        self._centre, self._factor = centre, factor
        #: Each column's ridge in the data's own units, and in the solver's.
        self.given_ridge = ridge
        self.ridge: FloatArray = np.where(idle, size, ridge * factor**2)
        self.faint = _FAINT * size
        #: With no intercept, the first column is one of zeros.
        self.constant = float(settings.constant > 0)
        penalised = settings.ridge / settings.constant**2 if settings.constant else size
        self._constant_ridge = 0.0 if settings.free_intercept else penalised
        fits = len(task.folds) * len(task.y) * (task.n_classes + 2) <= KEPT_CELLS
        self._likelihood = self._new_likelihood() if fits else None

    def fit(self, columns: IntArray, start: FloatArray | None) -> tuple[Solution, FloatArray] | None:
        """The optimum and the test rows' design, or None if there is no optimum to vouch for.

        A faint ridge makes dependent columns solvable. It stays only if it changes no decision.
        """
        if len(columns) * (self.task.n_classes - 1) > _MOST_COEFFICIENTS:
            return None
        if sparse.issparse(self.task.X) and len(columns) * len(self.task.y) > _MOST_MADE_DENSE:
            return None
        fit, test = newton(self.model(columns, self.faint), start), self.test.design(self.constant, columns)
        lifted = np.concatenate([[0], np.maximum(self.faint - self.ridge[columns], 0)])
        sound = fit.converged and fit.spread < _LAST_STEP
        if lifted.any() and not _is_harmless(lifted, fit, test):
            fit = newton(self.model(columns), fit.coefficients)
            sound = fit.converged and not fit.separated
        return (fit, test) if sound else None

    def unscaled(self, coefficients: FloatArray) -> FloatArray:
        """From a fit of all the columns, each equation's intercept and slopes in the data's own units."""
        by_equation = coefficients.reshape(len(self._factor) + 1, -1).T
        slopes = by_equation[:, 1:] * self._factor
        return np.column_stack([by_equation[:, 0] * self.constant - slopes @ self._centre, slopes])

    def model(self, columns: IntArray, least_ridge: float = 0.0) -> Model:
        likelihood = self._likelihood or self._new_likelihood()
        ridge = np.concatenate([[self._constant_ridge], np.maximum(self.ridge[columns], least_ridge)])
        return Model(likelihood, self.train.design(self.constant, columns), ridge)

    def _new_likelihood(self) -> Likelihood:
        train, count = self.task.folds.train(self._fold), self.task.n_classes
        y, weights = self.task.y[train].astype(float), take_rows(self.task.weights(train, balances_weight=True), train)
        likelihood = Binomial(y, weights) if count == 2 else Multinomial(y, count, weights)
        likelihood.has_intercept = self._settings.free_intercept
        return likelihood


class _LogisticModel(FoldModel):
    def __init__(self, task: Task, fold: int) -> None:
        settings, self.folds, self._metric = Settings(task), slice(fold, fold + 1), task.metric(fold)
        self._problem = FoldProblem(task, fold, settings)
        rare = sparse.issparse(task.X) and settings.ridge > 0 and self._metric.signs is not None
        self.bounds_adds = rare and self._metric.stakes(self._metric.signs) is not None
        #: The last fit's coefficients by column, where the constant is -1. The next fit starts from them, which changes
        #: its time and not its answer.
        self._last: dict[int, FloatArray] = {}

    def solve(self, columns: IntArray) -> FoldSolution | None:
        last, keys = self._last, [-1, *columns.tolist()]
        start = np.concatenate([last[key] if key in last else 0 * last[-1] for key in keys]) if last else None
        if (found := self._problem.fit(columns, start)) is None:
            return None
        self._last = dict(zip(keys, found[0].coefficients.reshape(len(keys), -1), strict=True))
        return _LogisticSolution(self._problem, self._metric, columns, *found)


class _LogisticSolution(FoldSolution):
    """`test` holds the test rows of the fit's columns, which are the constant and then `columns`."""

    def __init__(self, problem: FoldProblem, metric: Any, columns: IntArray, fit: Solution, test: FloatArray) -> None:
        self._problem, self._metric, self.columns, self._fit = problem, metric, columns, fit
        self._test = Model(fit.model.likelihood, test)
        self.cells = BATCH_CELLS // batch_size(fit.point.eta.size)

    def losses(self) -> FloatArray:
        return self._losses_of(self._test.predict(self._fit.coefficients[None]))

    def price(self, direction: Direction, moves: IntArray) -> FloatArray:
        problem, fit, added = self._problem, self._fit, None
        if direction is DROP:
            near: Neighbourhood = Drops(fit, np.eye(len(self.columns) + 1)[moves + 1])
        else:
            near, added = Adds(fit, problem.train[moves], ridge=problem.ridge[moves]), problem.test[moves]
        decisions, drifts = settle_predictions(near, self._test, added, self._leverage, self._metric.by_label)
        is_unpenalised = direction is ADD and problem.ridge[moves].min() < problem.faint
        losses = np.full((1, len(moves)), np.nan)
        if (solved := drifts < (_FAR if is_unpenalised else np.inf)).any():
            losses[0, solved] = self._losses_of(decisions[solved])
        return losses

    @cached_property
    def _leverage(self) -> float:
        """The greatest spread that a step of length 1, by position, can give the predictor of any row."""
        return max(float(self._leverages(each.columns).max()) for each in (self._fit.model, self._test))

    def _leverages(self, columns: FloatArray) -> FloatArray:
        """That of each row. With more than two classes, two equations may move in opposite ways."""
        roots = self._fit.root.reshape(len(self._fit.root), len(columns), -1).transpose(2, 0, 1)
        squares = np.max([np.einsum("kn,kn->n", whitened := root @ columns, whitened) for root in roots], axis=0)
        return np.asarray(np.sqrt(squares) * min(len(roots), 2))

    def add_bounds(self, added: IntArray) -> FloatArray:
        """At best, a sparse column's own test rows come out perfect, and the others all move the right way."""
        problem, metric, test = self._problem, self._metric, self._test.columns
        decisions = self._fit.point.coefficients @ test
        if metric.by_label and not len(self.columns):  # The others all get one class, which may be either.
            decisions, hoped = 0 * decisions, self._losses_of(np.multiply.outer([1, -1], test)).min()
        else:
            distances = sparse_distances(self._fit, problem.train.entries, problem.given_ridge)
            # Rounded up to a few values, so that many columns share a score.
            levels, level_of = np.unique(np.exp2(np.ceil(3 * np.log2(distances.clip(1e-3))) / 3), return_inverse=True)
            # A little more covers rounding, and parts equal rows by more than a tie, as `tied_gain` assumes.
            more = 1e-9 * (1 + np.abs(decisions)) * test.any(axis=0)
            moves = (np.outer(np.where(levels < np.inf, levels + 1e-9, 0), self._leverages(test)) + more) * metric.signs
            hoped = np.where(levels < np.inf, self._losses_of((decisions + moves)[:, None]), -np.inf)[level_of]
            hoped += metric.tied_gain(test.T)
        stakes = np.bincount(problem.test.positions, metric.stakes(decisions), problem.task.X.shape[0])
        return np.asarray(hoped - stakes @ problem.task.X.astype(bool))[added]

    def _losses_of(self, decisions: FloatArray) -> FloatArray:
        """From predictors of the test rows, (candidates, equations, rows)."""
        decisions = decisions[:, 0] if decisions.shape[1] == 1 else by_class(decisions)
        return np.asarray(-self._metric.of_decisions(decisions))


def converge(model: Any, X: Any, y: NDArray[Any], sample_weight: FloatArray | None) -> None:
    """Put the optimum into a model that was fitted to these rows. Where there is none, its solver's answer stands."""
    rows = np.arange(len(y))
    training = Training(
        estimator=model,
        X=sparse.csc_array(X, dtype=float) if sparse.issparse(X) else np.asarray(X, dtype=float),
        y=model.classes_.searchsorted(np.ravel(y)),
        classes=model.classes_,
        folds=Folds(len(y), [rows[:1]], {0: rows}),
        sample_weight=sample_weight,
    )
    with suppress(Unsupported), threads_for(len(y) * X.shape[1] ** 2):
        settings = Settings(training)
        is_wide = X.shape[1] ** 2 > max(X.size, _SMALL_HESSIAN)
        if is_wide and _converges_by_products(model, settings, X, y, sample_weight):
            return
        problem = FoldProblem(training, 0, settings)
        if found := problem.fit(np.arange(X.shape[1]), None):
            coefficients = by_class(problem.unscaled(found[0].coefficients)[None])[0]
            model.intercept_, model.coef_ = coefficients[:, 0].copy(), coefficients[:, 1:].copy()


def _converges_by_products(model: Any, settings: Settings, X: Any, y: Any, weights: FloatArray | None) -> bool:
    """Try Newton's method without the Hessian, for data that is smaller than its Hessian."""
    if not settings.ridge or (settings.constant and not settings.free_intercept):
        return False
    trial = copy(model).set_params(solver="newton-cg", dual=False, tol=1e-12, max_iter=30, warm_start=True, verbose=0)
    trial.intercept_ = np.zeros(len(trial.coef_)) + trial.intercept_
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trial.fit(X.astype(float), np.ravel(y), weights)
    # These say that it ran out of steps, or that its line search failed.
    if any(issubclass(each.category, UserWarning | RuntimeWarning) for each in caught):
        return False
    model.coef_, model.intercept_ = trial.coef_, trial.intercept_
    return True


def by_class(values: FloatArray) -> FloatArray:
    """From (candidates, equations, …). With over two classes, scikit-learn has no reference class: they sum to 0."""
    if values.shape[1] == 1:
        return values
    values = np.concatenate([np.zeros_like(values[:, :1]), values], axis=1)
    return np.asarray(values - values.mean(axis=1, keepdims=True))


def _is_harmless(lifted: FloatArray, fit: Solution, test: FloatArray) -> bool:
    """Whether the test rows' decisions would be the same, and be determined, without the `lifted` part of the ridge."""
    tested = Model(fit.model.likelihood, test)
    bias = fit.model.penalty_gradient(fit.coefficients[None], lifted) @ fit.root.T @ fit.root
    if max(np.abs(tested.predict(bias)).max(), np.abs(fit.model.predict(bias)).max()) > _ERROR:
        return False
    by_column = fit.root.reshape(len(fit.root), len(test), -1)[..., 0]
    return bool(np.square(by_column @ test).sum(axis=0).max() * fit.model.likelihood.size < _MOST_LEVERAGE)
