"""Reading the text of flags."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from pareback.cli.flags import read_groups, read_names, read_pairs
from pareback.cli.main import main


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("a, b,,c ", ["a", "b", "c"]),
        ("ns(age, df=3),bmi", ["ns(age, df=3)", "bmi"]),
        ("a,bs(log(b), knots=[1, 2]):c,d", ["a", "bs(log(b), knots=[1, 2]):c", "d"]),
        ('C(g, Treatment("x")),h', ['C(g, Treatment("x"))', "h"]),
        ("(0,5],(5,9]", ["(0,5]", "(5,9]"]),
        ('a, "weight, kg","say ""(b"""', ["a", "weight, kg", 'say "(b"']),
        ('open (,shut,5"', ["open (", "shut", '5"']),
    ],
)
def test_names_end_at_commas_outside_brackets_and_quotes(text, names):
    assert read_names((text,)) == names


def test_pairs_and_groups_take_terms_with_commas_and_equals_signs():
    assert read_pairs(('ns(a, df=3)=2,"b, kg"=1',), int) == {"ns(a, df=3)": 2, "b, kg": 1}
    assert read_groups(("ns(a, df=3),b", "size (cm)=poly(c, 2),d")) == {
        "ns(a, df=3)+b": ["ns(a, df=3)", "b"],
        "size (cm)": ["poly(c, 2)", "d"],
    }


def test_a_spline_can_be_kept():
    data, term = str(Path(__file__).parents[2] / "examples/diabetes.csv"), "ns(age, df=3)"
    done = CliRunner().invoke(main, ["select", data, "--formula", f"progression ~ {term} + bmi", "--keep", term])
    assert done.stdout.startswith(f"Selected 2 of 2 features: {term}, bmi")
