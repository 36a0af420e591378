"""The `pareback` command, its subcommands, and how it ends. Each subcommand imports its work only once it runs."""

import atexit
import gc
import io
import re
import shlex
import sys
import warnings
from functools import cache
from typing import Any

import click

from pareback.cli import flags
from pareback.cli.flags import SectionedCommand
from pareback.cli.spelling import as_flags
from pareback.core.errors import InputError, SelectionWarning, unknown
from pareback.core.text import printable
from pareback.core.version import __version__

BAD_INPUT, INTERRUPTED = 2, 130


class _Program(click.Group):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # In a short run, much of the time would go to collecting garbage among the imports, and again at exit.
        gc.set_threshold(20_000)
        atexit.register(gc.freeze)
        return super().__call__(*args, **kwargs)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.obj = shlex.join(["pareback", *args])
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with warnings.catch_warnings():
                # A library's warning is printed once, as one line, however many fits raise it.
                warn = cache(lambda text: click.echo(f"Warning: {printable(text)}", err=True))
                warnings.showwarning = lambda message, *_, **__: warn(str(message).strip().partition("\n")[0])
                warnings.simplefilter("ignore", SelectionWarning)  # the result's notices say the same
                return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(INTERRUPTED)
        except MemoryError:
            _refuse(ctx, "There is not enough memory for this. Use fewer columns or rows.")
        except Exception as error:
            # An estimator's own error comes with a note when the search gives up on it.
            notes = getattr(error, "__notes__", [])
            if not (isinstance(error, InputError) or notes):
                raise
            _refuse(ctx, "\n".join([str(error), *notes]))


def _refuse(ctx: click.Context, message: str) -> None:
    click.echo("Error: " + "\n".join(map(printable, as_flags(message).split("\n"))), err=True)
    ctx.exit(BAD_INPUT)


@click.group(
    cls=_Program,
    context_settings={"token_normalize_func": lambda flag: flag.replace("_", "-"), "max_content_width": 110},
)
@click.version_option(__version__, prog_name="pareback")
def main() -> None:
    """Sequential feature selection: the answer of refitting, far sooner, and how far to trust it."""


@main.command(
    cls=SectionedCommand,
    sections={
        "Objective": flags.OBJECTIVE,
        "Search": flags.SEARCH + flags.METHOD_SETTINGS,
        "Long runs": flags.LONG_RUNS,
        "Output": flags.OUTPUT,
    },
    context_settings={"ignore_unknown_options": True},  # an expression may begin with a minus
)
@click.argument("words", nargs=-1, required=True, metavar="TEXT")
def expression(words: tuple[str, ...], minimize: bool, **values: Any) -> None:
    """Select the variables of a typed formula.

    A variable is 1 when kept and 0 when removed. For example: pareback expression "3*x1*x2 - x3 + 4*x4"
    """
    from pareback.cli.searching import check_outputs, read_search, search_and_deliver
    from pareback.objectives.expression.objective import Expression
    from pareback.selection import settle

    for flag in filter(re.compile(r"--[a-z][-\w]+(=.*)?").fullmatch, words):
        raise unknown("option", flag, (each.opts[0] for each in expression.params))
    if len(words) > 1:
        raise InputError("Put the whole expression in one pair of quotes.")
    check_outputs(values)
    method, options = read_search(values)
    search_and_deliver(*settle(Expression(words[0], minimize).prepare(), method, options), options, values)


@main.command(
    cls=SectionedCommand,
    sections={
        "Columns": flags.COLUMNS,
        "Regression": flags.REGRESSION,
        "Cross-validated estimator": flags.ESTIMATOR,
        "Search": flags.SEARCH + flags.METHOD_SETTINGS,
        "How far to trust it": flags.TRUST + flags.AVERAGING,
        "Reading the file": flags.READING,
        "Long runs": [*flags.LONG_RUNS, flags.CLUSTER],
        "Output": [*flags.OUTPUT, flags.TABLE, flags.REDUCED],
    },
)
@click.argument("data")
def select(data: str, **values: Any) -> None:
    """Select the columns of a table that explain a target.

    DATA is a CSV, TSV, Parquet, Excel, Stata, SPSS, SAS, R or ARFF file, a folder of Parquet files, or - for
    standard input. By default this is backward selection of a regression by AIC: pareback select data.csv --target y
    """
    from pareback.cli.table_search import search_table

    search_table(data, values)


@main.command(cls=SectionedCommand, sections={"Predicting": flags.PREDICTING, "Reading the file": flags.REREADING})
@click.argument("saved", metavar="RESULT")
@click.argument("data")
def predict(saved: str, data: str, output: str | None, times: Any, shrink: Any, linear: bool, **values: Any) -> None:
    """Add a saved model's predictions to the rows of a table.

    RESULT is what select --save wrote: JSON for a regression, or a .skops file for --model. DATA is a file of any size
    in a format that select reads, or - for standard input. A row with an unreadable value gets an empty prediction, as
    does one with a gap or an unseen level in a regression, and is counted in a warning. If most rows have such a value
    or level, the command fails.
    """
    from pareback.cli.prediction import predict_file

    try:
        factor = shrink == "validation" or (shrink is not None and float(shrink))
    except ValueError:
        raise click.BadParameter("expected a number, or nothing after it.", param_hint="--shrink") from None
    predict_file(
        saved,
        data,
        output,
        times,
        values["average"],
        shrink=factor,
        linear=linear,
        **flags.given(values, flags.REREADING),
    )


@main.command(params=[flags.TABLE])
@click.argument("saved", metavar="RESULT")
@click.argument("page", metavar="[OUT.html]", required=False)
def report(saved: str, page: str | None, table: str | None) -> None:
    """Build the HTML report of a saved result, or its table, or both."""
    from pareback.cli.searching import check_outputs
    from pareback.loading import load

    if page is None and table is None:
        raise InputError("Name the report's file after the result's, or give --table.")
    check_outputs({"report": page, "table": table}, [saved])
    result = load(saved)
    if page is not None:
        result.report(page)
    if table is not None:
        result.table(table)
