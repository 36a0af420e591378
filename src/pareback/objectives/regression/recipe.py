"""How a model's columns come from a table. It holds no rows, and goes to JSON and back."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pareback.core.arrays import Feature, IntArray
from pareback.core.errors import InputError, listing
from pareback.data.layouts import Layouts, with_layout
from pareback.data.loading import load_table
from pareback.data.table import Table
from pareback.objectives.regression.families.registry import family_of
from pareback.objectives.regression.family import Family
from pareback.objectives.regression.formula.random_terms import RandomTerm
from pareback.objectives.regression.formula.terms import Coding, Variable
from pareback.objectives.regression.formula.text import readable_formula
from pareback.objectives.regression.response import Response


@dataclass(frozen=True, kw_only=True)
class Recipe:
    response: Response
    coding: Coding
    #: None if the target was given as an array.
    target: Variable | None
    #: The table's columns that have a role: the target, event, weights, offset, strata and random terms.
    response_columns: tuple[Feature, ...] = ()
    #: None if the offset was given as an array.
    offsets: list[Variable] | None = field(default_factory=list)
    #: The number of columns, if they go by position.
    n_positions: int | None = None
    #: Whether the table has a column called C.
    has_c: bool = False
    #: The sum of the two sides of `cbind`.
    trials: Variable | None = None
    #: The names of each role's columns.
    roles: dict[str, tuple[Feature, ...]] = field(default_factory=dict)
    #: As categories; None if one was given as an array.
    strata: list[Variable] | None = field(default_factory=list)
    #: For each of the design's strata, the position of its level in each of `strata`.
    stratum_levels: tuple[tuple[int, ...], ...] = ()
    random: tuple[RandomTerm, ...] = ()
    #: The options that the fitted file needed to be read, by its ending.
    layouts: Layouts = field(default_factory=dict)
    #: For Cox: what its survival probabilities mean, if other kinds of event may have been censored.
    competing_risks: str = ""

    @property
    def family(self) -> Family:
        return family_of(self.response)

    @property
    def notation(self) -> str:
        """The model as a reader would write it."""
        roles = {role: [f"x{n}" if isinstance(n, int) else n for n in names] for role, names in self.roles.items()}
        (left,) = roles["target"]
        if "event" in roles:
            left = f"Surv({', '.join([*roles.get('entry', ()), left, *roles['event']])})"
        elif "trials" in roles:
            left = f"cbind({left}, {roles['trials'][0].removeprefix(f'{left} + ')})"
        weights = " and ".join(name for role in roles if role.endswith("weights") for name in roles[role]) or None
        others = [term.notation for term in self.random]
        others += [f"{role}({name})" for role in ("strata", "offset") for name in roles.get(role, ())]
        text = readable_formula(left, self.coding, others, weights)
        design = {"sampling_strata": "stratified", "groups": "clustered"}
        return text + "".join(f", {verb} by {' and '.join(roles[at])}" for at, verb in design.items() if at in roles)

    def options(self, data: Any, others: Iterable[Variable], given: dict[str, Any]) -> dict[str, Any]:
        """How to read new rows, so that the columns of the terms and of `others` mean what they did in fitting."""
        schemas = {name: schema for variable in others for name, schema in variable.schemas.items()}
        optional = {name: schema for term in self.random for name, schema in term.schemas.items()}
        needed = self.coding.schemas | schemas
        return with_layout(self.layouts, data, given | {"schemas": optional | needed}, needed)

    def read(self, data: Any, others: Sequence[Variable] = (), **given: Any) -> Table:
        table = load_table(data, **self.options(data, others, given))
        is_array = table.names[0] == 0 and not hasattr(data, "keys")
        if is_array and self.n_positions not in (None, len(table.names)):
            raise InputError(
                f"The model was fitted to an array of {self.n_positions:,} columns, and this one has "
                f"{len(table.names):,}. Give every column, selected or not, in the same order."
            )
        return table

    def strata_of(self, table: Table, rejects: bool = True) -> IntArray:
        """Each row's code among the design's strata; negative if it lacks a value, or its stratum is new.

        The table rejects the rows of a new stratum, unless `rejects` is False.
        """
        if self.strata is None:
            raise InputError("The strata were given as an array, so new rows lack them. Select again with a column.")
        if not self.strata:
            return np.zeros(table.n_rows, dtype=np.intp)
        told = table if rejects else None
        levels = np.column_stack([variable.codes(variable.column(table), told) for variable in self.strata])
        code_of = {each: code for code, each in enumerate(self.stratum_levels)}
        codes = np.array([code_of.get(each, -1) for each in zip(*levels.T.tolist(), strict=True)], dtype=np.intp)
        if rejects and (unseen := (codes < 0) & (levels >= 0).all(axis=1)).any():
            first = zip(self.strata, levels[unseen.argmax()].tolist(), strict=True)
            stratum = listing(f"{variable.label} = {variable.levels[at]}" for variable, at in first)
            table.reject("strata", unseen, f"The model has not seen the stratum {stratum}. Leave out those rows.")
        return codes

    def part(self, positions: IntArray) -> Recipe:
        return replace(self, coding=self.coding.part(positions))
