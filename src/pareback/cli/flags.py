"""Every flag, in the sections of `--help`, and the functions that read their text. This loads nothing heavy."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import accumulate
from typing import Any

import click
from click import IntRange, Option


def read_names(texts: tuple[str, ...]) -> list[str] | None:
    """Read `a,b`, or a repeated flag. A name that holds a comma outside brackets goes in double quotes."""
    return [name for text in texts for name in _names_in(text) if name] if texts else None


def _names_in(text: str) -> Iterator[str]:
    """A name ends at the first comma that leaves nothing open, or at the very first if there is no such comma."""
    pieces = text.split(",")
    while pieces:
        longer = enumerate(accumulate(pieces, "{},{}".format), 1)
        count, name = next((each for each in longer if _is_closed(each[1])), (1, pieces[0]))
        del pieces[:count]
        name = name.strip()
        yield ",".join(next(csv.reader([name]))).strip() if name.startswith('"') else name


def _is_closed(name: str) -> bool:
    if name.lstrip().startswith('"'):
        return name.count('"') % 2 == 0
    return sum(map(name.count, "([")) <= sum(map(name.count, ")]"))


def read_size(text: str) -> Any:
    """Read `5`, `0.5`, or a range such as `3:8`."""
    ends = tuple(float(end) if "." in end else int(end) for end in re.split(r"[:,]|(?<=\d)-", text))
    return ends[0] if len(ends) == 1 else ends


def one_or_two(text: str, read: Callable[[str], Any] = str.strip) -> Any:
    """Read one value as itself, and several, which commas separate, as a tuple."""
    values = tuple(map(read, text.split(",")))
    return values[0] if len(values) == 1 else values


read_numbers = partial(one_or_two, read=float)


def read_pairs(texts: tuple[str, ...], read: Callable[[str], Any] = str.strip) -> dict[str, Any] | None:
    """Read `a=1,b=2`, or a repeated flag."""
    split = [entry.rpartition("=") for entry in read_names(texts) or ()]
    if not all(equals for _, equals, _ in split):
        raise ValueError("a name has no value")
    return {name.strip(): read(value) for name, _, value in split} or None


def read_signs(texts: tuple[str, ...]) -> str | dict[str, str] | None:
    """Read pairs such as `a=+`, or one sign for every term."""
    return texts[0] if len(texts) == 1 and "=" not in texts[0] else read_pairs(texts)


def read_groups(texts: tuple[str, ...]) -> dict[str, list[str]] | None:
    """Read a repeated `name=a,b`, or `a,b`."""
    split = [text.partition("=") for text in texts]
    # An equals sign in brackets is part of a term, as in ns(age, df=3).
    split = [parts if parts[1] and _is_closed(parts[0]) else ("", "", "".join(parts)) for parts in split]
    labelled = [(label.strip(), read_names((members,)) or []) for label, _, members in split]
    joined = {label or "+".join(members): members for label, members in labelled}
    if len(joined) < len(labelled):
        raise ValueError("two groups have one name")
    return joined or None


def flag(name: str, read: Callable[[Any], Any], metavar: str, help: str, repeated: bool = False) -> click.Option:
    """An option whose text is read by one of the functions above."""

    def convert(ctx: click.Context, parameter: click.Parameter, text: Any) -> Any:
        try:
            return None if text is None else read(text)
        except (ValueError, csv.Error) as error:
            raise click.BadParameter(f"expected {metavar} ({error}).") from error

    return click.Option([name], callback=convert, metavar=metavar, help=help, multiple=repeated)


class _RegistryOption(Option):
    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        """Fill in the {families} and {links} only when help is shown, since their registry loads NumPy."""
        from pareback.objectives.regression.families.registry import FAMILIES, LINKS

        self.help = str(self.help).format(families=", ".join(FAMILIES), links=", ".join(LINKS))
        return super().get_help_record(ctx)


def name_list(name: str, help: str) -> click.Option:
    return flag(name, read_names, "A,B,...", help, repeated=True)


OBJECTIVE = [Option(["--minimize"], is_flag=True, help="Lower values are better.")]
SEARCH = [
    Option(
        ["--method"],
        metavar="NAME",
        help="backward (the default), forward, auto, stepwise, floating-backward, floating-forward, plus-minus, "
        "bidirectional, beam, swap, exhaustive or recursive; or SBS, SFS, SBFS, SFFS, LRS or BDS.",
    ),
    flag("--size", read_size, "N|SHARE|LOW:HIGH", "How many features to select, kept ones included."),
    Option(["--choose"], metavar="RULE", help="best, last, 1se, within:0.01, or another criterion such as bic."),
    Option(["--patience"], type=int, help="Stop once more than this many moves in a row would not help."),
    Option(["--tol"], type=float, help="A move helps if it beats the best score by this much."),
    name_list("--keep", "Features that never leave."),
    name_list("--start", "The subset to begin from."),
    flag("--feature-groups", read_groups, "[NAME=]A,B", "Features that move together. Repeat for each group.", True),
    flag("--costs", partial(read_pairs, read=float), "A=1,B=2", "Each feature's cost.", repeated=True),
    Option(["--max-cost"], type=float, help="The most that the selection may cost."),
    Option(["--lazy"], is_flag=True, help="When refitting, re-score only likely winners. Approximate."),
]
METHOD_SETTINGS = [
    Option(["--width"], type=int, help="For beam: the subsets to hold at each size."),
    Option(["--direction"], metavar="NAME", help="For beam: backward or forward. By default, as auto chooses."),
    Option(["--add"], type=int, help="For plus-minus: features to add in each round."),
    Option(["--remove"], type=int, help="For plus-minus: features to remove in each round."),
    Option(["--step"], type=float, metavar="SHARE", help="For recursive: the largest share to drop in a round."),
    Option(["--shortlist"], type=int, help="For recursive: the drops to refit when one feature is to go."),
]
LONG_RUNS = [
    Option(["--max-evaluations"], type=int, help="Stop before considering more subsets than this."),
    Option(["--max-seconds"], type=float, help="Stop after this long."),
    Option(["--n-jobs"], type=int, help="Workers to use; -1 for every core."),
    Option(["--checkpoint"], metavar="FILE", help="Journal the work here. The same command again resumes it."),
    Option(["--progress/--no-progress"], default=None, help="By default, long work shows a bar in a terminal."),
]
OUTPUT = [
    Option(["--verbose"], is_flag=True, help="Print every step's candidates and subset, and all of the model."),
    Option(["--json"], is_flag=True, help="Print the result as one JSON object."),
    Option(["--save"], metavar="FILE", help="Save the result as JSON; to a .skops file, with an estimator too."),
    Option(["--report"], metavar="FILE", help="Write a report as one HTML file."),
]


def given(flags: dict[str, Any], *groups: Iterable[Option]) -> dict[str, Any]:
    """The flags of these groups that the user set, by their Python names."""
    names = [str(option.name) for group in groups for option in group]
    return {name: flags[name] for name in names if flags[name] is not None}


class SectionedCommand(click.Command):
    """A command whose options are listed under headings."""

    def __init__(self, *args: Any, sections: dict[str, list[Option]], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._sections = sections
        self.params += [option for options in sections.values() for option in options]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, options in self._sections.items():
            with formatter.section(title):
                formatter.write_dl([record for option in options if (record := option.get_help_record(ctx))])


COLUMNS = [
    Option(["--target"], metavar="COLUMN", help="The column to explain. For Cox, the time."),
    name_list("--features", "The candidates. By default, all other columns but IDs, row counters and free text."),
    name_list("--exclude", "Columns that are no candidates."),
    Option(["--weights"], metavar="COLUMN", help="Precision weights, or an estimator's sample weights."),
    Option(["--groups"], metavar="COLUMN", help="Rows that share a value stay in one fold, and errors allow for it."),
    Option(
        ["--missing"],
        metavar="WAY",
        help="drop, indicator or error. By default drop, unless that would lose over half the rows. "
        "With --model: impute (the default), drop or error.",
    ),
]
REGRESSION = [
    Option(["--formula"], help="The fullest model, in place of --target: 'y ~ (a + b)^2 + log(c)'."),
    _RegistryOption(["--family"], metavar="NAME", help="One of {families}. By default it is inferred from the target."),
    _RegistryOption(["--link"], metavar="NAME", help="One of {links}. By default, the family's usual one."),
    Option(
        ["--criterion"],
        metavar="NAME",
        help="aic, aicc, bic, ebic, cp, adjr2, rss, press or pvalue. By default aic, or ebic for wide data.",
    ),
    flag("--alpha", read_numbers, "LEVEL[,LEVEL]", "For pvalue: one level, or those to enter and to leave."),
    Option(
        ["--test"],
        multiple=True,
        metavar="TEST[,TEST]",
        help="For pvalue: f, lr, wald or score; or to enter and to leave. Or a FILE, as under --assess.",
    ),
    Option(["--event"], metavar="COLUMN", help="1 where a time ended in an event. It means Cox."),
    name_list("--strata", "For Cox, columns whose levels have their own baseline hazards; or matched sets."),
    name_list("--random", "Columns whose levels each get a random intercept: a mixed model."),
    name_list("--offset", "Columns that enter with a coefficient of 1."),
    Option(["--frequency-weights"], metavar="COLUMN", help="How many observations each row stands for."),
    Option(["--sampling-weights"], metavar="COLUMN", help="Survey weights, which give design-based errors."),
    name_list("--sampling-strata", "For a survey: the columns of its strata."),
    Option(["--no-groups"], is_flag=True, default=None, help="The rows are independent, though an ID repeats."),
    Option(["--imputation"], metavar="COLUMN", help="Numbers the stacked imputed data sets."),
    Option(
        ["--inference"], is_flag=True, default=None, help="Allow for the selection in p-values, even if it is slow."
    ),
    Option(["--max-vif"], type=float, help="The highest variance inflation factor allowed."),
    flag("--signs", read_signs, "A=+,B=-", "The signs that coefficients must have; or + or - for all.", repeated=True),
    name_list("--exposure", "The feature whose effect is of interest. It never leaves."),
    Option(["--change-in-estimate"], type=float, help="Keep a term whose removal shifts that effect by this share."),
    Option(["--stream/--no-stream"], default=None, help="Read the file in pieces. By default, only a large one."),
]
ESTIMATOR = [
    Option(
        ["--model"],
        metavar="NAME",
        help="Select by cross-validating linear, ridge, logistic, lda, naive-bayes, knn, svm, forest, boosting, "
        "lightgbm, xgboost or catboost.",
    ),
    Option(["--scoring"], metavar="NAME", help="A scikit-learn scoring name. By default, r2, accuracy or roc_auc."),
    Option(["--cv"], type=int, help="The number of folds (5), shuffled by --seed."),
    Option(["--time"], metavar="COLUMN", help="Each fold trains on the past alone."),
    Option(["--early-stopping"], type=float, metavar="SHARE", help="Stop boosting by this share of each fold's rows."),
    Option(["--fast/--no-fast"], default=None, help="--no-fast refits every candidate."),
]
READING = [
    name_list("--categorical", "Columns to read as categories, whatever they hold."),
    Option(["--sheet"], metavar="NAME", help="A workbook's sheet, by name or by number from 1."),
    Option(["--header"], type=int, metavar="LINE", help="The line that holds the names; 0 if none does."),
    Option(["--separator"], metavar="CHARACTER", help="The character between fields, or tab."),
    Option(["--encoding"], metavar="NAME", help="The text encoding, such as cp1250."),
    Option(["--decimal"], metavar="MARK", help="The decimal mark: . or ,"),
    Option(["--date-order"], metavar="ORDER", help="dmy, mdy or ymd."),
    name_list("--na-values", "How missing values are spelled."),
]
TRUST = [
    Option(["--stability"], type=int, metavar="N", help="Repeat the selection on N bootstrap samples."),
    Option(["--subsample"], type=float, metavar="SHARE", help="For --stability: draw this share, without replacement."),
    Option(["--validate"], type=int, metavar="N", help="Correct the model's performance by N bootstrap samples."),
    Option(["--assess"], is_flag=True, help="Score the selection on held-out rows; with --test FILE, on that file's."),
    Option(["--outer"], type=IntRange(2), metavar="N", help="For --assess: the number of outer folds (5)."),
    Option(["--repeats"], type=int, metavar="N", help="For --assess: how often to split. By default, more if cheap."),
    name_list("--metrics", "For --assess and --validate: auc, gini, ks, brier, r2, calibration_slope and so on."),
    Option(
        ["--horizon"], type=float, metavar="TIME", help="For those, with Cox: check the predicted risk by this time."
    ),
    Option(["--seed"], type=IntRange(0, 2**32 - 1), default=0, metavar="N", help="Fixes all folds and draws (0)."),
]
AVERAGING = [
    Option(["--average"], is_flag=True, default=None, help="Find and average every regression that is near the best."),
    Option(["--within"], type=float, metavar="DISTANCE", help="For --average: how far above the best AIC or BIC (4)."),
]
CLUSTER = Option(["--scheduler"], metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")
TABLE = Option(["--table"], metavar="FILE", help="Write a regression's table for a paper: csv, xlsx, tex, md or html.")
REDUCED = Option(["--output"], metavar="FILE", help="Write the selected columns and the target: csv, parquet, xlsx.")
PREDICTING = [
    flag("--times", read_numbers, "T,T,...", "For Cox: give the probability of surviving past each time."),
    Option(
        ["--shrink"],
        is_flag=False,
        flag_value="validation",
        metavar="[FACTOR]",
        help="Shrink the slopes by this factor, or by that of --validate, and estimate the intercept again.",
    ),
    Option(["--average"], is_flag=True, help="Predict by the models of select --average, not by the selected one."),
    Option(["--linear"], is_flag=True, help="Give the linear predictor, such as the log odds."),
    Option(["--output"], metavar="FILE", help="Write csv, tsv, parquet or xlsx. By default, CSV to standard output."),
]
# The model knows which columns are categories.
REREADING = [option for option in READING if option.name != "categorical"]
