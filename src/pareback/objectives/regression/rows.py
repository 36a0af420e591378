"""Which rows are used. They are fixed once, so that every model is fitted to the same ones."""

from collections import Counter
from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from pareback.core.arrays import BoolArray, Feature, FloatArray
from pareback.core.errors import InputError, Notice, counted, listing
from pareback.data.column import Column, Kind
from pareback.data.table import Table
from pareback.objectives.regression.formula.bases import quantiles
from pareback.objectives.regression.formula.terms import Coding, Term
from pareback.objectives.regression.specification import ROLES, Roles

MISSING_POLICIES = ("drop", "indicator", "error")

Gaps = dict[Feature, BoolArray]


class UsedRows(NamedTuple):
    """The rows that a regression is fitted to, and what to tell the user of the others."""

    #: None if every row is used.
    used: BoolArray | None
    #: The missing values that get an indicator, by column.
    indicated: list[Feature]
    notices: list[Notice]
    policy: str
    #: The sentence on the rows that were dropped for missing values, if any were.
    loss: str
    #: Whether those are over half of the rows.
    loses_most: bool


class Omissions(NamedTuple):
    """How many rows are left out, and why. Those of several batches add up field by field."""

    n_rows: int
    n_used: int
    n_weightless: int
    n_incomplete: int
    #: The number of missing values in each column that has any.
    gaps: Counter[Feature]

    @property
    def causes(self) -> str:
        return listing((f"{name} ({count:,})" for name, count in self.gaps.most_common()), 5)

    @property
    def loses_most(self) -> bool:
        return self.n_incomplete > self.n_rows / 2

    @property
    def loss(self) -> str:
        share = f"{self.n_incomplete:,} of {self.n_rows:,} rows ({self.n_incomplete / self.n_rows:.0%})"
        return f"Dropped {share} for missing values in {self.causes}." if self.gaps else ""

    def notices(self, policy: str, contrast: str, has_exposure: bool) -> list[Notice]:
        """`contrast` says how the target differs in the incomplete rows. Raises `InputError` if no rows will do."""
        otherwise = "impute them and give `imputation`" if has_exposure else "set missing='indicator'"
        causes, remedy = self.causes, f"Name the emptiest columns in `exclude`, or {otherwise}."
        if self.gaps and policy == "error":
            raise InputError(f"Values are missing in {causes}. Fill them in, or set missing='drop' or 'indicator'.")
        if self.n_weightless == self.n_rows:
            raise InputError("The weights are zero in every row. Give some rows a positive weight.")
        if not self.n_used:
            raise InputError(f"There are no complete rows. Values are missing in {causes}. {remedy}")
        notices = []
        if self.n_weightless:
            notices.append(Notice(f"Left out {counted(self.n_weightless, 'row')} with a weight of zero."))
        if self.gaps:
            parts = (self.loss, contrast, remedy * self.loses_most)
            notices.append(Notice(" ".join(filter(None, parts)), self.loses_most))
        return notices


class Screening(NamedTuple):
    """Masks of the rows that are used and that lack a value, each feature's gaps, and the counts of all these."""

    used: BoolArray
    incomplete: BoolArray
    in_features: Gaps
    omissions: Omissions


def screen_rows(table: Table, coding: Coding, numbers: FloatArray, roles: Roles, policy: str) -> Screening:
    """Which rows of a table, or of one batch of it, can be used. `numbers` holds the plain features."""
    columns = [column for columns in roles.columns.values() for column in columns]
    in_roles = {column.name: missing for column in columns if (missing := column.missing).any()}
    in_features = _feature_gaps(table, coding, numbers)
    gaps = in_roles if policy == "indicator" else in_roles | in_features
    copies = roles.imputations

    def in_any(masks: Iterable[BoolArray]) -> BoolArray:
        """A row that one imputation cannot use is used by none."""
        return np.asarray(reduce(or_, masks, np.zeros(table.n_rows, dtype=bool)).reshape(-1, copies).any(axis=1))

    incomplete, weightless = in_any(gaps.values()), in_any(_zero_weights(roles))
    used = ~(incomplete | weightless)
    n_used, n_weightless, n_incomplete = (int(np.count_nonzero(rows)) for rows in (used, weightless, incomplete))
    counts = Counter({name: int(np.count_nonzero(in_any([missing]))) for name, missing in gaps.items()})
    omissions = Omissions(len(used), n_used, n_weightless, n_incomplete, counts)
    return Screening(used.repeat(copies), incomplete.repeat(copies), in_features, omissions)


def choose_rows(
    table: Table, coding: Coding, numbers: FloatArray, roles: Roles, policy: str | None, has_exposure: bool
) -> UsedRows:
    """With no `policy`, incomplete rows are dropped, unless that loses most rows and indicators would save some.

    An indicator leaves its rows unadjusted for that feature, which would bias an exposure, so there they are dropped.
    """
    screening, notices = screen_rows(table, coding, numbers, roles, policy or "drop"), []
    if policy is None and not has_exposure and (dropping := screening.omissions).loses_most:
        filling = screen_rows(table, coding, numbers, roles, "indicator")
        if filling.omissions.n_used > dropping.n_used:
            screening, policy = filling, "indicator"
            lost = f"{dropping.n_incomplete:,} of {dropping.n_rows:,}"
            notices.append(Notice(f"Dropping incomplete rows would lose {lost}, so missing='indicator' is used."))
    (used, incomplete, in_features, omissions), policy = screening, policy or "drop"
    for role, columns in roles.columns.items() if not omissions.n_used else ():
        if empty := [column.name for column in columns if column.missing.all()]:
            raise InputError(
                f"There are no complete rows: the {role} {empty[0]!r} has no values. Choose another column."
            )
    targets = (*roles.columns["target"], *roles.columns.get("event", ())) if omissions.gaps and omissions.n_used else ()
    contrasts = (_contrast(each, known, used) for each in targets if (known := incomplete & ~each.missing).any())
    notices += omissions.notices(policy, " ".join(contrasts), has_exposure)
    indicated = [name for name, gaps in in_features.items() if gaps[used].any()]
    if indicated:
        notices.append(Notice(f"Missing values in {listing(indicated)} have an indicator, which moves with its term."))
    if indicated and has_exposure:
        text = "A row with an indicator is not adjusted for the value that it lacks, so the exposure may be confounded."
        notices.append(Notice(f"{text} Impute the values, or set missing='drop'.", serious=True))
    return UsedRows(None if used.all() else used, indicated, notices, policy, omissions.loss, omissions.loses_most)


def with_indicators(coding: Coding, table: Table, indicated: list[Feature], counts: FloatArray | None) -> Coding:
    """The coding with an indicator for the gaps of some columns, which are filled with the median or first level."""
    fills = {name: _fill(table.column(name), np.ones(table.n_rows) if counts is None else counts) for name in indicated}
    coding = Coding(coding.features, coding.terms | {name: Term.of(name) for name in coding.plain if name in fills})
    for variable in coding.variables:
        variable.fills = {name: fills[name] for name in variable.sources if name in fills}
    return coding


def _fill(column: Column, counts: FloatArray) -> float | str:
    present = column.values[~column.missing]
    if not present.size:
        raise InputError(f"Column {column.name!r} has no values in the rows used. Leave it out.")
    if column.kind is Kind.CATEGORY:
        return column.levels[int(present.min())]
    return float(quantiles(present, counts[~column.missing], [0.5], "lower")[0])


def _feature_gaps(table: Table, coding: Coding, numbers: FloatArray) -> Gaps:
    sources = dict.fromkeys(name for variable in coding.variables for name in variable.sources)
    gaps = {name: missing for name in sources if (missing := table.column(name).missing).any()}
    if (incomplete := table.incomplete(numbers, coding.plain)).any():
        for at in np.flatnonzero(np.isnan(abs(numbers[incomplete]).sum(axis=0))).tolist():
            gaps[coding.plain[at]] = table.column(coding.plain[at]).missing
    return gaps


def _zero_weights(roles: Roles) -> list[BoolArray]:
    """Check the weights, and find the rows where one is zero."""
    zeros = []
    for role, columns in roles.columns.items():
        for column in columns if ROLES[role].weight else ():
            values = column.values
            if (negative := values < 0).any():
                raise InputError(
                    f"The {role} cannot be negative, but {column.name!r} has {values[negative][0]:g} in row "
                    f"{negative.argmax() + 1:,}. Correct it."
                )
            if role == "frequency_weights" and (fractional := values % 1 > 0).any():
                raise InputError(
                    f"The `frequency_weights` count rows, so they must be whole numbers, but {column.name!r} has "
                    f"{values[fractional][0]:g}. For precision weights, use `weights`."
                )
            zeros.append(values == 0)
    return zeros


def contrast_of_means(name: Feature, dropped: float, used: float) -> str:
    return f"The mean of {name} is {dropped:.4g} in the dropped rows and {used:.4g} in the rest."


def _contrast(column: Column, dropped: BoolArray, used: BoolArray) -> str:
    """How a target differs between the rows."""
    if column.kind is not Kind.CATEGORY:
        return contrast_of_means(column.name, column.values[dropped].mean(), column.values[used].mean())
    shares = [np.bincount(column.values[rows], minlength=len(column.levels)) / rows.sum() for rows in (dropped, used)]
    code = 1 if len(column.levels) == 2 else int(np.abs(shares[0] - shares[1]).argmax())
    there, here = shares[0][code], shares[1][code]
    return f"{column.name} is {column.levels[code]} in {there:.0%} of the dropped rows and {here:.0%} of the rest."
