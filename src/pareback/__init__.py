"""Sequential feature selection: any objective, any search, any constraint. Start at `select`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pareback.core.version import __version__

if TYPE_CHECKING:
    from pareback.averaging.average import average as average
    from pareback.core.errors import InputError as InputError
    from pareback.core.errors import SelectionWarning as SelectionWarning
    from pareback.loading import load as load
    from pareback.objectives.cross_validated.objective import CrossValidated as CrossValidated
    from pareback.objectives.expression.objective import Expression as Expression
    from pareback.objectives.function import Function as Function
    from pareback.objectives.regression.objective import Regression as Regression
    from pareback.resampling.assessment import assess as assess
    from pareback.resampling.stability import stability as stability
    from pareback.resampling.validation import validate as validate
    from pareback.results.average import Average as Average
    from pareback.results.checks import Assessment as Assessment
    from pareback.results.checks import Stability as Stability
    from pareback.results.checks import Validation as Validation
    from pareback.results.result import Result as Result
    from pareback.results.result import SearchInterrupted as SearchInterrupted
    from pareback.results.steps import Step as Step
    from pareback.results.steps import Subset as Subset
    from pareback.searches.beam import Beam as Beam
    from pareback.searches.floating import PlusMinus as PlusMinus
    from pareback.searches.recursive import Recursive as Recursive
    from pareback.selection import select as select
    from pareback.selector import SequentialFeatureSelector as SequentialFeatureSelector

# Names load on first use, so that `import pareback` loads no heavy library.
_HOMES = {
    "core.errors": ["InputError", "SelectionWarning"],
    "results.result": ["Result", "SearchInterrupted"],
    "results.steps": ["Step", "Subset"],
    "loading": ["load"],
    "results.checks": ["Assessment", "Stability", "Validation"],
    "objectives.cross_validated.objective": ["CrossValidated"],
    "objectives.expression.objective": ["Expression"],
    "objectives.function": ["Function"],
    "objectives.regression.objective": ["Regression"],
    "resampling.assessment": ["assess"],
    "resampling.stability": ["stability"],
    "resampling.validation": ["validate"],
    "averaging.average": ["average"],
    "results.average": ["Average"],
    "searches.beam": ["Beam"],
    "searches.floating": ["PlusMinus"],
    "searches.recursive": ["Recursive"],
    "selection": ["select"],
    "selector": ["SequentialFeatureSelector"],
}
_MODULE_OF = {name: module for module, names in _HOMES.items() for name in names}
__all__ = ["__version__", *sorted(_MODULE_OF)]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'pareback' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"pareback.{_MODULE_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
