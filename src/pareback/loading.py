"""Opening a saved result."""

import json
from functools import partial
from pathlib import Path
from typing import Any, get_type_hints

from pareback.core.arrays import Feature
from pareback.core.errors import InputError
from pareback.core.files import PathLike
from pareback.core.units import Units
from pareback.results.codec import FORMAT, FORMAT_VERSION, checksum, decode
from pareback.results.description import Description
from pareback.results.inference import Inference
from pareback.results.model_table import ModelSummary
from pareback.results.ranking import Changes
from pareback.results.result import PLAIN_FIELDS, STEP_FIELDS, Result
from pareback.results.steps import CandidateScores, Step, Subset


def load(path: PathLike) -> Result:
    """Open a saved result, JSON or skops. Nothing in it is unpickled or run. It predicts as it did when saved."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    return _from_skops(data, path) if data.startswith(b"PK") else _from_json(data, path)


def _from_skops(data: bytes, path: PathLike) -> Result:
    from pareback.objectives.cross_validated.model_input import ModelInput
    from pareback.results.model_file import unpack

    try:
        contents = unpack(data)
        text, estimator = contents["result"].encode(), contents["estimator"]
        model_input = decode(json.loads(contents["input"]), ModelInput | None, str)
    except InputError as error:
        raise InputError(f"{path} is refused. {error}") from error
    except ImportError as error:
        raise InputError(f"The model in {path} needs {error.name}. Install it. ({error})") from error
    except Exception as error:  # Each library has errors of its own for a state that it cannot take.
        raise InputError(f"{path} is not a saved result, or is damaged ({type(error).__name__}: {error}).") from error
    result = _from_json(text, path)
    if estimator is not None:
        result._model, result._input = estimator, model_input
    return result


def _from_json(data: bytes, path: PathLike) -> Result:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a saved result: it is not complete JSON.") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f"{path} is not a saved result. Make one with --save or Result.save.")
    if (version := document.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. Upgrade pareback."
        )
    try:
        return _result(document)
    except (LookupError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({type(error).__name__}: {error}).") from error


def _result(document: dict[str, Any]) -> Result:
    """The inverse of `to_json`. A field that the document lacks takes its default."""
    by_text = {str(feature): feature for feature in document["features"]}
    read = partial(decode, feature_of=lambda key: by_text.get(key, key))
    hints, step_hints = get_type_hints(Result), get_type_hints(Step)
    plain = {name: read(document[name], hints[name]) for name in PLAIN_FIELDS if name in document}
    # Up to release 0.2.0, only the evaluator's description said these.
    plain.setdefault("refitted", plain["evaluator"].startswith("refitting"))
    plain.setdefault("approximate", "approximate" in plain["evaluator"] or plain["method"] == "recursive")
    if average := plain.get("average"):
        from pareback.objectives.regression.averaged_model import AveragedModel

        average._model = read(_unchanged(document["average"]["model"]), AveragedModel)
    units = Units(plain["features"])

    def step(record: dict[str, Any]) -> Step:
        survey = record["survey"] | {
            "action": record["action"],
            "scores": record["candidates"],
            "bounds": record["bounds"],
        }
        return Step(
            **{name: read(record[name], step_hints[name]) for name in STEP_FIELDS if name in record},
            _survey=read(survey, CandidateScores),
        )

    def subset(record: dict[str, Any]) -> Subset:
        subsets = read([record["features"], *record.get("ties", ())], tuple[tuple[Feature, ...], ...])
        mask, *ties = (units.mask(features, "subsets") for features in subsets)
        score, error = read(record["score"], float), read(record["standard_error"], float | None)
        return Subset(units, mask, score, error, ties)

    return Result(
        **plain,
        steps=tuple(map(step, document["steps"])),
        subsets={size: subset(record) for size, record in read(document["subsets"], dict[int, Any]).items()},
        _model=read(document["model"], _kind_of(document["model"])),
        _changes=read(document.get("changes"), Changes | None),
        _drops=read(document.get("drops"), CandidateScores | None),
        _inference=read(document.get("inference"), Inference | None),
        _description=read(document.get("description"), Description | None),
    )


def _unchanged(model: Any) -> Any:
    if checksum(model) != model.get("checksum"):
        raise ValueError("its model was changed after it was saved, so it could predict wrongly")
    return model


def _kind_of(model: Any) -> Any:
    """The class of a saved model. One of format 1 is tables only."""
    if model is None or not ("recipe" in model or "checksum" in model):
        return ModelSummary | None
    _unchanged(model)
    from pareback.objectives.regression.model import RegressionModel

    return RegressionModel
