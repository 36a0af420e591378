import math

import numpy as np
import pytest
from scipy import optimize, stats

from pareback.inference.truncated import EVERYWHERE, find_set, length_pvalue, student_figures

OUTSIDE = np.array([[-np.inf, -1.0], [1.7, np.inf]])


@pytest.mark.parametrize("df", [3, 40, np.inf])
@pytest.mark.parametrize("observed", [-2.5, 0.3, 9.0])
def test_with_no_truncation_the_figures_are_the_ordinary_ones(observed, df):
    law = stats.norm if df == np.inf else stats.t(df)
    expected = (observed, observed - law.ppf(0.975), observed + law.ppf(0.975), 2 * law.sf(abs(observed)))
    assert student_figures(observed, df, EVERYWHERE, 10) == pytest.approx(expected, rel=1e-7, abs=1e-20)


@pytest.mark.parametrize("observed", [1.9, 2.6, 4.0])
def test_figures_solve_the_truncated_distribution(observed):
    def above(mean):
        return stats.norm.sf(observed - mean) / (stats.norm.cdf(-1 - mean) + stats.norm.sf(1.7 - mean))

    roots = [optimize.brentq(lambda mean, at=at: above(mean) - at, -9, 9) for at in (0.5, 0.025, 0.975)]
    found = student_figures(observed, np.inf, OUTSIDE, 10)
    assert found[:3] == pytest.approx(roots, abs=0.01)
    assert found.pvalue == pytest.approx(2 * above(0))
    mirrored = student_figures(-observed, np.inf, -OUTSIDE[::-1, ::-1], 10)
    assert mirrored == pytest.approx((-found.estimate, -found.high, -found.low, found.pvalue))


@pytest.mark.parametrize("df", [4, np.inf])
@pytest.mark.parametrize("edge", [1.5, 12, 45])
def test_a_value_at_the_edge_of_a_one_sided_set_has_a_finite_interval_that_agrees_with_its_pvalue(edge, df):
    found = student_figures(edge + 0.001, df, np.array([[edge, np.inf]]), 20)
    assert -math.inf < found.low <= found.estimate <= found.high < math.inf
    assert found.low <= edge <= found.high
    assert (found.pvalue < 0.05) == (found.low > 0)


def test_a_length_has_the_truncated_chi_distribution():
    expected = stats.chi(3).sf(3.1) / stats.chi(3).sf(2.4)
    assert length_pvalue(3.1, 3, np.inf, np.array([[2.4, np.inf]]), 10) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("gap", "observed"), [((-1.41, 1.41), 1.5), ((-0.3, 2.6), -2.0), ((-14.2, 0.8), 3.0), ((-6.1, 6.1), 6.4)]
)
def test_the_edges_near_the_observed_value_are_found(gap, observed):
    found = find_set(lambda value: not gap[0] < value < gap[1], observed)
    assert found.shape == (2, 2)
    assert (found[0, 0], found[1, 1]) == (-math.inf, math.inf)
    for error, expected in zip((gap[0] - found[0, 1], found[1, 0] - gap[1]), gap, strict=True):
        assert 0 <= error <= max(abs(expected - observed) / 4, 1) ** 3 / 32


@pytest.mark.parametrize("observed", [1.7, 2.2, 2.6, -2.4])
def test_rounding_the_edges_never_lowers_a_pvalue(observed):
    exact = np.array([[-2.93, -1.23], [0.83, 2.81]])
    found = find_set(lambda value: any(low < value < high for low, high in exact), observed)
    rounded, true = (student_figures(observed, 100, within, 20).pvalue for within in (found, exact))
    assert true < rounded < 1.25 * true


def test_the_observed_value_is_in_the_set_even_where_the_replay_disagrees():
    found = find_set(lambda value: abs(value) > 1.6, 1.5)
    assert ((found[:, 0] < 1.5) & (found[:, 1] > 1.5)).any()
