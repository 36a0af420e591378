"""A result and its fitted estimator in one skops file, which is opened without running any of its code.

skops rebuilds objects from JSON and arrays, and refuses types that it is not told to trust. By itself it trusts plain
values, arrays, ufuncs, and scikit-learn's estimators and losses, whose state it sets without calling them. `TRUSTED`
adds to those. But skops takes a trusted name in any role, so a file could have it *call* `lightgbm.Booster` with
arguments of its own, and that opens files and sockets. So each name is trusted only under the loaders that it needs.
"""

import io
import json
from collections.abc import Iterator
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import skops.io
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
        catboost.core.CatBoostClassifier catboost.core.CatBoostRegressor catboost.core.CatBoostRanker
        sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor
        sklearn.neighbors._kd_tree.KDTree sklearn.neighbors._ball_tree.BallTree
        sklearn.metrics._dist_metrics.EuclideanDistance64 sklearn.metrics._dist_metrics.ManhattanDistance64
        sklearn.compose._column_transformer.make_column_selector
        sklearn.calibration._CalibratedClassifier sklearn.calibration._SigmoidCalibration
        sklearn.neural_network._stochastic_optimizers.AdamOptimizer
    """,
    "TreeNode": "sklearn.tree._tree.Tree",
    "DictNode": "sklearn.utils._bunch.Bunch collections.OrderedDict",
    "DTypeNode": "numpy.dtype",
    "TypeNode": "builtins.object collections.OrderedDict",
    # Functions are looked up, and are called on new rows.
    "FunctionNode": "sklearn.utils.validation.check_array pareback.objectives.cross_validated.presets._numbered",
    "PartialNode": "functools.partial",
}
_USES = {(name, loader) for loader, names in _BY_LOADER.items() for name in names.split()}
TRUSTED = sorted({name for name, _ in _USES})
#: Under older protocols, a loader reads other fields than the ones that are checked here.
_LEAST_PROTOCOL = 2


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
