"""Which columns play which part, whether a formula or the options said so."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pareback.core.arrays import BoolArray, Feature, FloatArray
from pareback.core.errors import InputError
from pareback.data.column import Column, Kind, combinations
from pareback.data.identifiers import has_long_numbers
from pareback.data.loading import load_table
from pareback.data.table import Table
from pareback.objectives.regression.formula.random_terms import RandomTerm
from pareback.objectives.regression.formula.terms import Coding, Specification, Term, Variable


class Role(NamedTuple):
    """A part that a column may play. `Regression` has an option of the same name, unless only a formula gives it."""

    #: The field of `Design` that its values fill. None if the family reads them.
    field: str | None = None
    #: Whether it holds numbers, of which several columns add up. Otherwise they are labels, which combine.
    numeric: bool = False
    several: bool = False
    #: Whether it cannot be negative, and a zero leaves the row out.
    weight: bool = False
    #: Whether its column may be a candidate too, where `features` names it.
    also_feature: bool = False
    streams: bool = False
    #: Whether scoring a model on other rows needs it.
    scores: bool = True

    @property
    def is_labels(self) -> bool:
        return self.several and not self.numeric


ROLES = {
    "target": Role(streams=True),
    "event": Role(),
    "entry": Role("entry", numeric=True),
    "trials": Role("trials", numeric=True, weight=True),
    "weights": Role("weights", numeric=True, weight=True, also_feature=True, streams=True),
    "frequency_weights": Role("counts", numeric=True, weight=True, streams=True),
    "offset": Role("offset", numeric=True, several=True, also_feature=True, streams=True),
    "strata": Role("strata", several=True),
    "groups": Role("groups", several=True, scores=False),
    "sampling_weights": Role("sampling", numeric=True, weight=True, also_feature=True),
    "sampling_strata": Role("sampling_strata", several=True, also_feature=True, scores=False),
    "imputation": Role(),
    "random": Role(several=True, scores=False),
    # The columns of random slopes stay candidates. The role only leaves out the rows that lack them.
    "random_slopes": Role(scores=False),
}


@dataclass
class Roles:
    """The columns that are not candidates."""

    table: Table
    columns: dict[str, list[Column]] = field(default_factory=dict)
    #: How to compute each from the table. Values that were given beside the table have no entry.
    variables: dict[str, list[Variable]] = field(default_factory=dict)
    #: How many imputations the table stacks, with each row's copies together.
    imputations: int = 1
    random_terms: list[RandomTerm] = field(default_factory=list)

    @property
    def counts(self) -> FloatArray | None:
        """Each row's frequency weight, if there are any."""
        return self.columns["frequency_weights"][0].values if "frequency_weights" in self.columns else None

    def give(self, role: str, given: Any) -> None:
        """Take an option: a column's name or position, or a value for each row."""
        short = isinstance(given, list | tuple) and len(given) < self.table.n_rows
        for each in given if short and _are_names(role, given) else [given]:
            if role == "random" and isinstance(each, str) and set(each) & set("|/:") and not self.table.has(each):
                raise InputError(
                    f"`random` takes the names of columns, and {each!r} is none. Write lme4's terms in the `formula`, "
                    "as in 'y ~ . + (1 | site / plot)'."
                )
            if isinstance(each, str | int | np.integer):
                self.add(role, Variable.of(self.table.find(each, role if role == "target" else f"{role} column")))
            elif each is not None:
                self._give_values(role, each if isinstance(each, Column) else column_beside(self.table, role, each))

    def add(self, role: str, variable: Variable) -> None:
        """A variable that both a formula and an option name counts once."""
        if all(variable.label != other.label for other in self.variables.get(role, ())):
            self._append(role, variable.column(self.table, self.counts))
            self.variables.setdefault(role, []).append(variable)

    def add_random(self, term: RandomTerm) -> None:
        """A term that is given twice counts once."""
        if all(term.notation != other.notation for other in self.random_terms):
            self.random_terms.append(term)
        for variable in (each for each in term.variables if each.sources):
            self.add("random", variable)
        for name in (*term.slopes.plain, *(name for each in term.slopes.variables for name in each.sources)):
            self.columns.setdefault("random_slopes", []).append(self.table.column(name))

    def sources(self, features_named: bool = False) -> list[Feature]:
        """The table's columns that the roles read, and that so are no candidates."""
        roles = (role for role in self.variables if not (features_named and ROLES[role].also_feature))
        return [name for role in roles for each in self.variables[role] for name in each.sources]

    def computed(self) -> dict[str, list[Variable] | None]:
        """The `variables` that score other rows, with None for a role that cannot be computed from their table."""
        whole = {role: some for role, some in self.variables.items() if len(some) == len(self.columns[role])}
        return {role: whole.get(role) for role in self.columns if ROLES[role].scores}

    def complete(self, used: BoolArray | None) -> tuple[dict[str, Column], dict[str, Any]]:
        """The first column of each role, and the fields of `Design` that the roles fill, on the rows `used`."""
        first, filled = {}, {}
        for role, all_ in self.columns.items():
            columns = all_ if used is None else [each.take(used) for each in all_]
            first[role], values = columns[0], [each.values for each in columns]
            if name := ROLES[role].field:
                filled[name] = np.add.reduce(values) if ROLES[role].numeric else combinations(values)
        return first, filled

    def _give_values(self, role: str, column: Column) -> None:
        """`weights=frame["w"]` means `weights="w"`, so that the column is no candidate."""
        own = self.table.column(column.name) if column.name in self.table.names else None
        if own and own.levels == column.levels and np.array_equal(own.values, column.values, equal_nan=True):
            self.add(role, Variable.of(column.name))
        else:
            self._append(role, column)

    def _append(self, role: str, column: Column) -> None:
        if role in self.columns and not ROLES[role].several:
            raise InputError(f"The formula names another {role}, {column.name!r}. Leave out `{role}`.")
        if column.values.ndim > 1:
            raise InputError(f"The {role} must be one column, but {column.name} gives several.")
        if column.kind is Kind.CATEGORY and ROLES[role].numeric:
            raise InputError(
                f"The {role} must be numbers, but {column.name!r} holds text, such as {column.levels[0]!r}."
            )
        if ROLES[role].is_labels and has_long_numbers(column):
            raise InputError(f"The labels in {column.name!r} have too many digits to be told apart. Give them as text.")
        self.columns.setdefault(role, []).append(column)


def main_effects(table: Table, roles: Roles, features: Any, exclude: Any) -> Specification:
    """Each candidate column as a term of its own."""
    names, left_out = table.candidates(features, exclude, roles.sources(features is not None))
    return Specification(Coding(names, {name: Term.of(name) for name in table.special(names)}), left_out)


def column_beside(table: Table, role: str, values: Any) -> Column:
    """Values that were given in place of a column's name. They are matched to the rows by position."""
    label = getattr(values, "name", None)
    if getattr(values, "shape", ())[1:] == (1,):
        label, values = next(iter(getattr(values, "columns", ())), None), np.asarray(values)[:, 0]
    if np.ndim(values) != 1:
        raise InputError(f"The {role} must be a column's name, or a flat array with one value for each row.")
    if len(values) != table.n_rows:
        raise InputError(f"The {role} has {len(values):,} values for {table.n_rows:,} rows. Give one for each row.")
    name = label if isinstance(label, str) and label else "y" if role == "target" else role
    return load_table({name: values}).column(name)


def _are_names(role: str, given: list[Any] | tuple[Any, ...]) -> bool:
    return (ROLES[role].several or len(given) == 1) and all(isinstance(name, str) for name in given)
