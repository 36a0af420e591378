"""`pareback select`: from flags to an objective on a table, and the work that follows its search."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from click import Option

from pareback.cli.flags import AVERAGING, COLUMNS, ESTIMATOR, READING, REGRESSION, TABLE, TRUST, given, one_or_two
from pareback.cli.searching import check_outputs, read_search, search_and_deliver
from pareback.core.arrays import Feature
from pareback.core.errors import InputError
from pareback.data.loading import load_table
from pareback.data.options import as_tuple
from pareback.data.table import Table
from pareback.results.result import Result
from pareback.selection import prepare, settle

#: The columns that an estimator needs besides its features. A regression knows its own.
_ROLES = ("target", "weights", "groups", "time")
#: Flags that mean nothing without another.
_SETTINGS = {"subsample": "stability", "outer": "assess", "repeats": "assess", "within": "average"}


def search_table(path: str, flags: dict[str, Any]) -> None:
    later = _split_test(flags)
    _check(flags, later)
    infers = flags["inference"] or flags["table"]
    flags = flags | {"inference": None}  # It is no option of the objective.
    check_outputs(flags, ["/dev/stdin" if path == "-" else path, *([later] if later else [])])
    method, options = read_search(flags)
    # A regression is given the path where it can be, so that it may stream a large file.
    resampling = flags["stability"] is not None or flags["validate"] is not None or flags["assess"] or later
    table = _load(path, flags) if flags["model"] or flags["output"] or resampling else None
    if flags["output"]:
        from pareback.data.writing import check_output, write_columns

        check_output(flags["output"], table=table)
    with ExitStack() as stack:
        if flags["scheduler"]:
            from pareback.engine.parallel.cluster import using_scheduler

            stack.enter_context(using_scheduler(flags["scheduler"]))
        objective = _objective(path, table, flags)
        problem, search = settle(prepare(objective), method, options)
        if resampling:
            from pareback.resampling.attach import Requests

            is_read_here = later and flags["model"]
            test, groups = objective.test_rows(later, **given(flags, READING)) if is_read_here else (later, None)
            requests = Requests(**given(flags, TRUST), test=test, test_groups=groups)
            requests.check(problem)
        if flags["average"]:
            from pareback.averaging.average import WITHIN, make_average
            from pareback.averaging.posing import pose

            # What can have no average is refused before the search.
            pose(problem, within := WITHIN if flags["within"] is None else flags["within"], None, options.choose)

        def follow_up(result: Result) -> None:
            if table and flags["output"]:
                write_columns(table, _reduced_columns(table, result, flags), flags["output"])
            if resampling:
                requests.attach(result)
            result._inferred(asked=bool(infers))
            if flags["average"]:
                result.average = make_average(result, within)

        search_and_deliver(problem, search, options, flags, follow_up)


def _load(path: str, flags: dict[str, Any]) -> Table:
    if not flags["model"]:
        from pareback.objectives.regression.preparation import read_table

        return read_table(_objective(path, None, flags))[0]
    groups = as_tuple(flags["groups"])
    return load_table(path, **given(flags, READING), verbatim=groups).with_labels(groups, also_numbers=groups)


def _split_test(flags: dict[str, Any]) -> str | None:
    """Tell the two meanings of `--test` apart: leave a statistical test in `flags`, and return a file of test rows."""
    from pareback.objectives.regression.criteria import TESTS

    files = [text for text in flags["test"] if "." in text or (Path(text).exists() and text.lower() not in TESTS)]
    tests = [text for text in flags["test"] if text not in files]
    if len(files) > 1:
        raise InputError("--test takes one file.")
    flags["test"] = one_or_two(",".join(tests)) if tests else None
    return next(iter(files), None)


def _check(flags: dict[str, Any], later: str | None) -> None:
    """Refuse flags that do not go together. `later` is any file of test rows."""

    def refuse(group: list[Option], reason: str) -> None:
        for option in group:
            if flags[str(option.name)] is not None:
                raise InputError(f"{option.opts[0]} {reason}.")

    if flags["model"]:
        refuse([*REGRESSION, *AVERAGING, TABLE], "is for a regression, and does not go with --model")
    else:
        refuse(ESTIMATOR, "is for a cross-validated estimator. Name one with --model")
    if flags["target"] is None and flags["formula"] is None:
        raise InputError("Name the column to explain with --target.")
    if flags["no_groups"] and flags["groups"] is not None:
        raise InputError("--groups and --no-groups do not go together.")
    checks = {name: flags[name] not in (None, False) for name in ("stability", "validate")}
    checks["assess"] = flags["assess"] or later is not None
    for setting, needed in _SETTINGS.items():
        if flags[setting] is not None and not checks.get(needed, flags[needed]):
            raise InputError(f"--{setting} goes with --{needed}.")
    for setting in ("metrics", "horizon"):
        if flags[setting] is not None and not (checks["assess"] or checks["validate"]):
            raise InputError(f"--{setting} goes with --assess or --validate.")
    if flags["stream"] and (flags["output"] or any(checks.values())):
        raise InputError("--output, --stability, --validate and --assess need the rows in memory. Leave out --stream.")


def _objective(path: str, table: Table | None, flags: dict[str, Any]) -> Any:
    if table and flags["model"]:
        from pareback.objectives.cross_validated.presets import from_table

        return from_table(table, **given(flags, COLUMNS, ESTIMATOR), seed=flags["seed"])
    from pareback.objectives.regression.objective import Regression

    options = given(flags, COLUMNS, REGRESSION, READING)
    if options.pop("no_groups", False):
        options["groups"] = False
    return Regression(table or path, **options)


def _reduced_columns(table: Table, result: Result, flags: dict[str, Any]) -> list[Feature]:
    """What the final model needs, in the table's order. A formula's terms stand for the columns that they read."""
    if result.regression:
        needed = {*result.model.columns, *result.model.response_columns}
    else:
        needed = {*result.selected, *(table.find(flags[role]) for role in _ROLES if flags[role] is not None)}
    return [name for name in table.names if name in needed]
