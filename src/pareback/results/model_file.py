"""A result and its fitted estimator in one skops file, which is opened without running any of its code.

skops rebuilds objects from JSON and arrays, and refuses types that it is not told to trust. By itself it trusts plain
values, arrays, ufuncs, and scikit-learn's estimators and losses, whose state it sets without calling them. `TRUSTED`
adds to those. But skops takes a trusted name in any role, so a file could have it *call* `lightgbm.Booster` with
arguments of its own, and that opens files and sockets. So each name is trusted only under the loaders that it needs.
"""

import io
import json
from collections.abc import Iterator
from copy import copy
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import skops.io
from sklearn.pipeline import Pipeline
from skops.io.exceptions import UnsupportedTypeException

from pareback.core.errors import InputError, UnsavableModel, listing

#: The names that each of skops' loaders may be given. Saved files hold them, so none may ever be removed.
_BY_LOADER = {
    # This loader makes a bare instance, and hands it its state. A booster's goes to the library's own parser of
    # models, in C++. The others copy theirs, or build an interpolant from it.
    "ObjectNode": """
        lightgbm.sklearn.LGBMClassifier lightgbm.sklearn.LGBMRegressor lightgbm.sklearn.LGBMRanker
        lightgbm.basic.Booster
        xgboost.sklearn.XGBClassifier xgboost.sklearn.XGBRegressor xgboost.sklearn.XGBRanker xgboost.core.Booster
        xgboost.sklearn.XGBRFClassifier xgboost.sklearn.XGBRFRegressor
        catboost.core.CatBoostClassifier catboost.core.CatBoostRegressor catboost.core.CatBoostRanker
        sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor
        sklearn.neighbors._kd_tree.KDTree sklearn.neighbors._ball_tree.BallTree
        sklearn.metrics._dist_metrics.EuclideanDistance64 sklearn.metrics._dist_metrics.ManhattanDistance64
        sklearn.compose._column_transformer.make_column_selector
        sklearn.calibration._CalibratedClassifier sklearn.calibration._SigmoidCalibration
        sklearn.neural_network._stochastic_optimizers.AdamOptimizer
        sklearn.neural_network._stochastic_optimizers.SGDOptimizer
        sklearn.model_selection._split.KFold sklearn.model_selection._split.StratifiedKFold
        sklearn.model_selection._split.TimeSeriesSplit scipy.interpolate._bsplines.BSpline
    """,
    "TreeNode": "sklearn.tree._tree.Tree",
    "SparseMatrixNode": "scipy.sparse._csr.csr_matrix scipy.sparse._csr.csr_array",
    "DictNode": "sklearn.utils._bunch.Bunch collections.OrderedDict",
    "DTypeNode": "numpy.dtype",
    "TypeNode": "builtins.object collections.OrderedDict",
    # Functions are looked up, and are called on new rows.
    "FunctionNode": """
        sklearn.utils.validation.check_array pareback.objectives.cross_validated.presets._numbered
        scipy._lib.array_api_compat.numpy._aliases.asarray
    """,
    "PartialNode": "functools.partial",
}
_USES = {(name, loader) for loader, names in _BY_LOADER.items() for name in names.split()}
TRUSTED = sorted({name for name, _ in _USES})
#: Under older protocols, a loader reads other fields than the ones that are checked here.
_LEAST_PROTOCOL = 2


def without_searches(model: Any) -> Any:
    """The model, with each search for parameters replaced by the estimator that it found.

    A search holds scorers, which call any method that a file names, and distributions, which compile text as they load.
    Neither can be trusted, and predicting needs neither.
    """
    model = getattr(model, "best_estimator_", model)
    if isinstance(model, Pipeline):
        model = copy(model)
        model.steps = [(name, without_searches(step)) for name, step in model.steps]
    return model


def pack(contents: dict[str, Any]) -> bytes:
    """The file's bytes. Raises `UnsavableModel` unless `unpack` opens them again."""
    try:
        # The lightest level writes a forest in under half the time, and its file is a twentieth larger.
        data: bytes = skops.io.dumps(contents, compression=ZIP_DEFLATED, compresslevel=1)
        unpack(data)
    except (InputError, UnsupportedTypeException, AttributeError, TypeError, ValueError, RecursionError) as error:
        raise UnsavableModel(
            f"This model could not be opened again from a skops file. {str(error).rstrip('.')}. "
            "Save the result as JSON, or pickle it with its model."
        ) from error
    return data


def unpack(data: bytes) -> Any:
    """What `pack` was given. Raises `InputError`, before anything is built, if it holds a type that is not trusted."""
    with ZipFile(io.BytesIO(data)) as archive:
        schema = json.loads(archive.read("schema.json"))
    if schema["protocol"] < _LEAST_PROTOCOL:
        raise ValueError(f"skops protocol {schema['protocol']} is too old")
    refused = {name for name, loader in _uses(schema) if name in TRUSTED and (name, loader) not in _USES}
    refused |= set(skops.io.get_untrusted_types(data=data)) - set(TRUSTED)
    if refused:
        raise InputError(f"It holds types that are not trusted: {listing(sorted(refused))}.")
    return skops.io.loads(data, trusted=TRUSTED)


def _uses(state: Any) -> Iterator[tuple[str, str]]:
    """The name and the loader of every object in a part of the schema."""
    if isinstance(state, dict) and "__loader__" in state:
        yield f"{state.get('__module__')}.{state.get('__class__')}", str(state["__loader__"])
    for part in state.values() if isinstance(state, dict) else state if isinstance(state, list) else ():
        yield from _uses(part)
