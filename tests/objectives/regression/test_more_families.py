"""Negative binomial, ordinal, grouped binomial and start-stop Cox models, on awkward data and bad input."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from likelihood_cases import cold_aic, dummies, evaluator_for
from numpy.testing import assert_allclose
from scipy import stats
from walking import assert_walks_like

import pareback as pb
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.families.cox import baseline_hazards
from pareback.objectives.regression.families.registry import FAMILIES as BY_NAME
from pareback.objectives.regression.fits import Baseline

pytestmark = pytest.mark.filterwarnings("ignore::pareback.SelectionWarning")
TERMS = ["a", "b", "noise", "group"]


def whole(table, target=None, **options):
    result = pb.select(pb.Regression(table, target, target and TERMS, **options), size=len(TERMS))
    assert len(result.selected) == len(TERMS)
    return result.model


def estimates(model):
    return np.array([(row.estimate, row.standard_error) for row in model.table])


def awkward(kind, seed, n=80):
    """With a duplicate, a sum, a constant, a badly scaled column and a factor with a rare level."""
    rng = np.random.default_rng(seed)
    (a, b, c), level = rng.standard_normal((3, n)), np.append([2, 2], rng.integers(2, size=n - 2))
    X = np.column_stack([a, 1e6 + 1e3 * b, a, a + c, c, np.ones(n), dummies(level, 3)])
    mean, trials = np.exp(1 + 0.6 * a - 0.3 * b), rng.integers(1, 30, n) * 1.0
    ranks, times = np.digitize(a + rng.logistic(size=n), [-1, 0, 1]), np.ceil(9 * rng.exponential(1 / mean))
    family, y, extras = {
        "overdispersed": ("negative-binomial", rng.poisson(rng.gamma(0.3, mean)) * (level < 2), {}),
        "underdispersed": ("negative-binomial", rng.binomial(12, mean / (mean + 9)), {}),
        "nearly poisson": ("negative-binomial", rng.poisson(mean), {}),
        "huge counts": ("negative-binomial", rng.poisson(rng.gamma(50, 1e7 * mean)), {}),
        "rare rank": ("ordinal", np.where(np.arange(n) == 5, 2, ranks + (ranks > 1)), {"n_classes": 5}),
        "absent rank": ("ordinal", 2 * ranks * (level < 2), {"n_classes": 8}),
        "separated ranks": ("ordinal", np.digitize(a + 0.3 * b, [-0.5, 0.5]), {"n_classes": 3}),
        "partly separated": ("ordinal", np.where(a > 0.5, 2, rng.integers(2, size=n)), {"n_classes": 3}),
        "trials": (
            "binomial",
            rng.binomial(trials.astype(int), 1 / (1 + mean)) * (level < 2) / trials,
            {"trials": trials, "n_classes": 2},
        ),
        "late entry": ("cox", times, {"entry": np.floor(times * rng.random(n)), "event": (level < 2) * 1.0}),
    }[kind]
    return Design(BY_NAME[family], X, np.array([0, 1, 2, 3, 4, 5, 6, 6]), y.astype(float), **extras)


KINDS = ["overdispersed", "underdispersed", "nearly poisson", "huge counts", "rare rank", "absent rank"]
KINDS += ["separated ranks", "partly separated", "trials", "late entry"]


@pytest.mark.parametrize("kind", KINDS)
def test_every_move_is_that_of_refitting(kind):
    design = awkward(kind, 1)
    assert_walks_like(*evaluator_for(design), cold_aic(design), 1, moves=5, rtol=1e-9)


def test_counts_that_are_not_overdispersed_get_the_poisson_model(frame):
    frame["even"] = np.random.default_rng(0).binomial(4, 1 / (1 + np.exp(-frame["a"])))
    ours, poisson = (whole(frame, "even", family=family) for family in ("negative-binomial", "poisson"))
    assert ours.statistics["theta"] == math.inf
    assert ours.statistics["aic"] == pytest.approx(poisson.statistics["aic"] + 2, rel=1e-10)
    assert_allclose(estimates(ours), estimates(poisson), rtol=1e-6)


@pytest.mark.parametrize("shape", [0.1, 3, 1e4])
def test_huge_counts_reach_the_greatest_likelihood(frame, shape):
    rng = np.random.default_rng(0)
    frame["huge"] = rng.poisson(rng.gamma(shape, np.exp(16 + frame["a"]) / shape))
    model = whole(frame, "huge", family="negative-binomial")
    mean, theta = model.predict(frame), model.statistics["theta"]

    def log_likelihood(mean, theta):
        return stats.nbinom.logpmf(frame["huge"], theta, theta / (theta + mean)).sum()

    assert model.statistics["log_likelihood"] == pytest.approx(best := log_likelihood(mean, theta), rel=1e-8)
    assert all(max(log_likelihood(mean * by, theta), log_likelihood(mean, theta * by)) < best for by in (0.99, 1.01))


def test_a_level_with_no_counts_has_no_standard_error(frame):
    model = whole(
        frame.assign(visits=frame["visits"] * (frame["group"] != "west")), "visits", family="negative-binomial"
    )
    assert [row.name for row in model.table if math.isnan(row.standard_error)] == ["group[west]"]


def test_separated_ranks_have_no_standard_error(frame):
    model = whole(frame.assign(grade=frame["grade"] * (frame["group"] != "west")), "grade", family="ordinal")
    assert [row.name for row in model.table if math.isnan(row.standard_error)] == ["group[west]"]


def test_overdispersion_names_the_remedy(frame):
    with pytest.warns(pb.SelectionWarning, match="negative-binomial"):
        whole(frame, "visits", family="poisson")


def test_the_order_of_an_ordinal_target(frame):
    by_value, rank = whole(frame, "grade", family="ordinal"), frame["grade"] // 5
    assert [row.name for row in by_value.table[:4]] == ["0|5", "5|10", "10|15", "a"]
    declared = pd.Categorical.from_codes(rank + (rank > 0), ["poor", "unused", "fair", "good", "best"], ordered=True)
    inferred = whole(frame.assign(grade=declared), "grade")
    numbered = whole(
        frame.assign(grade=[f"from ${each * 100:,}" for each in frame["grade"]]), "grade", family="ordinal"
    )
    assert (inferred.family, inferred.classes) == ("ordinal", ("poor", "fair", "good", "best"))
    for model in (inferred, numbered):
        assert_allclose(estimates(model), estimates(by_value))
    assert whole(frame.assign(grade=declared.as_unordered()), "grade").family == "multinomial"
    assert whole(frame, "ill", family="ordinal").family == "binomial"


@pytest.mark.parametrize("absent", [[0], [5], [15], [5, 10]])
def test_rows_that_lack_a_level_are_fitted_as_they_would_be_alone(frame, absent):
    rows, every = np.flatnonzero(~frame["grade"].isin(absent)), np.arange(len(TERMS))
    part = pb.Regression(frame, "grade", TERMS, family="ordinal").prepare().on_rows(rows)
    alone = whole(frame.iloc[rows], "grade", family="ordinal")
    predicted, theirs = part.predictor(every)(part.sample()).values, alone.predict(frame.iloc[rows])
    assert not predicted[:, np.array(absent) // 5].any()
    assert_allclose(predicted[:, predicted.any(axis=0)][:, -np.c_[theirs].shape[1] :], np.c_[theirs], rtol=1e-5)
    assert_allclose(part.estimates(every, None), [np.nan] * 3 + list(estimates(alone)[-5:, 0]), rtol=1e-5)


def test_a_level_in_one_row_fails_no_check(frame):
    frame.loc[0, "grade"] = 7
    result = pb.select(pb.Regression(frame, "grade", TERMS, family="ordinal"))
    steady, checked, held_out = pb.stability(result, 6), pb.validate(result, 6), pb.assess(result, outer=3, repeats=1)
    assert (steady.failures, checked.failures) == ({}, {})
    assert 0.6 < held_out.score < 0.8


def test_grouped_trials_are_as_a_row_for_each(frame):
    frame.loc[:4, ["hits", "misses"]] = 0
    grouped = whole(frame, formula="cbind(hits, misses) ~ a + b + noise + group")
    each = pd.concat([frame.assign(hit=1, n=frame["hits"]), frame.assign(hit=0, n=frame["misses"])])
    assert_allclose(estimates(grouped), estimates(whole(each, "hit", frequency_weights="n")), rtol=1e-6)


def test_a_fit_at_the_poisson_limit_scores_overdispersed_rows_as_poisson_does(frame):
    steady = frame.assign(visits=frame["copies"] + (frame["a"] > 0))
    ours, limit = (
        pb.assess(pb.Regression(steady, "visits", ["a"], family=family), test=frame).score
        for family in ("negative-binomial", "poisson")
    )
    assert ours == pytest.approx(limit)


def test_the_formula_of_grouped_trials_refits_in_statsmodels(frame):
    import statsmodels.api as sm

    model = whole(frame, formula="cbind(hits, 8 - hits) ~ a + b + noise + group")
    peer = sm.GLM.from_formula(model.formula, frame, family=sm.families.Binomial()).fit()
    assert_allclose(model.predict(frame), peer.predict(frame), rtol=1e-6)


@pytest.fixture
def periods(frame):
    """Each subject's follow-up, cut in three."""
    rows = frame.assign(who=frame.index).loc[frame.index.repeat(3)].reset_index(drop=True)
    part = rows.index % 3
    return rows.assign(
        start=rows["time"] * part / 4, time=rows["time"] * (part + 1 + (part == 2)) / 4, died=rows["died"] * (part == 2)
    )


def test_cutting_up_the_follow_up_changes_nothing(frame, periods):
    cut, uncut = (
        whole(periods, formula="Surv(start, time, died) ~ a + b + noise + group"),
        whole(frame, "time", event="died"),
    )
    assert_allclose(estimates(cut), estimates(uncut), rtol=1e-6)
    assert cut.statistics["bic"] == pytest.approx(uncut.statistics["bic"])


def test_start_stop_times_may_be_negative(periods):
    early = periods.assign(start=periods["start"] - 50, time=periods["time"] - 50)
    one, other = (whole(table, formula="Surv(start, time, died) ~ a + b + noise + group") for table in (periods, early))
    assert_allclose(other.predict(periods, times=[-40]), one.predict(periods, times=[10]))


def test_a_check_keeps_a_subjects_rows_together(periods):
    def groups(table, **options):
        found = pb.Regression(table, formula="Surv(start, time, died) ~ a", **options).prepare().layout().groups
        subjects = table["who"][table["a"].notna()]
        assert pd.Series(found).groupby(subjects.to_numpy()).nunique().max() == 1
        return len(set(found))

    shuffled = periods.sample(frac=1, random_state=0)
    assert groups(periods) == groups(shuffled, groups="who") == groups(shuffled.assign(id=shuffled["who"])) == 300
    assert groups(periods.assign(a=periods["a"].mask(periods.index % 7 == 0))) > 280
    with pytest.raises(pb.InputError, match="keep each subject's rows together"):
        groups(shuffled)


def test_whole_number_times_alone_do_not_make_rows_one_subject(frame):
    def layout(table):
        return pb.Regression(table, formula="Surv(start, time, died) ~ side + a").prepare().layout()

    ages = frame.assign(start=40 + frame.index % 25, time=lambda rows: rows["start"] + rows["copies"])
    assert len(set(layout(ages.sample(frac=1, random_state=0)).groups)) > 100
    years = pd.concat([frame.assign(start=year, time=year + 1) for year in range(3)])
    with pytest.raises(pb.InputError, match="keep each subject's rows together"):
        layout(years)


def test_hazards_are_tested_for_subjects_with_one_event(periods):
    formula = "Surv(start, time, died) ~ a + b + noise + group"
    tests = (whole(periods, formula=formula, groups=groups).proportional_hazards() for groups in ("who", None))
    assert_allclose(*tests, rtol=1e-6)
    with pytest.raises(pb.InputError, match="groups with several events"):
        whole(periods, formula=formula, groups=periods["who"] // 2).proportional_hazards()


@pytest.mark.parametrize("labels", [["2 days", "1 week", "3 Months"], ["<500", "501-1k", "2k-5k"]])
def test_numbers_in_different_units_give_no_order(frame, labels):
    def classes(labels):
        return whole(frame.assign(rank=np.take(labels, frame["copies"] - 1)), "rank", family="ordinal").classes

    with pytest.raises(pb.InputError, match="no known order"):
        classes(labels)
    assert classes(numbered := tuple(f"{at}: {label}" for at, label in enumerate(labels))) == numbered


def test_a_resample_that_lacks_a_rare_level_leaves_the_deviance_finite(frame):
    table = frame.assign(grade=frame["grade"].mask(frame.index == 0, 99))
    assert 2 < pb.validate(pb.Regression(table, "grade", ["a"], family="ordinal"), 8).corrected["deviance"] < 3


def test_survival_is_a_step_function_that_ends_with_the_follow_up():
    curve = Baseline((2.0, 5.0), (math.log(0.1), math.log(0.3)), 6.0).survival(np.log([2, np.nan]), [1, 2, 4, 6, 7])
    assert_allclose(-np.log(curve), [[0, 0.2, 0.2, 0.6, np.nan], [np.nan] * 5])


def test_the_baseline_hazard_of_equal_imputations_and_of_extreme_risks():
    design = awkward("late entry", 0)
    eta, twice = design.X[:, 0], replace(design.take(np.arange(80).repeat(2)), imputations=2)
    assert_allclose(baseline_hazards(twice, eta.repeat(2))[0][:2], baseline_hazards(design, eta)[0][:2])
    # Each row dwarfs those that outlive it, so its own event adds 1 to its hazard. The last stratum has no event.
    times, event = np.arange(1.0, 6), np.array([1.0, 1, 1, 1, 0])
    found = baseline_hazards(
        Design(BY_NAME["cox"], eta[:5, None], design.owner[:1], times, event=event, strata=times > 4), -400 * times
    )
    assert_allclose(found[0].log_hazards, 400 * times[:4])
    assert found[1] == ((), (), 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula": "vote ~ a", "family": "ordinal"}, "no known order"),
        ({"formula": "y ~ a", "family": "ordinal"}, "Classes must repeat"),
        ({"formula": "cost ~ a", "family": "negative-binomial"}, "must be counts"),
        ({"formula": "visits ~ a", "family": "negative-binomial", "criterion": "pvalue", "test": "f"}, "no F test"),
        ({"formula": "cbind(hits, misses) ~ a", "family": "poisson"}, "is for binomial models"),
        ({"formula": "cbind(hits, misses) ~ a", "event": "died"}, "is for binomial models"),
        ({"formula": "cbind(hits, size) ~ a"}, "must be counts"),
        ({"formula": "cbind(hits + 2, misses - 1) ~ a"}, "must be counts"),
        ({"formula": "cbind(copies, 0 * misses) ~ a"}, "same outcome"),
        ({"formula": "cbind(hits, misses) ~ a + misses"}, "among the terms"),
        ({"formula": "cbind(hits) ~ a"}, "Write cbind"),
        ({"formula": "I(size / 3) ~ a", "family": "binomial", "weights": "copies"}, "are its trials"),
        ({"formula": "I(hits / 8) ~ a", "family": "binomial"}, "trials as `weights`"),
        ({"formula": "Surv(time, time, died) ~ a"}, "must start before it stops"),
        ({"formula": "Surv(start, time, died) ~ a", "family": "poisson"}, "is for Cox models"),
    ],
)
def test_what_has_no_meaning_is_refused(frame, options, message):
    with pytest.raises(pb.InputError, match=message):
        pb.select(pb.Regression(frame, **options))


def test_ordinal_robust_errors_come_from_each_rows_influence(frame):
    frame = frame[:40].assign(ward=np.arange(40) // 10)

    def model(**options):
        return pb.select(pb.Regression(frame, "grade", ["a"], family="ordinal", **options), size=1).model

    def nudged(ward, step):
        return estimates(model(weights=1 + step * (frame["ward"] == ward).to_numpy()))[:, 0]

    influences = [(nudged(ward, 1e-4) - nudged(ward, -1e-4)) / 2e-4 for ward in range(4)]
    sampled = model(groups="ward", sampling_weights=np.ones(40))
    assert_allclose(estimates(sampled)[:, 1], np.linalg.norm(influences, axis=0) * (4 / 3) ** 0.5, 1e-5)
