import json
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

import pareback as pb
from pareback.cli import searching
from pareback.cli.main import main
from pareback.engine.plan import Options
from pareback.objectives.cross_validated.presets import MODELS
from pareback.objectives.regression.families.registry import FAMILIES, LINKS
from pareback.searches.catalogue import SEARCHES

DIABETES = str(Path(__file__).parents[2] / "examples" / "diabetes.csv")
SELECT = ["select", DIABETES, "--target", "progression"]
WORKED = ["expression", "3*x1*x2 - x3 + 4*x4"]


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments, code=0, **options):
    outcome = CliRunner().invoke(main, arguments, catch_exceptions=False, **options)
    assert outcome.exit_code == code, outcome.output
    return outcome


def answer(*arguments, **options):
    return json.loads(run(*arguments, "--json", **options).stdout, parse_constant=pytest.fail)


def test_the_worked_example_shows_its_table():
    lines = [" ".join(line.split()) for line in run(*WORKED).stdout.splitlines()]
    assert lines[4:8] == [
        "1 x1: 3, x2: 3, x3: 7, x4: 2 drop x3 7 3 x1, x2, x4 <- chosen",
        "2 x1: 4, x2: 4, x4: 3 drop x1 (tied with x2) 4 2 x2, x4",
        "3 x2: 4, x4: 0 drop x2 4 1 x4",
        "4 x4: 0 drop x4 0 0 (none)",
    ]
    assert "Selected 3 of 4 features: x1, x2, x4" in lines
    assert "2 4 {x2, x4}, {x1, x4}" in lines
    assert "optimis" not in " ".join(lines)


def test_a_small_problem_shows_every_candidate_in_a_narrow_terminal():
    names = [f"feature{at}" for at in range(12)]
    text = " + ".join(f"{at + 1}*{name}" for at, name in enumerate(names))
    shown = run("expression", text, "--size", "11", "--method", "SBS", env={"COLUMNS": "80"}).stdout
    assert all(f"{name}:" in shown for name in names)
    assert max(map(len, shown.splitlines())) <= 80


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--max-seconds", "-1"], "--max-seconds must be"),
        (["--patience", "-1"], "--patience must be"),
        (["--alpha", "0.1"], "--criterion pvalue"),
        (["--keep", "max_cost"], "--keep: There is no feature 'max_cost'"),
        (["--size=99"], "--size 99 is more"),
        (["--method", "lrs", "--add", "1"], "With --add and --remove both 1"),
        (["--model", "ridge", "--early-stopping", "0.1"], "--early-stopping needs"),
        (["--save", "no/size=3/max_cost.json"], "no/size=3/max_cost.json"),
    ],
)
def test_messages_spell_options_as_flags(flags, words):
    assert words in run(*SELECT, *flags, code=2).stderr


def test_views_spell_options_as_flags_and_leave_the_users_names():
    frame = pd.read_csv(DIABETES).rename(columns={"age": "date_order", "bmi": "size=1"})
    frame.loc[0, ["date_order", "size=1"]] = None
    frame.to_csv("gaps.csv", index=False)
    flags = ["--target", "progression", "--max-evaluations", "15", "--model", "ridge", "--no-fast", "--missing", "drop"]
    shown = " ".join(run("select", "gaps.csv", *flags).output.split())
    for words in ("with no date_order, size=1.", "stopped by --max-evaluations", "because --no-fast", "with --assess"):
        assert words in shown


def test_a_classifier_shows_its_class_counts():
    shown = run("select", DIABETES, "--target", "sex", "--model", "lda").stdout
    assert "A (235 rows), B (207 rows)" in shown


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--minimise"], "Did you mean '--minimize'?"),
        (["a + b", "--sise", "1"], "Did you mean '--size'?"),
        (["a", "+", "b"], "quotes"),
        (["F(x) = x(1) + x(2)"], "an index or a factor"),
    ],
)
def test_a_slip_is_not_read_as_an_expression(words, message):
    assert message in run("expression", *words, code=2).stderr


@pytest.mark.parametrize("columns", [60, 70, 80, 90])
def test_a_narrow_path_keeps_each_figure_and_the_mark_beside_a_name(columns):
    flags = ["--target", "sex", "--criterion", "pvalue"]
    path = run("select", DIABETES, *flags, "--verbose", env={"COLUMNS": str(columns)}).stdout.partition("\nPath")[2]
    assert "<- chosen" in path
    assert not re.search(r"(?m)^\s*\d*\s*<- chosen|\(\+\d", path)
    assert not re.search(r"(?m)\b(age|bmi|bp|hdl):(  |$)", path)


def test_ctrl_c_while_the_drops_are_scored_still_saves(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("pareback.engine.conclusion._drops_from", interrupt)
    run(*WORKED, "--save", "saved.json", code=130)
    assert pb.load("saved.json").selected == ("x1", "x2", "x4")


def test_the_levels_of_the_tests_are_shown():
    shown = run(*SELECT, "--criterion", "pvalue", "--alpha", "0.05,0.1", "--method", "stepwise").stdout
    assert "by p-value (0.05 to enter, 0.1 to stay)" in shown


def test_a_power_of_ten_is_no_sum():
    assert answer("expression", "1e-3*d + e + f")["score"] == 2.001


def test_an_expression_may_begin_with_a_minus():
    assert answer("expression", "-a + h", "--minimize")["selected"] == ["a"]


@pytest.mark.parametrize(
    ("flags", "selected"),
    [
        (["--size", "1:2"], ["x4"]),
        (["--size", "0.5", "--keep", "x3"], ["x3", "x4"]),
        (["--costs", "x1=1,x2=1", "--costs", "x3=1, x4=2", "--max_cost", "2", "--method", "exhaustive"], ["x4"]),
        (["--method", "forward", "--patience", "0", "--feature-groups", "pair=x1,x2"], ["x1", "x2", "x4"]),
        (["--method", "beam", "--width", "3", "--size", "3"], ["x1", "x2", "x4"]),
    ],
)
def test_search_flags(flags, selected):
    assert answer(*WORKED, *flags)["selected"] == selected


def test_select_equals_the_library():
    result = pb.select(pb.Regression(DIABETES, "progression", criterion="bic"), "stepwise")
    printed = answer(*SELECT, "--criterion", "bic", "--method", "stepwise")
    assert (tuple(printed["selected"]), printed["score"], printed["n_rows"]) == (result.selected, result.score, 442)
    assert printed["steps"][0]["candidates"] == result.steps[0].candidates
    assert printed["model"]["coefficients"] == result.model.coefficients


def test_select_shows_what_it_inferred_and_the_coefficients():
    shown = run(*SELECT).stdout
    for expected in ("gaussian (inferred)", "442 used", "sex: category", "(Intercept)", "optimistic"):
        assert expected in shown


def test_the_last_row_of_the_path_says_what_a_rule_forbade():
    flags = [*SELECT, "--exposure", "bmi", "--change-in-estimate", "0.001"]
    vetoes = (
        pb.select(pb.Regression(DIABETES, "progression", exposure="bmi", change_in_estimate=0.001)).declined[0].vetoes
    )
    name, reason = next(iter(vetoes.items()))
    assert f"{name}: {reason}" in run(*flags, "--verbose", env={"COLUMNS": "600"}).stdout


def test_standard_input():
    piped = answer("select", "-", "--target", "PROGRESSION", input=Path(DIABETES).read_bytes())
    assert piped["selected"] == answer(*SELECT)["selected"]


@pytest.mark.skipif(sys.platform == "win32", reason="standard input has no path there")
def test_a_file_on_standard_input_is_never_overwritten():
    Path("data.csv").write_bytes(Path(DIABETES).read_bytes())
    command = [sys.executable, "-m", "pareback", "select", "-", *SELECT[2:], "--output", "data.csv"]
    with Path("data.csv").open() as piped:
        assert "it is an input" in subprocess.run(command, stdin=piped, capture_output=True, text=True).stderr


def test_a_model_with_both_checks_and_every_output():
    outputs = ["--save", "result.json", "--report", "page.html", "--output", "reduced.csv"]
    printed = answer(
        *SELECT, "--model", "ridge", "--size", "3", "--stability", "10", "--assess", "--repeats", "1", *outputs
    )
    assert list(pd.read_csv("reduced.csv")) == [*printed["selected"], "progression"]
    assert (pb.load("result.json").stability.resamples, len(printed["assessment"]["folds"])) == (10, 5)
    run("report", "result.json", "again.html")
    assert Path("again.html").read_text() == Path("page.html").read_text()


def test_output_holds_the_columns_that_a_formula_reads():
    run("select", DIABETES, "--formula", "log(progression) ~ log(bmi) + bp", "--output", "reduced.csv")
    assert list(pd.read_csv("reduced.csv")) == ["bmi", "bp", "progression"]


def test_one_checkpoint_serves_the_search_and_both_checks():
    flags = [*SELECT, "--stability", "10", "--assess"]
    plain, first, resumed = answer(*flags), *(answer(*flags, "--checkpoint", "run.db") for _ in range(2))
    for key in ("selected", "stability", "assessment"):
        assert plain[key] == first[key] == resumed[key]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["select", "nothing.csv", "--target", "y"], "nothing.csv"),
        (["select", DIABETES], "--target"),
        (["select", DIABETES, "--target", "progresion"], "Did you mean 'progression'"),
        ([*SELECT, "--family", "binomial"], "binomial"),
        ([*SELECT, "--method", "backwards"], "Did you mean 'backward'"),
        ([*SELECT, "--size", "many"], "--size"),
        ([*SELECT, "--costs", "age"], "A=1,B=2"),
        ([*SELECT, "--width", "3"], "does not apply to --method backward"),
        ([*SELECT, "--scoring", "r2"], "--model"),
        ([*SELECT, "--model", "knn", "--criterion", "bic"], "does not go with --model"),
        ([*SELECT, "--stability", "0"], "at least 2"),
        ([*SELECT, "--subsample", "0.5"], "goes with --stability"),
        ([*SELECT, "--output", DIABETES], "it is an input"),
        ([*SELECT, "--save", "same", "--report", "same"], "its own file"),
        (["expression", "x1 +* x2"], "^"),
        (["report", DIABETES, "page.html"], "not a saved result"),
    ],
)
def test_bad_input_exits_with_2_and_a_message(arguments, message):
    outcome = run(*arguments, code=2)
    assert message in outcome.stderr
    assert outcome.stdout == ""


@pytest.mark.parametrize("flag", ["--save", "--report", "--output", "--checkpoint"])
def test_an_unwritable_path_is_found_before_the_search(flag, monkeypatch):
    monkeypatch.setattr(searching, "run_search", lambda *_: pytest.fail("the search began"))
    assert "folder does not exist" in run(*SELECT, flag, "missing/out.csv", code=2).stderr


def test_ctrl_c_prints_and_saves_the_path_so_far(monkeypatch):
    def interrupt(step):
        raise KeyboardInterrupt

    monkeypatch.setattr(searching, "Options", lambda **options: Options(callback=interrupt))
    assert "UNFINISHED" in run(*SELECT, "--save", "result.json", "--output", "reduced.csv", code=130).stdout
    saved = pb.load("result.json")
    assert (saved.stop_reason, saved.finished, len(saved.steps)) == ("interrupted", False, 1)
    assert not Path("reduced.csv").exists()


def test_names_stay_text_in_the_terminal():
    frame = pd.read_csv(DIABETES).rename(columns={"bmi": "[red]b[/red]:smile:", "bp": "\x1b[2Jbp"})
    frame.to_csv("odd.csv", index=False)
    shown = run("select", "odd.csv", "--target", "progression", color=True).output
    assert "[red]b[/red]:smile:" in shown
    assert r"\x1b[2Jbp" in shown
    assert "\x1b" not in shown + run("select", "odd.csv", "--target", "nothing", color=True, code=2).output


@pytest.mark.parametrize("model", [[], ["--model", "ridge"]])
@pytest.mark.parametrize("kind", ["number", "category", "number with gaps"])
def test_a_perfect_predictor_is_flagged(model, kind):
    frame = pd.read_csv(DIABETES)
    high = frame.progression > 150
    leak = {"number": frame.progression, "category": high.map(str), "number with gaps": frame.progression.iloc[::2]}
    frame.assign(progression=high, later=leak[kind]).to_csv("leaky.csv", index=False)
    assert "later predicts the target perfectly" in run("select", "leaky.csv", *SELECT[2:], *model).stderr
    assert "leak" not in run(*SELECT, *model).stderr


@pytest.mark.parametrize("width", [30, 50, 80])
def test_a_narrow_terminal_breaks_no_number(width):
    wide, narrow = (run(*SELECT, env={"COLUMNS": str(each)}).stdout for each in (200, width))
    assert max(map(len, narrow.splitlines())) <= width
    numbers = re.findall(r"-?\d+\.\d+", wide.partition("Final model")[2])
    assert set(numbers) <= set(re.findall(r"-?\d+\.\d+", narrow))


def test_a_terminal_without_unicode_gets_plain_characters():
    shown = CliRunner(charset="ascii").invoke(main, SELECT).stdout
    assert "-----" in shown
    assert "R^2" in shown
    assert "\\" not in shown


def test_help_names_every_search_and_model():
    shown = run("select", "--help", terminal_width=400).stdout
    assert [name for name in (*SEARCHES, *MODELS) if name not in shown] == []


HEAVY = {"sklearn", "pandas", "numba", "matplotlib", "formulaic", "joblib", "scipy.stats", "jinja2"}


@pytest.mark.parametrize(
    ("arguments", "also"), [(["--help"], {"numpy"}), (WORKED, {"scipy", "pyarrow"}), (SELECT, set())]
)
def test_a_small_run_loads_no_heavy_library(arguments, also):
    command = [sys.executable, "-X", "importtime", "-m", "pareback", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert {line.rpartition("|")[2].strip() for line in log.splitlines()} & (HEAVY | also) == set()


def test_a_test_is_a_statistic_or_a_file():
    rows = Path(DIABETES).read_text().splitlines()
    Path("early.csv").write_text("\n".join(rows[:301]))
    Path("late.csv").write_text("\n".join([rows[0], *rows[301:]]))
    flags = ["--criterion", "pvalue", "--test", "wald", "--test", "late.csv", "--validate", "10", "--metrics", "r2"]
    found = answer("select", "early.csv", "--target", "progression", *flags)
    assert found["settings"]["objective"]["test"] == "wald"
    assert found["assessment"]["n_test_rows"] == 142
    assert found["validation"]["corrected"]["r2"] < found["validation"]["apparent"]["r2"]


@pytest.mark.parametrize("role", ["groups", "sampling_weights", "imputation"])
def test_a_studys_design_reaches_the_regression_and_the_output(role):
    data = pd.read_csv(DIABETES).head(200)
    data = pd.concat([data, data.assign(bmi=data["bmi"][::-1].to_numpy())], ignore_index=True)
    data["design"] = 1 + data.index // (200 if role == "imputation" else 5)
    data.to_csv("study.csv", index=False)
    flags = ["--target", "progression", f"--{role}", "design", "--alpha", "0.1", "--signs", "+", "--output", "out.csv"]
    expected = pb.select(pb.Regression(data, "progression", alpha=0.1, signs="+", **{role: "design"}))
    found = answer("select", "study.csv", *flags)
    assert found["model"]["coefficients"] == pytest.approx(expected.model.coefficients)
    assert "design" in pd.read_csv("out.csv")


def test_a_link_is_listed_and_followed():
    assert ", ".join(LINKS) in " ".join(run("select", "--help").stdout.split())
    run("select", DIABETES, "--target", "sex", "--link", "probit", "--save", "probit.json")
    probit, logit = (pb.select(pb.Regression(DIABETES, "sex", link=link)).score for link in ("probit", "logit"))
    assert pb.load("probit.json").score == pytest.approx(probit) != logit
    assert "Did you mean 'probit'" in run(*SELECT, "--link", "probt", code=2).stderr


def test_help_lists_every_family():
    text = "".join(CliRunner().invoke(main, ["select", "--help"]).stdout.split())
    assert ",".join(FAMILIES) in text


def test_codes_stay_apart_when_the_rows_are_written_too():
    codes = ["250.1", "250.10", "401.9"] * 10
    pd.DataFrame({"code": codes, "y": [len(code) + at / 99 for at, code in enumerate(codes)]}).to_csv(
        "a.csv", index=False
    )
    found = answer("select", "a.csv", "--formula", "y ~ C(code)", "--output", "out.csv")
    assert len(found["model"]["coefficients"]) == 3
    assert pd.read_csv("out.csv", dtype=str)["code"].tolist() == codes


@pytest.mark.parametrize("model", [(), ("--model", "linear", "--cv", "4")])
def test_groups_from_a_file_keep_their_codes_apart(model):
    codes = ["250.1", "250.10", "01", "1"] * 10
    pd.DataFrame({"code": codes, "x": [at % 7 for at in range(40)], "y": range(40)}).to_csv("a.csv", index=False)
    run("select", "a.csv", "--target", "y", "--groups", "code", "--output", "out.csv", *model)
    assert pd.read_csv("out.csv", dtype=str)["code"].tolist() == codes


def test_the_flags_for_strata_and_for_independent_rows():
    data = pd.read_csv(DIABETES)[["bmi", "bp", "sex", "progression"]]
    data.assign(patient_id=data.index // 2).to_csv("visits.csv", index=False)
    command = ["select", "visits.csv", "--target", "progression"]
    assert "--no-groups" in run(*command).stderr
    assert answer(*command, "--no-groups")["settings"]["objective"]["groups"] is False
    assert "do not go together" in run(*command, "--no-groups", "--groups", "patient_id", code=2).stderr
    survey = answer(*command, "--sampling-weights", "bp", "--sampling-strata", "sex")
    assert survey["settings"]["objective"]["sampling_strata"] == ["sex"]
