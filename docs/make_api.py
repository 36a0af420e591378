"""Write api.md from the docstrings and the `#:` comments of the public names: `python docs/make_api.py`."""

import inspect
import re
from functools import cached_property
from pathlib import Path

import pareback as pb
from pareback.core.errors import Notice
from pareback.core.provenance import DataSummary
from pareback.objectives.regression.model import RegressionModel
from pareback.results import average, checks, model_table, steps

CALLED = [
    *(pb.select, pb.Regression, pb.CrossValidated, pb.Expression, pb.Function),
    *(pb.Recursive, pb.Beam, pb.PlusMinus, pb.SequentialFeatureSelector),
    *(pb.stability, pb.assess, pb.validate, pb.average, pb.load),
]
RETURNED = [
    *(pb.Result, pb.Step, steps.CandidateScores, pb.Subset, RegressionModel),
    *(pb.Stability, pb.Assessment, pb.Validation, pb.Average),
    *(pb.InputError, pb.SelectionWarning, pb.SearchInterrupted),
]
RECORDS = {
    "Result.notices": Notice,
    "Result.data": DataSummary,
    "RegressionModel.table": model_table.Coefficient,
    "RegressionModel.term_tests": model_table.TermTest,
    "Average.models": average.RankedModel,
    "Stability.models": checks.ModelShare,
    "Stability.pairs": checks.Substitutes,
    "Stability.coefficients": checks.CoefficientSpread,
    "Assessment.folds": checks.OuterFold,
    "Assessment.curves": checks.Curves,
    "Curves.calibration": checks.CalibrationBin,
}
INTERNAL = {"defer", "origin"}
_FIELD = re.compile(r"((?:^    #: .*\n)*)^    ([a-z]\w*): ", re.MULTILINE)


def signature(callable_):
    parameters = [each for each in inspect.signature(callable_).parameters.values() if each.name != "self"]
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def prose(documented):
    """A Google-style docstring as Markdown."""
    text = re.sub(r"\n {8}\s*", " ", inspect.getdoc(documented) or "")
    text = re.sub(r"^    (\*{0,2}\w+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    text = re.sub(r"^(Args|Raises|Attributes|Returns):$", r"**\1**\n", text, flags=re.MULTILINE)
    return re.sub(r"^    ", "", text, flags=re.MULTILINE)


def as_sublist(text):
    return re.sub(r"\*\*(Returns|Raises)\*\*\n\n(- )?", r"- \1: ", text.replace("**Args**\n\n", ""))


def fields(kind):
    body = inspect.getsource(kind).partition("\n    def ")[0].split('"""')[-1]
    for comment, name in _FIELD.findall(body):
        yield name, " ".join(line.strip()[3:] for line in comment.splitlines())


def members(kind):
    """Its properties and documented methods, and those of its bases in pareback. A result's fields come first."""
    own = [each for each in kind.__mro__ if each.__module__.startswith("pareback.")]
    found = {name: ("", text) for each in own for name, text in fields(each) if kind not in CALLED}
    for name, member in (item for each in own for item in vars(each).items()):
        if isinstance(member, property | cached_property):
            found.setdefault(name, ("", prose(member)))
        elif inspect.isfunction(member) and member.__doc__:
            found.setdefault(name, (signature(member), as_sublist(prose(member))))
    for name, (parameters, text) in found.items():
        if not name.startswith("_") and name not in INTERNAL:
            yield f"- `{name}{parameters}`" + (re.sub(r"\n+", "\n  ", f": {text}") if text else "")


def record(place, kind):
    listed = ", ".join(f"`{name}`" + (f" ({text.rstrip('.')})" if text else "") for name, text in fields(kind))
    return f"| `{kind.__name__}` | `{place}` | {listed} |"


def page():
    parts = ["# API reference", "Made from the docstrings by `python docs/make_api.py`."]
    for each in CALLED:
        parts += [f"## {each.__name__}", f"`pareback.{each.__name__}{signature(each)}`", prose(each)]
        if each is pb.SequentialFeatureSelector:
            parts += ["**Methods**", "\n".join(members(each))]
    for each in RETURNED:
        parts += [f"## {each.__name__}", prose(each), "\n".join(members(each))]
    rows = [record(place, kind) for place, kind in RECORDS.items()]
    parts += ["## Records", "\n".join(["| record | in | fields |", "| --- | --- | --- |", *rows])]
    parts += ["## \\_\\_version\\_\\_", "The release, as text."]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
