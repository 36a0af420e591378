"""Defaults that keep a regression from claiming too much: IDs, strata, exposures, divergence and competing risks."""

from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import pareback as pb
from pareback.cli.main import main
from pareback.data.identifiers import TELLING_ROWS
from pareback.engine.observations import Observations

TERMS = ["a", "b", "noise", "group", "side"]


@pytest.fixture
def visits(study):
    return study.rename(columns={"clinic": "patient_id"})


def says(result, words):
    return any(words in notice.text for notice in result.notices)


def errors(result):
    return result.model.summary()["standard_error"]


def path(result):
    return [(step.feature, step.score, step.pvalue) for step in result.steps]


@pytest.mark.parametrize("method", ["backward", "forward"])
@pytest.mark.parametrize("options", [{"criterion": "pvalue"}, {"groups": "clinic"}])
def test_patience_does_not_end_on_moves_that_failed_their_test(study, method, options):
    objective = pb.Regression(study, "y", TERMS, **options)
    at_once, patient = pb.select(objective, method), pb.select(objective, method, patience=1)
    assert (patient.selected, len(patient.steps)) == (at_once.selected, len(at_once.steps) + 1)
    assert pb.select(objective, method, patience=1, choose="last").chosen_step == len(patient.steps)


class TestRepeatingId:
    @pytest.mark.parametrize("spell", [lambda code: 10**17 + code, lambda code: UUID(int=code)], ids=["long", "uuid"])
    @pytest.mark.parametrize("in_file", [False, True])
    def test_any_type_keeps_its_values_apart(self, visits, spell, in_file, tmp_path):
        table = visits[["y", *TERMS, "patient_id"]]
        other = table.assign(patient_id=[spell(code) for code in pd.factorize(table["patient_id"])[0].tolist()])
        other.to_csv(file := tmp_path / "visits.csv", index=False)
        found, usual = (pb.select(pb.Regression(each, "y")) for each in (file if in_file else other, table))
        assert found.features == usual.features
        assert_allclose(errors(found), errors(usual))

    def test_long_numbers_that_differ_do_not_repeat(self, study):
        table = study[["y", *TERMS]].assign(order_id=10**17 + np.arange(len(study)))
        result = pb.select(pb.Regression(table, "y"))
        assert (result.criterion, result.data.left_out) == ("aic", {"order_id": "ID"})

    def test_a_subject_goes_before_its_visits(self, visits):
        table = visits[["y", *TERMS, "patient_id"]].assign(visit_id=np.arange(len(visits)).clip(1) + 100)
        assert pb.select(pb.Regression(table, "y")).model.notation.endswith("clustered by patient_id")

    @pytest.mark.parametrize("options", [{"tol": 0.1}, {"patience": len(TERMS)}])
    def test_a_rule_that_stops_by_score_goes_by_aic(self, visits, options):
        found, plain = (
            pb.select(pb.Regression(visits, "y", TERMS, **given), **options) for given in ({}, {"groups": False})
        )
        assert (found.criterion, found.selected) == ("aic", plain.selected)
        assert found.model.notation.endswith("clustered by patient_id")

    @pytest.mark.parametrize(
        "name",
        [
            "Subject",
            "pid",
            "USUBJID",
            "participant",
            "patient_no",
            "patnum",
            "MRN",
            "id_patient",
            "user_uuid",
            "CLIENTID",
        ],
    )
    @pytest.mark.parametrize("as_text", [False, True])
    def test_it_is_the_groups(self, study, name, as_text):
        codes = study["clinic"] if as_text else study["clinic"].str[1:].astype(int)
        table = study[["y", *TERMS]].assign(**{name: codes})
        found, given = (pb.select(pb.Regression(table, "y", **options)) for options in ({}, {"groups": name}))
        assert (found.features, path(found)) == (tuple(TERMS), path(given))
        assert_allclose(found.model.summary(), given.model.summary())
        assert found.model.notation.endswith(f"clustered by {name}")

    @pytest.mark.parametrize(
        ("name", "values"),
        [
            ("PID", np.arange(300) % 7),  # A scale of party identification.
            ("subject", np.resize([f"topic {letter}" for letter in "abcdefghijkl"], 300)),
            ("patients", np.arange(300) % 40),
            ("lipid", np.arange(300) % 40),
            ("person", np.arange(300) % 40 / 7),
            ("person", np.random.default_rng(0).poisson(5, 300)),
            ("SID", np.random.default_rng(0).geometric(0.2, 300) - 1),  # Sudden infant deaths.
        ],
    )
    def test_a_feature_is_not_taken_for_one(self, frame, name, values):
        problem = pb.Regression(frame[["y", "a"]].assign(**{name: values}), "y").prepare()
        assert (problem.features, problem.design.groups) == (("a", name), None)

    def test_subjects_of_very_uneven_sizes_are_no_count(self, frame):
        rng = np.random.default_rng(0)
        codes = rng.choice(40, 300, p=rng.dirichlet(np.full(40, 0.5)))
        problem = pb.Regression(frame[["y", "a"]].assign(person=codes), "y").prepare()
        assert (problem.features, problem.design.n_groups) == (("a",), len(set(codes)))

    @pytest.mark.filterwarnings("ignore::pareback.SelectionWarning")
    @pytest.mark.parametrize("rows", [1, 6], ids=["one row", "one patient"])
    def test_a_level_that_only_one_group_has_is_not_selected_for_that(self, rows):
        def selects_noise(seed):
            rng, pid = np.random.default_rng(seed), np.arange(300) // 6
            kind = np.where(np.arange(300) < rows, "rare", np.resize(["u", "v"], 50)[pid])
            y = rng.normal(size=50)[pid] + rng.normal(size=300)
            return bool(pb.select(pb.Regression({"pid": pid, "kind": kind, "y": y}, "y")).selected)

        assert sum(map(selects_noise, range(100))) <= 10  # Plain CR2 selects it in four tables of five.

    @pytest.mark.filterwarnings("ignore::pareback.SelectionWarning")
    def test_a_kept_term_that_has_no_robust_test_is_ranked_and_saved(self, frame, tmp_path):
        table = frame[["y", "a"]].assign(pid=np.arange(300) // 25)
        result = pb.select(pb.Regression(table, formula="y ~ a + C(pid)", groups="pid"), keep="C(pid)")
        result.save(tmp_path / "result.json")
        ranking = pb.load(tmp_path / "result.json").ranking()
        assert np.isnan(ranking.pvalue["C(pid)"])
        assert ranking.pvalue["a"] == pytest.approx(result.model.summary().pvalue["a"])

    @pytest.mark.parametrize(
        "options", [{"categorical": "pid"}, {"features": ["a", "pid"]}, {"formula": "y ~ a + pid", "target": None}]
    )
    def test_one_that_is_asked_for_is_a_feature(self, frame, options):
        problem = pb.Regression(
            frame[["y", "a"]].assign(pid=np.arange(300) % 12), **{"target": "y"} | options
        ).prepare()
        assert (problem.features, problem.design.groups) == (("a", "pid"), None)

    def test_groups_false_takes_the_rows_for_independent(self, study, visits):
        plain, told = pb.Regression(study, "y", TERMS), pb.Regression(visits, "y", TERMS, groups=False)
        assert_allclose(pb.select(told).model.summary(), pb.select(plain).model.summary())
        assert told.prepare().layout().groups is None

    @pytest.mark.parametrize(
        ("target", "options", "method"),
        [
            ("y", {"criterion": "aic"}, None),
            ("y", {"criterion": "cp"}, "forward"),
            ("ill", {"criterion": "bic"}, None),
            ("claims", {"criterion": "pvalue", "test": "f", "family": "poisson"}, None),
            ("y", {}, "exhaustive"),
        ],
    )
    def test_another_criterion_ranks_the_moves_and_the_errors_are_robust(self, study, visits, target, options, method):
        found, plain = (pb.select(pb.Regression(each, target, TERMS, **options), method) for each in (visits, study))
        assert (found.selected, found.score, path(found)) == (plain.selected, plain.score, path(plain))
        given = pb.Regression(study, target, found.selected, groups="clinic", family=options.get("family"))
        assert_allclose(errors(found), errors(pb.select(given, keep=found.selected)), rtol=1e-6)
        assert says(found, "as if the rows were independent")
        assert pb.stability(found, 2).failures == {}

    @pytest.mark.filterwarnings("ignore::pareback.SelectionWarning")
    @pytest.mark.parametrize("kind", [np.arange(300) % 25, np.arange(300) < 8])
    def test_aic_steps_in_where_a_term_has_no_robust_test(self, frame, kind):
        table = frame[["ill", "a"]].assign(kind=np.char.add("k", kind.astype(str)), pid=np.arange(300) // 25)
        table.loc[:7, "ill"] = "yes"
        result = pb.select(pb.Regression(table, "ill"))
        assert result.selected == pb.select(pb.Regression(table, "ill", groups=False)).selected
        assert says(result, "no robust test")

    def test_a_second_criterion_may_choose(self, study, visits):
        result = pb.select(pb.Regression(visits, "y", TERMS), choose="bic")
        on_path = [TERMS[:4], TERMS]
        scores = [pb.select(pb.Regression(study, "y", some, criterion="bic"), keep=some).score for some in on_path]
        assert list(result.selected) == on_path[np.argmin(scores)]

    def test_it_serves_imputations(self, imputed):
        table = imputed.rename(columns={"clinic": "pid"})
        found, given = (pb.Regression(table, "y", TERMS, imputation="imp", groups=each) for each in (None, "pid"))
        assert path(pb.select(found)) == path(pb.select(given))

    @pytest.mark.parametrize("recurs", [False, True])
    def test_start_stop_rows_need_robust_errors_only_if_events_recur(self, frame, recurs):
        early = frame.assign(start=0, time=frame["time"] / 2, died=frame["died"] * recurs)
        table = pd.concat([early, frame.assign(start=frame["time"] / 2)]).reset_index(names="pid")
        problem = pb.Regression(table, formula="Surv(start, time, died) ~ a + b").prepare()
        assert (problem.design.is_robust, problem.layout().inferred_id) == (recurs, "pid")

    @pytest.mark.parametrize("order", ["subject", "wave", "wave of text", "none"])
    def test_a_file_is_not_streamed_past_it(self, tmp_path, order):
        row = np.arange(2 * TELLING_ROWS + 200)
        ids = {"subject": row // 2, "none": row}.get(order, row % (len(row) // 2)) + 500
        table = pd.DataFrame({"y": np.sin(row), "a": np.cos(row / 3), "pid": ids})
        table.assign(pid="p" + table["pid"].astype(str) if "text" in order else ids).to_csv(
            file := tmp_path / "long.csv", index=False
        )
        assert pb.Regression(file, "y", stream=True, groups=False).prepare().features == ("a",)
        if order == "none":
            assert pb.Regression(file, "y", stream=True).prepare().n_rows == len(row)
        else:
            with pytest.raises(pb.InputError, match=r"'pid' is an ID that repeats.*groups=False"):
                pb.Regression(file, "y", stream=True).prepare()


class TestSamplingStrata:
    @pytest.fixture
    def survey(self, study):
        return study.assign(region=np.arange(300) % 6, unit=np.arange(300) // 150)

    @staticmethod
    def regression(table):
        return pb.Regression(table, "y", ["a", "b"], groups="unit", sampling_strata="region", sampling_weights="pw")

    def test_a_stratum_with_one_unit_is_named(self, survey):
        with pytest.raises(pb.InputError, match="region = 4 has one sampling unit, and"):
            self.regression(survey[(survey["region"] != 4) | (survey["unit"] == 0)]).prepare()

    def test_a_search_begins_with_no_terms_if_the_units_cannot_test_all(self, survey):
        objective = pb.Regression(survey, "y", TERMS, groups="unit", sampling_strata="region")
        with pytest.warns(pb.SelectionWarning, match="only 12 groups"):
            result = pb.select(objective)
        assert (result.start, "a" in result.selected) == ((), True)
        assert says(result, "too many coefficients for the sampling units")

    @pytest.mark.parametrize(("subsample", "expected"), [(None, 50), (0.5, 25)])
    def test_a_resample_draws_within_them(self, survey, subsample, expected):
        problem, rng = self.regression(survey).prepare(), np.random.default_rng(0)
        draws = [Observations(problem.layout(), 300).draw(rng, subsample) for _ in range(5)]
        assert all((np.bincount(survey["region"].to_numpy()[rows]) == expected).all() for rows in draws)
        assert len({rows.tobytes() for rows in draws}) > 1
        assert np.isfinite(problem.on_rows(draws[0]).backend.fit(np.arange(2)).covariance).all()


def test_few_imputations_test_one_coefficient_as_the_summary_does(imputed):
    model = pb.select(pb.Regression(imputed, "y", TERMS, imputation="imp"), keep=TERMS).model
    assert_allclose(model.tests()["pvalue"][["a", "b", "noise"]], model.summary()["pvalue"][["a", "b", "noise"]])


def test_an_exposure_is_never_adjusted_by_indicators_unasked(frame):
    table = frame.assign(b=frame["b"].mask(frame.index % 5 < 3))
    assert pb.Regression(table, "y", TERMS).prepare().n_rows == 300
    problem = pb.Regression(table, "y", TERMS, exposure="a").prepare()
    assert (problem.n_rows, says(problem, "impute them")) == (120, True)
    with pytest.warns(pb.SelectionWarning, match="may be confounded"):
        assert pb.select(pb.Regression(table, "y", TERMS, exposure="a", missing="indicator")).n_rows == 300


@pytest.mark.filterwarnings("ignore::pareback.SelectionWarning")
@pytest.mark.parametrize("other", ["plain", "far from zero", "nearly a copy"])
@pytest.mark.parametrize(
    ("target", "value", "options"),
    [("ill", "yes", {}), ("claims", 0, {"family": "poisson"}), ("grade", 15, {"family": "ordinal"}), ("died", 0, {})],
)
def test_only_a_diverging_coefficient_has_no_finite_estimate(frame, target, value, options, other):
    marked = frame.index < 15
    b = {"plain": frame["b"], "far from zero": 5000 + frame["b"], "nearly a copy": frame["a"] + frame["b"] / 1e5}[other]
    table = frame.assign(marker=marked * 1, b=b, **{target: frame[target].mask(marked, value)})
    formula = f"{'Surv(time, died)' if target == 'died' else target} ~ a + b + marker"
    model = pb.select(pb.Regression(table, formula=formula, **options), size=3).model
    summary = model.summary()
    assert summary["estimate"]["marker"] == (np.inf if value else -np.inf)
    assert summary.loc["marker"].drop("estimate").isna().all()
    assert np.isfinite(summary.drop("marker")[["estimate", "standard_error"]]).all(axis=None)
    assert np.isfinite(model.predict(table)).all()


def test_a_cox_model_with_no_terms_has_an_empty_summary(study):
    result = pb.select(pb.Regression(study, "time", ["side"], event="died", groups="clinic"), size=0)
    assert result.model.summary().empty


def test_survival_past_competing_events_is_explained(frame, tmp_path):
    table = frame.assign(status=frame["died"] * (1 + frame.index % 2))
    result = pb.select(pb.Regression(table, formula="Surv(time, status == 2) ~ a + b"))
    assert says(result, "status is 0 or 1 all count as censored")
    result.save(saved := tmp_path / "result.json")
    with pytest.warns(pb.SelectionWarning, match="overstates the real risk"):
        pb.load(saved).model.predict(table, times=[5])
    table.to_csv(rows := tmp_path / "rows.csv")
    assert "competing event" in CliRunner().invoke(main, ["predict", str(saved), str(rows), "--times", "5"]).stderr
    for event in ("status > 0", "died == 1", "a > 0"):
        assert not says(pb.Regression(table, formula=f"Surv(time, {event}) ~ b").prepare(), "competing")
