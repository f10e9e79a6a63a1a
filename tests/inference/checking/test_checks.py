"""Each check finds its own fault, passes right models, and reaches the verdict.

tests/benchmarks/calibrate_checks.py measures the error rates closely.
"""

import tracemalloc

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import ppmle
from ppmle.bridge.checking.tails import Tails
from ppmle.inference.checking.checks import failure_sentence
from ppmle.inference.checking.residuals import expected_legendre, expected_powers

RNG = np.random.default_rng(5)
X, W = RNG.normal(size=(2, 200))
RATE = np.exp(1 + 0.4 * X)


def regression(family, y):
    with pm.Model() as model:
        b = pm.Normal("b", shape=3)
        line = b[0] + b[1] * pm.Data("age", X) + b[2] * pm.Data("dose", W)
        if family == "poisson":
            pm.Poisson("y", pm.math.exp(line), observed=pm.Data("seen", y))
        else:
            pm.Normal("y", line, pm.HalfNormal("sigma"), observed=pm.Data("seen", y))
    return model


FAULTS = {
    "dispersion": ("poisson", RNG.poisson(RATE * RNG.gamma(2, 0.5, 200)), "times the model's"),
    "zeros": ("poisson", RNG.poisson(2 * RATE) * (RNG.random(200) > 0.15), "expected"),
    "outliers": ("normal", RNG.normal(X) - 7 * (np.arange(200) == 41), "in row 41"),
    "trend": ("normal", RNG.normal(X + 0.6 * W**2), "with dose"),
    "spread": ("normal", RNG.normal(X, np.exp(0.6 * W)), "with dose"),
    "uniformity": ("normal", X + RNG.exponential(size=200), "normal in"),
}


@pytest.mark.parametrize("reps", [None, 0])
@pytest.mark.parametrize("check", FAULTS)
def test_each_check_finds_and_names_its_fault(check, reps):
    family, y, detail = FAULTS[check]
    table = ppmle.fit_mle(regression(family, y)).check(reps=reps)
    assert table.loc[[check, "overall"], "p_value"].max() <= 0.01
    assert detail in table.loc[check, "detail"]
    assert table.attrs["reps"] == (399 if reps is None else 0)


@pytest.mark.parametrize("reps", [99, 0])
def test_the_p_values_of_a_right_model_are_uniform_under_the_default_seed(reps):
    rng, model = np.random.default_rng(8), regression("poisson", RNG.poisson(RATE))
    prepared, found = ppmle.prepare(model), []
    for _ in range(50):
        pm.set_data({"seen": rng.poisson(RATE)}, model=model)
        found.append(ppmle.fit_mle(prepared).check(reps=reps)["p_value"])
    assert stats.kstest(np.array(found), "uniform").pvalue.min() > 0.002


def test_the_default_seed_draws_other_noise_for_other_data_but_not_for_other_units():
    def residuals(y):
        with pm.Model() as model:
            level = pm.Normal("level", pm.Normal("mu"), pm.HalfNormal("tau"), shape=40)
            pm.Normal("y", level[group], pm.HalfNormal("sigma"), observed=y)
        return ppmle.fit_mle(model).residuals()["y"].to_numpy()

    rng, group = np.random.default_rng(3), np.arange(40).repeat(5)
    first, second = rng.normal(rng.normal(0, 2, (2, 40))[:, group])
    # A group's mean residual is little else than the noise in the draw of its level.
    means = [residuals(y).reshape(40, 5).mean(axis=1) for y in (first, second)]
    assert abs(np.corrcoef(means)[0, 1]) < 0.5
    np.testing.assert_allclose(residuals(32 + 1.8 * first), residuals(first), atol=1e-3)


def test_expected_polynomials_are_the_means_over_the_randomisation():
    tails, u = Tails(*np.array([[0.7], [0.3], [0.0]])), np.linspace(0.7, 1, 200_001)[1::2]
    law = stats.truncnorm(stats.norm.ppf(0.7), np.inf)
    np.testing.assert_allclose(np.ravel(expected_powers(tails)), [law.mean(), law.moment(2)])
    points = expected_legendre(Tails(u, 0 * u, 1 - u))
    np.testing.assert_allclose(expected_legendre(tails)[:, 0], points.mean(axis=1), atol=1e-8)


def test_a_check_that_the_model_cannot_fail_is_left_out():
    fit = ppmle.fit_mle(regression("normal", RNG.normal(X)))
    assert "dispersion" not in fit.check().index and "dispersion" not in fit.check(reps=0).index
    with pm.Model() as coin:
        pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=X > 0)
    with pytest.raises(ppmle.ModelError, match="no check of it could fail"):
        ppmle.fit_mle(coin).check()


def test_one_gross_failure_is_enough_with_the_fewest_refits():
    table = ppmle.fit_mle(regression(*FAULTS["trend"][:2])).check(reps=199)
    assert "of trend" in failure_sentence(table) and "p ≤ 0.0050" in failure_sentence(table)


def test_a_weight_counts_as_that_many_rows():
    with pm.Model() as model:
        pm.Poisson("y", pm.HalfNormal("rate"), observed=np.arange(5))
    table = ppmle.fit_mle(ppmle.prepare(model, weights=[109, 65, 22, 3, 1])).check()
    assert table.loc["zeros", "detail"] == "109 seen and 108.7 expected"  # as in Bortkiewicz's


def test_a_missing_lag_shows_as_autocorrelation():
    y = RNG.normal(size=200)
    for t in range(2, 200):
        y[t] += 0.7 * y[t - 2]
    with pm.Model() as model:
        pm.AR("y", pm.Normal("rho", shape=1), 1.4, init_dist=pm.Normal.dist(), observed=y)
    row = ppmle.fit_mle(model).check().loc["autocorrelation"]
    assert row["p_value"] < 1e-4 and row["detail"] == "strongest at lag 2"


def test_a_failed_check_reaches_the_verdict_and_the_saved_file(tmp_path):
    comparison = ppmle.compare(regression(*FAULTS["trend"][:2]), posterior=False, reps=0)
    assert "fail the check" in comparison.verdict and "with dose" in comparison.verdict
    assert not comparison.judgement.approved and not comparison.judgement.sound
    saved = ppmle.Comparison.load(comparison.save(tmp_path / "saved.nc"))
    assert saved.checks().loc["trend", "p_value"] == comparison.checks().loc["trend", "p_value"]
    assert {"curve", "quantiles"} == set(saved.table("views")["kind"])
    right = ppmle.compare(regression("normal", X + W[::-1]), posterior=False, reps=0)
    assert "fail" not in right.verdict and right.checks().loc["overall", "p_value"] > 0.01


def test_the_poisson_form_of_a_survival_model_is_not_called_wrong():
    with pm.Model() as model:
        time = RNG.exponential(size=200)
        pm.Poisson("died", pm.HalfNormal("rate") * time.clip(max=1), observed=time < 1)
    with pytest.raises(ppmle.ModelError, match="Poisson form of a survival model"):
        ppmle.fit_mle(model).check()


def test_an_event_on_the_day_of_anothers_censoring_is_still_an_event():
    life, stop = np.ceil(RNG.exponential(100, 600)), np.ceil(RNG.uniform(0, 250, 600))
    with pm.Model() as model:
        latent, upper = (
            pm.Exponential.dist(pm.HalfNormal("rate")),
            np.where(life <= stop, np.inf, stop),
        )
        pm.Censored("days", latent, None, upper, observed=np.minimum(life, stop))
    assert ppmle.fit_mle(model).check().loc["uniformity", "statistic"] < 20


def test_truncated_counts_are_drawn_in_little_memory():
    with pm.Model() as model:
        pm.Truncated("y", pm.Poisson.dist(pm.HalfNormal("rate")), 1, observed=[1, 2, 1, 3, 4] * 4)
    fit = ppmle.fit_mle(model)
    tracemalloc.start()
    table, peak = fit.check(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e8 and "zeros" not in table.index


def test_with_random_effects_a_row_describes_the_draw_that_its_p_value_tests():
    rng, group = np.random.default_rng(8), np.arange(200) % 40
    with pm.Model() as model:
        effects = pm.Normal("effects", pm.Normal("mu"), pm.HalfNormal("tau"), shape=40)
        y = rng.normal(rng.normal(size=40)[group])
        pm.Normal("y", effects[group], pm.HalfNormal("sigma"), observed=y)
    ratio, p_value, _ = ppmle.fit_mle(model).check().loc["dispersion"]
    below = stats.chi2.cdf(200 * ratio, 200)
    assert p_value == pytest.approx(2 * min(below, 1 - below))
