"""Gaussian regression on more rows than memory holds.

One pass reduces each batch of rows to a `Digest`: its moments, and a small sample. Digests add up, and never grow with
the rows. The sample is prepared as any table is, which gives the coding, the checks and the notices, and is then thrown
away.
"""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from operator import add
from typing import Any

import numpy as np

from pareback.core.arrays import Feature, FloatArray, IntArray
from pareback.core.errors import InputError, Notice
from pareback.core.provenance import fingerprint
from pareback.data.column import Kind
from pareback.data.eligibility import REPEATING_ID
from pareback.data.identifiers import id_names
from pareback.data.layouts import file_layouts
from pareback.data.limits import MAX_INDICATORS, check_memory
from pareback.data.options import Reading, as_tuple
from pareback.data.readers.delimited import Retyped
from pareback.data.streaming import Batch, Stream, open_source
from pareback.numerics.least_squares.moments import Moments
from pareback.objectives.regression import options
from pareback.objectives.regression.backends.gaussian import GaussianBackend
from pareback.objectives.regression.base import RegressionBase
from pareback.objectives.regression.criteria import Penalties
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.families.continuous import GaussianFamily
from pareback.objectives.regression.families.registry import FAMILIES
from pareback.objectives.regression.fits import Backend
from pareback.objectives.regression.formula.terms import Coding, Term, Variable
from pareback.objectives.regression.options import RegressionOptions
from pareback.objectives.regression.preparation import prepare_in_memory
from pareback.objectives.regression.problem import RegressionProblem
from pareback.objectives.regression.rows import Omissions, contrast_of_means, screen_rows
from pareback.objectives.regression.specification import ROLES, Roles

_ROLES = [name for name, role in ROLES.items() if role.streams]
#: With more columns, a forward search on the rows costs far less than all their cross-products.
_WIDE = 2_000
#: The square matrices that are alive while two sets of moments are merged.
_SQUARES = 6
#: A sample takes about so many rows of a batch, and is thinned again once it has grown to so many.
_SAMPLE_ROWS, _THIN_FROM_ROWS = 64, 1_024


class _NeedsRows(Exception):
    """Why this regression cannot be streamed."""


def prepare_streamed(given: RegressionOptions) -> StreamedProblem | None:
    """The problem, from one pass over the data; or None if the data should be read into memory instead."""
    try:
        _check_options(given)
        reading = Reading(**options.reading_options(given))
        source = open_source(given.data, reading, only_large=not given.stream)
        if source is None:
            raise _NeedsRows("the data is no Parquet file or folder, delimited file or Dask DataFrame")
        while True:
            with suppress(Retyped):
                return _prepare(given, Stream(source, reading))
    except _NeedsRows as reason:
        if given.stream:
            raise InputError(
                f"This regression cannot be streamed, as {reason}. Change that, or leave out `stream`."
            ) from None
    return None


@dataclass(eq=False, kw_only=True)
class StreamedProblem(RegressionBase):
    """A regression that holds moments in place of rows. The checks need the rows, and read them by `reopened`."""

    given: RegressionOptions
    streamed: GaussianBackend

    def __post_init__(self) -> None:
        self.fits_all = not self.obstacle and len(self.streamed.owner) <= self._most_columns()

    @property
    def backend(self) -> Backend:
        return self.streamed

    def counts(self) -> tuple[int, Penalties]:
        n = self.streamed.n
        return n, Penalties(n, len(self.streamed.owner), self.recipe.family.other_parameters)

    def reopened(self) -> RegressionProblem:
        return replace(prepare_in_memory(replace(self.given, criterion=self.criterion.name)), obstacle=self.obstacle)

    def __reduce__(self) -> tuple[Any, ...]:
        # The backend holds the open source.
        return prepare_streamed, (replace(self.given, criterion=self.criterion.name, stream=True),)


def _check_options(given: RegressionOptions) -> None:
    obstacles = {
        "it is not gaussian": given.family and not FAMILIES[given.family].least_squares,
        "random effects need each row": given.random is not None,
        "`event` and `strata` need each row": given.event is not None or given.strata is not None,
        "`groups`, surveys and imputations need each row": any(
            options.role_of(given, role) is not None
            for role in ("groups", "sampling_weights", "sampling_strata", "imputation")
        ),
        "it has a `formula`": given.formula is not None,
        "criterion='press' needs each row": given.criterion == "press",
        "missing='indicator' needs each row": given.missing == "indicator",
        "`max_vif` and `signs` need each row": given.max_vif is not None or given.signs is not None,
        "the target, weights and offset must each name one column": not all(
            isinstance(getattr(given, role), str | int | None) for role in _ROLES
        ),
    }
    for reason, applies in obstacles.items():
        if applies:
            raise _NeedsRows(reason)


def _prepare(given: RegressionOptions, stream: Stream) -> StreamedProblem:
    named = {role: name for role in _ROLES if (name := getattr(given, role)) is not None}
    roles = {role: stream.head.find(named[role], role if role == "target" else f"{role} column") for role in named}
    with suppress(InputError):  # the first rows alone may leave the target's reading open
        _check_family(given, stream, roles["target"])
    excluded = set(stream.head.find_all(as_tuple(given.exclude), "column to exclude"))
    asked = stream.head.names if given.features is None else as_tuple(given.features)
    offered = [found for name in asked if (found := stream.head.find(name, "feature")) not in excluded]
    numbered = _numbered_ids(stream) if given.groups is None else {}
    stream.survey(list(dict.fromkeys([*offered, *roles.values(), *numbered])))
    _check_family(given, stream, roles["target"])
    taken = [name for role, name in roles.items() if given.features is None or not ROLES[role].also_feature]
    features, left_out = stream.head.candidates(given.features, given.exclude, taken)
    used_names = [*features, *roles.values()]
    if given.groups is None:
        ids = stream.first.repeating_id(used_names)
        _refuse_repeating([ids.name] if ids else [name for name, why in left_out.items() if why == REPEATING_ID])
    numbered = {name: values for name, values in numbered.items() if name not in used_names}
    digester = Digester(_every_level(stream, features), roles, numbered)
    width = len(digester.coding.owner)
    if not given.stream and width > _WIDE:
        raise _NeedsRows("the data is wide")
    for variable in digester.coding.variables:
        if (count := len(variable.levels)) > MAX_INDICATORS:  # In memory it is absorbed, and needs no columns.
            raise _NeedsRows(f"{variable.label!r} has {count:,} levels, and a stream's limit is {MAX_INDICATORS:,}")
    check_memory(8 * _SQUARES * width**2, f"Streaming {width:,} columns", "Leave out `stream`, or use fewer features.")
    read = partial(stream.fold, list(dict.fromkeys([*used_names, *numbered])), width)
    digest = read(digester)
    _refuse_repeating([name for name, count in digest.n_first_ids.items() if count > len(numbered[name])])
    has_exposure = bool(as_tuple(given.exposure))
    if given.missing is None and not (given.stream or has_exposure) and digest.omissions.loses_most:
        raise _NeedsRows("most rows are incomplete, and indicators need each row")
    given = replace(given, missing=given.missing or "drop")
    notices = [*stream.notices, *_row_notices(digest, str(given.missing), has_exposure)]
    used = digest.used
    assert used is not None
    small = prepare_in_memory(replace(given, data=used.sample, features=features, exclude=None, groups=False))
    if not small.design.family.least_squares:
        raise _NeedsRows("the target has two values in the rows used, and family='gaussian' was not given")
    columns = _columns_kept(digester.coding, small.recipe.coding)

    def reread() -> Moments:
        again = read(replace(digester, factored=True)).used
        assert again is not None
        return again.moments.take(columns)

    moments, design = used.moments.take(columns), small.design
    criterion, other_criteria = options.read_criteria(given, design, used.n)
    changes: dict[str, Any] = {
        "criterion": criterion,
        "other_criteria": other_criteria,
        "settings": options.settings_of(given, design.family),
        "n_rows": digest.omissions.n_used,
        "data": replace(
            small.data,
            source=stream.source.path.name if stream.source.path else None,
            n_rows_read=digest.omissions.n_rows,
            left_out=left_out,
            hash=fingerprint(design.owner, used.n, moments.mean, moments.gram),
        ),
        "notices": list(dict.fromkeys([*notices, *small.notices])),
        "recipe": replace(small.recipe, layouts=file_layouts(stream.source.path, given)),
        "given": given,
        "streamed": GaussianBackend.from_moments(moments, design.owner, used.n, used.log_weights, reread),
    }
    return StreamedProblem(**{each.name: getattr(small, each.name) for each in fields(RegressionBase)} | changes)


def _numbered_ids(stream: Stream) -> dict[Feature, FloatArray]:
    """The numeric IDs that do not repeat in the first rows, with their values there. They may, in a file of waves."""
    found = {}
    for name in id_names(stream.first.names):
        with suppress(InputError):  # A column that is not used never causes an error.
            if (column := stream.first.column(name)).unfit in ("ID", "row counter"):
                found[name] = column.values[~column.missing]
    return found


def _refuse_repeating(ids: list[Feature]) -> None:
    if ids:
        raise _NeedsRows(f"{ids[0]!r} is an ID that repeats, and unless groups=False the errors need each row")


def _check_family(given: RegressionOptions, stream: Stream, target: Feature) -> None:
    column = stream.head.column(target)
    if column.kind is Kind.CATEGORY:
        raise _NeedsRows(f"the target {target!r} is a category")
    if not given.stream and given.family is None and len(np.unique(column.values[~column.missing])) == 2:
        raise _NeedsRows("the target looks binary")


def _every_level(stream: Stream, features: tuple[Feature, ...]) -> Coding:
    """A coding that gives each category a column for every level, since any may yet prove to be the reference."""
    special = stream.head.special(features).items()
    return Coding(
        features, {name: Term((Variable(name, (name,), levels=each.levels),), (True,)) for name, each in special}
    )


def _columns_kept(full: Coding, final: Coding) -> list[int]:
    """The columns of `final` among those of `full`, and then the target's."""
    place = {key: at for at, key in enumerate(zip(full.owner.tolist(), full.names(), strict=True))}
    return [*(place[key] for key in zip(final.owner.tolist(), final.names(), strict=True)), len(place)]


def _row_notices(digest: Digest, policy: str, has_exposure: bool) -> list[Notice]:
    (n_lost, lost, kept), n_used = digest.sums, digest.omissions.n_used
    target = digest.digester.roles["target"]
    contrast = contrast_of_means(target, lost / n_lost, kept / n_used) if n_lost and n_used else ""
    return digest.omissions.notices(policy, contrast, has_exposure)


@dataclass(frozen=True)
class Digester:
    """Makes the digest of a batch. With `factored`, moments keep a triangular factor, which holds more digits."""

    coding: Coding
    #: The column of each role.
    roles: dict[str, Feature]
    #: See `_numbered_ids`.
    first_ids: dict[Feature, FloatArray]
    factored: bool = False

    def __call__(self, batch: Batch) -> Digest:
        roles = Roles(batch)
        for role, name in self.roles.items():
            roles.give(role, name)
        numbers = batch.matrix(self.coding.plain)
        used, incomplete, _, omissions = screen_rows(batch, self.coding, numbers, roles, "drop")
        y = batch.column(self.roles["target"]).values
        lost = y[incomplete & ~np.isnan(y)]
        sums = np.array([len(lost), lost.sum(), y[used].sum()])
        seen = Counter(
            {name: int(np.isin(batch.column(name).values, ids).sum()) for name, ids in self.first_ids.items()}
        )
        if not omissions.n_used:
            return Digest(self, omissions, sums, seen, None)
        rows = used.nonzero()[0]
        is_whole = len(rows) == len(used)
        columns, filled = roles.complete(None if is_whole else used)
        X = self.coding.matrix(batch, numbers)
        X = X if is_whole else X.T.take(rows, axis=1).T
        y = columns["target"].values - filled.pop("offset", 0.0)
        design = Design(GaussianFamily(), X, self.coding.owner, y, **filled)
        moments = Moments.of(design.X, design.y, design.row_weights, factored=self.factored)
        return Digest(
            self, omissions, sums, seen, Used(moments, design.n, design.log_weights, self.sample(batch, rows))
        )

    def sample(self, batch: Batch, rows: IntArray) -> Batch:
        """A few of these rows, with every level that they have and the least, the greatest and a middling target."""
        y = batch.column(self.roles["target"]).values[rows]
        chosen = [np.arange(0, len(rows), len(rows) // _SAMPLE_ROWS + 1)]
        chosen.append(np.array([y.argmin(), y.argmax(), ((y > y.min()) & (y < y.max())).argmax()]))
        for variable in self.coding.variables:
            if variable.levels:
                example = np.zeros(len(variable.levels), dtype=np.intp)
                example[batch.column(variable.label).values[rows]] = np.arange(len(rows))
                chosen.append(example)
        return batch.rows(rows[np.unique(np.concatenate(chosen))])


@dataclass(frozen=True)
class Used:
    """The rows that are used: their moments, how many observations they are, the sum of their log weights, a sample."""

    moments: Moments
    n: int
    log_weights: float
    sample: Batch


@dataclass(frozen=True)
class Digest:
    """All that is kept of some rows. `first + second` is the digest of both."""

    digester: Digester
    omissions: Omissions
    #: The number of incomplete rows that have a target, its sum in them, and its sum in the rows used.
    sums: FloatArray
    #: How many rows hold one of the digester's `first_ids`, by column.
    n_first_ids: Counter[Feature]
    used: Used | None

    def __add__(self, other: Digest) -> Digest:
        first, second = self.used, other.used
        used = first or second
        if first and second:
            sample = first.sample + second.sample
            if sample.n_rows > _THIN_FROM_ROWS:
                sample = self.digester.sample(sample, np.arange(sample.n_rows))
            n, log_weights = first.n + second.n, first.log_weights + second.log_weights
            used = Used(first.moments + second.moments, n, log_weights, sample)
        omissions = Omissions(*map(add, self.omissions, other.omissions))
        return Digest(self.digester, omissions, self.sums + other.sums, self.n_first_ids + other.n_first_ids, used)
