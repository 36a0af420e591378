"""What a searching command does once it has an objective: search, then hand over all that was found."""

from collections.abc import Callable, Iterable
from dataclasses import fields, is_dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from pareback.cli.flags import LONG_RUNS, METHOD_SETTINGS, SEARCH, given
from pareback.cli.spelling import as_flags
from pareback.core.errors import InputError, UnsavableModel
from pareback.core.files import check_writable, printing
from pareback.core.text import printable
from pareback.engine.plan import Options
from pareback.engine.problem import Problem
from pareback.engine.run import Search
from pareback.results.inference import Inference
from pareback.results.result import Result, SearchInterrupted, changes_of
from pareback.searches.catalogue import find_search
from pareback.selection import run_search


def read_search(flags: dict[str, Any]) -> tuple[Search | None, Options]:
    """The search that the flags name, with its settings, or None for the default; and the options of any search."""
    options = given(flags, SEARCH, LONG_RUNS)
    method = options.pop("method", None)
    search: Any = None if method is None else find_search(method)
    settings = given(flags, METHOD_SETTINGS)
    for name in settings.keys() - {each.name for each in (fields(search) if is_dataclass(search) else ())}:
        raise InputError(f"--{name} does not apply to --method {search.name if search else 'backward'}.")
    return replace(search, **settings) if settings else search, Options(**options)


def check_outputs(flags: dict[str, Any], inputs: Iterable[str] = ()) -> None:
    """Refuse an output that cannot be written, is one of the `inputs`, or is named by two flags."""
    flag_of: dict[Path, str] = {}
    if flags.get("table") is not None:
        from pareback.report.journal.files import check_format

        check_format(flags["table"])
    for name in ("save", "report", "table", "output", "checkpoint"):
        if (path := flags.get(name)) is not None:
            check_writable(path, inputs)
            if (other := flag_of.setdefault(Path(path).resolve(), name)) != name:
                raise InputError(f"--{other} and --{name} are both {path}. Give each its own file.")


def search_and_deliver(
    problem: Problem,
    search: Search,
    options: Options,
    flags: dict[str, Any],
    follow_up: Callable[[Result], None] | None = None,
) -> None:
    """Search, do any `follow_up` work on the result, and then save and print it.

    The result is delivered even if Ctrl-C cuts the search short, or the work that follows it fails.
    """
    try:
        result = run_search(problem, search, options)
    except SearchInterrupted as interruption:
        _deliver(interruption.result, flags)
        raise
    try:
        if follow_up is not None:
            follow_up(result)
        if flags["save"] or flags["report"] or flags["json"] or flags.get("table"):
            result.drops  # noqa: B018  # These fits can be slow, and Ctrl-C during them must not cost the files.
            changes_of(result)
            if result.regression:
                result._described()
    except KeyboardInterrupt:
        result._inference = result._inference or Inference(notes=("No p-values were worked out.",), postponed=True)
        result._drops = result._find_changes = None
        if result.regression:
            result._description = result._description or result.regression._term_rows()
        raise
    finally:
        _deliver(result, flags)


def _save(result: Result, path: str) -> None:
    """A model that cannot be saved must not cost the search."""
    try:
        result.save(path)
    except UnsavableModel as error:
        replace(result, _model=None).save(path)
        raise InputError(f"{path} holds the result without its model. {error.__cause__}") from error


def _deliver(result: Result, flags: dict[str, Any]) -> None:
    """Write the files that were asked for, and print the result, with its messages respelled for the command line."""
    result.command = click.get_current_context().obj
    spelt = partial(as_flags, names={*result.features, *result.data.left_out})
    result.notices = tuple(notice._replace(text=spelt(notice.text)) for notice in result.notices)
    if result.average:
        result.average.notices = tuple(notice._replace(text=spelt(notice.text)) for notice in result.average.notices)
    result.evaluator = spelt(result.evaluator)
    result.data.left_out = {name: spelt(reason) for name, reason in result.data.left_out.items()}
    for check in filter(None, (result.stability, result.assessment, result.validation)):
        check.failures = {spelt(cause): count for cause, count in check.failures.items()}
    # Files first: a closed pipe must not cost them, nor a full disk the printed answer.
    try:
        if flags["save"]:
            _save(result, flags["save"])
        if flags["report"]:
            result.report(flags["report"])
        if flags.get("table"):
            from pareback.report.journal.files import write_table
            from pareback.report.journal.table import journal_table

            write_table(journal_table(result), flags["table"])
    finally:
        for notice in result.notices:
            click.echo(f"{'Warning' if notice.serious else 'Note'}: {printable(notice.text)}", err=True)
        with printing():
            if flags["json"]:
                from pareback.results.result import to_json

                click.echo(to_json(result))
            else:
                from pareback.report.terminal import show

                show(result.details() if flags["verbose"] else result, notices=False)
