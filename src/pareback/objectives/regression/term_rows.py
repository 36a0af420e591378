"""Which rows each of a model's terms has in a table: one for each level, and one for all the columns of a spline."""

from functools import partial
from itertools import product

import numpy as np

from pareback.core.text import number
from pareback.data.column import DAYS, Kind
from pareback.objectives.regression.formula.terms import Coding, Term, Variable
from pareback.objectives.regression.recipe import Recipe
from pareback.results.description import Description, Entry, TermRows


def term_rows(recipe: Recipe) -> Description:
    """All that the recipe tells, which is everything but counts, effects alone and curves."""
    coding, terms, start = recipe.coding, [], 0
    schemas = coding.schemas
    for name in coding.features:
        term = term_of(coding, name)
        first, *others = term.variables
        schema = None if others or first.transform else schemas.get(first.sources[0])
        unit = "" if schema is None else DAYS if schema.kind is Kind.DATE else schema.unit
        titles, has_gaps = tuple(map(_title, term.variables)), any(each.fills for each in term.variables)
        terms.append(TermRows(name, titles, _entries(term, start), unit, has_gaps=has_gaps))
        start += term.width()
    classes = () if recipe.family.one_equation else recipe.response.classes
    return Description(tuple(terms), tuple(f"{each} against {classes[0]}" for each in classes[1:]))


def term_of(coding: Coding, name: str | int) -> Term:
    return coding.terms.get(name) or Term.of(name)


def _title(variable: Variable) -> str:
    """A category goes by its column's name, since its rows show the levels and the reference."""
    name = variable.label if variable.transform else variable.sources[0]
    return name if isinstance(name, str) else f"x{name}"


def _entries(term: Term, start: int) -> tuple[Entry, ...]:
    """An interaction has a row for each combination of its variables' rows, but for their reference levels."""
    widths, entries = [len(names) for names in map(Variable.names, *term)], []
    for parts in product(*map(partial(_own_entries, is_crossed=len(widths) > 1), *term)):
        if len(parts) > 1 and any(part.kind == "reference" for part in parts):
            continue
        places = product(*(part.columns for part in parts))
        columns = tuple(start + int(np.ravel_multi_index(each, widths)) for each in places)
        kind = min((part.kind for part in parts), key=["curve", "number", "missing", "level", "reference"].index)
        entries.append(Entry(kind, " × ".join(part.label for part in parts if part.label), columns))
    return tuple(entries)


def _own_entries(variable: Variable, every_level: bool, is_crossed: bool) -> list[Entry]:
    """The rows of one variable, with their places among the columns of its `block`."""
    count = len(variable.names(every_level)) - len(variable.fills)
    if variable.levels:
        entries = [Entry("reference", level, ()) for level in variable.levels[:-count]]
        entries += [Entry("level", level, (at,)) for at, level in enumerate(variable.levels[-count:])]
    else:
        entries = [Entry("curve" if count > 1 else "number", "", tuple(range(count)))]
    for at, (name, fill) in enumerate(variable.fills.items(), count):
        whose = f"{name} " if is_crossed or len(variable.sources) > 1 else ""
        # A gap is filled in, so its indicator measures the difference from that value.
        shown = fill if isinstance(fill, str) else number(fill, 4)
        against = "" if variable.levels[:1] == (fill,) else f", against {shown}"
        entries.append(Entry("missing", f"{whose}missing{against}", (at,)))
    return entries
