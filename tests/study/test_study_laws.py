"""Studies against exact finite-sample laws, and against other libraries on the same data sets."""

from functools import partial

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from ppmle.models.challenger import TEMPERATURE
from scipy import stats

import ppmle
from ppmle import shrinkage
from ppmle.study.dimension import high_dimensional

simulate = partial(ppmle.simulate, random_seed=1)
Z = stats.norm.ppf(0.975)


def data_sets(study):
    """The responses, and rows of predictors, of a study with one n."""
    samples = [study.plan.sample(chunk) for chunk in study.plan.chunks()]
    return np.concatenate([x.data.responses[0] for x in samples]), [x.rows for x in samples]


def assert_within_error(row, column, exact):
    assert abs(row[column] - exact) < 4 * row[f"{column}_mcse"] + 1e-9


@pytest.fixture(scope="module")
def normal():
    return simulate("normal", n=8, reps=8000)


def test_the_normal_mean_and_variance_follow_student_and_chi_square(normal):
    n, rows = 8, normal.summary().loc[8]
    mu, variance = rows.loc["mu"], rows.loc["variance"]
    wald = 2 * stats.t.cdf(Z * np.sqrt((n - 1) / n), n - 1) - 1
    assert_within_error(mu, "coverage_wald", wald)
    assert_within_error(mu, "coverage_sandwich", wald)
    assert_within_error(mu, "coverage_lr", stats.f.cdf((n - 1) * np.expm1(Z**2 / n), 1, n - 1))
    assert_within_error(mu, "sd", 2 / n**0.5)
    assert_within_error(mu, "mean_se", 2 * stats.chi.mean(n - 1) / n)
    assert_within_error(mu, "efficiency", 1)
    assert_within_error(variance, "bias", -4 / n)
    assert_within_error(variance, "median_bias", 4 * stats.chi2.median(n - 1) / n - 4)
    assert_within_error(variance, "rmse", 4 * np.sqrt(2 * n - 1) / n)
    assert rows["cramer_rao_sd"].tolist() == pytest.approx([2 / n**0.5, 0.5, 2.0], rel=1e-5)
    grid = np.linspace(0, 20, 2001)
    gap = np.abs(stats.chi2.cdf(n * grid / 4, n - 1) - stats.norm.cdf(grid, 4, 2)).max()
    assert_within_error(variance, "normal_distance", gap)
    narrower = normal.summary(ci_prob=0.5).loc[8, "mu"]
    half = 2 * stats.t.cdf(stats.norm.ppf(0.75) * np.sqrt((n - 1) / n), n - 1) - 1
    assert_within_error(narrower, "coverage_wald", half)
    assert "does not hold" in normal.verdict


def test_monte_carlo_errors_match_the_spread_between_studies(normal):
    parts = [
        ppmle.Study(replicates=normal.replicates.isel(rep=reps), estimates=normal.estimates)
        for reps in np.split(np.arange(8000), 20)
    ]
    rows = [part.summary().loc[8, "variance"] for part in parts]
    for column in ("bias", "median_bias", "sd", "rmse", "mean_se", "efficiency", "coverage_wald"):
        seen = np.std([row[column] for row in rows], ddof=1)
        assert np.mean([row[f"{column}_mcse"] for row in rows]) == pytest.approx(seen, rel=0.5)


def test_each_replicate_agrees_with_statsmodels_at_another_n():
    X = np.column_stack([np.ones(30), np.random.default_rng(0).normal(size=30)])
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 0.01, shape=2)
        pm.Deterministic("total", beta.sum())
        pm.Poisson("y", pm.math.exp(X @ beta), observed=np.ones(30))
    study = simulate(model, truth={"beta": [1.0, 0.5]}, n=70, reps=6)
    responses, (rows,) = data_sets(study)
    for i, (y, own) in enumerate(zip(responses, rows, strict=True)):
        assert set(np.bincount(own)) == {2, 3}
        fit, seen = sm.Poisson(y, X[own]).fit(disp=0), study.replicates.isel(n=0, rep=i)
        np.testing.assert_allclose(seen["estimate"][:2], fit.params, rtol=1e-7)
        np.testing.assert_allclose(seen["se"][:2], fit.bse, rtol=1e-5)
        robust = sm.Poisson(y, X[own]).fit(disp=0, cov_type="HC0")
        np.testing.assert_allclose(seen["sandwich_se"][:2], robust.bse, rtol=1e-5)
        x = X[own, 1]
        held = [(x, np.ones(70)), (np.ones(70), 0.5 * x), (x - 1, np.full(70, 1.5))]
        ratios = [2 * (fit.llf - sm.Poisson(y, z, offset=o).fit(disp=0).llf) for z, o in held]
        np.testing.assert_allclose(seen["lr"], ratios, atol=1e-4)
    information = X.T @ (np.exp(X @ [1, 0.5])[:, None] * X) * 70 / 30
    bound = np.sqrt(np.diag(np.linalg.inv(information)))
    np.testing.assert_allclose(study.summary()["cramer_rao_sd"][:2], bound, rtol=1e-6)


def test_replicates_on_the_boundary_are_kept_and_count_as_wald_misses():
    study = simulate("bernoulli", truth={"p": 0.1}, n=20, reps=800)
    successes, row = data_sets(study)[0].sum(axis=1), study.summary().loc[20, "p"]
    share = successes / 20
    np.testing.assert_allclose(study.estimates["p"][0], share, atol=1e-9)
    np.testing.assert_array_equal(study.status[0] == "boundary", successes == 0)
    assert row["failed"] == np.mean(successes == 0) > 0.05
    covered = np.abs(share - 0.1) <= Z * np.sqrt(share * (1 - share) / 20)
    assert row["coverage_wald"] == covered.mean()
    ratio = 2 * (stats.binom.logpmf(successes, 20, share) - stats.binom.logpmf(successes, 20, 0.1))
    assert row["coverage_lr"] == np.mean(ratio <= Z**2)
    assert f"{np.sum(successes == 0)} are on the boundary" in study.findings[0]


def test_separated_replicates_are_counted_and_leave_the_summary_finite():
    study, x = simulate("challenger", reps=1000), np.array(TEMPERATURE)
    separated = np.array(
        [
            x[y == 1].max(initial=0) <= x[y == 0].min() or x[y == 0].max() <= x[y == 1].min()
            for y in data_sets(study)[0]
        ]
    )
    assert 10 < separated.sum() < 50
    np.testing.assert_array_equal(study.status[0], np.where(separated, "no_finite_maximum", "ok"))
    assert not np.isfinite(study.estimates["slope"].values[0, separated]).any()
    row = study.summary().loc[23, "slope"]
    assert (row["reps"], row["finite"]) == (1000, 1000 - separated.sum())
    assert row["sd"] < 0.5 and row["mean_se"] < 0.5
    assert row["coverage_wald"] <= 1 - separated.mean()


def test_the_uniform_converges_at_rate_n_and_beats_the_moments():
    study = simulate("uniform", n=[20, 200], reps=400)
    rates, row = study.rates().loc["beta", "rate"], study.summary().loc[200, "beta"]
    assert rates.tolist() == pytest.approx([1.0, 0.5], abs=0.1)
    assert stats.kstest(study.estimates["beta"][0] / 10, stats.beta(20, 1).cdf).pvalue > 1e-3
    assert_within_error(row, "coverage_lr", stats.chi2.cdf(Z**2, 2))
    assert row[["cramer_rao_sd", "mean_se", "coverage_wald"]].isna().all()
    assert_within_error(study.rivals().loc[200, "beta", "moments"], "sd", 10 / np.sqrt(600))
    assert "does not apply" in study.verdict
    figure = study.plot_normality()
    curve = figure.axes[0].lines[0]
    np.testing.assert_allclose(curve.get_ydata(), np.exp(-curve.get_xdata()))
    assert "exponential with mean" in figure.get_label()
    assert "not zero" in study.plot_score().get_label()


def test_the_weighted_mean_beats_the_plain_one():
    study = simulate("conditional_normal", reps=2000, lr_tests=0)
    rows = study.rivals().loc[100, "mu"]
    assert rows["cramer_rao_sd"].iloc[0] ** 2 * 100 == pytest.approx(4 / 3)
    assert_within_error(rows.loc["plain mean"], "sd", np.sqrt(1.5 / 100))
    assert_within_error(study.risk().loc[100, "mu", "plain mean"], "ratio_to_mle", 9 / 8)
    assert "plain mean" not in study.rivals().loc[100, "p"].index


def test_shrinkage_rivals_have_their_exact_risk():
    classical = partial(shrinkage.james_stein, target=0.0, positive_part=False)
    study = simulate("normal_means", rivals={"James-Stein": classical}, reps=300, lr_tests=2)
    risks, size = study.risk().loc[30, "mu"], (study.truth**2).sum()
    assert_within_error(risks.loc["MLE"], "risk", 30)
    exact = 30 - 28**2 * stats.ncx2(30, size).expect(lambda x: 1 / x)
    assert_within_error(risks.loc["James-Stein"], "risk", exact)
    assert study.summary()["coverage_lr"].notna().sum() == 2
    assert "left out for 28" in study.findings[0]


def test_under_a_wrong_model_the_sandwich_holds_and_wald_does_not():
    with pm.Model() as fitted:
        pm.Exponential("y", scale=pm.HalfNormal("mean"), observed=np.ones(10))
    with pm.Model() as real:
        pm.Gamma("time", pm.HalfNormal("shape"), 0.1, observed=np.ones(7))
    study = simulate(fitted, data_from=real, truth={"shape": 0.3}, n=600, reps=800)
    row = study.summary().loc[600, "mean"]
    assert abs(row["truth"] - 3) < 4 * study.replicates["truth_mcse"].item() < 0.02
    assert_within_error(row, "limit_sd", np.sqrt(30 / 600))
    assert_within_error(row, "coverage_wald", 2 * stats.norm.cdf(Z * np.sqrt(0.3)) - 1)
    assert_within_error(row, "coverage_sandwich", 0.95)
    assert np.isnan(row["cramer_rao_sd"]) and "pseudo-true" in study.verdict
    assert "differs from" in study.plot_score().get_label()


def test_random_effects_are_drawn_afresh_in_each_replicate():
    group = np.repeat(np.arange(10), 3)
    with pm.Model() as model:
        effect = pm.Normal("effect", pm.Normal("mu"), pm.HalfNormal("tau"), shape=10)
        pm.Normal("y", effect[group], 0.5, observed=np.zeros(30))
    study = simulate(model, truth={"mu": 1.0, "tau": 2.0}, reps=60, lr_tests=0)
    means = data_sets(study)[0].reshape(60, 10, 3).mean(axis=2)
    assert stats.kstest(means.ravel(), stats.norm(1, np.sqrt(4 + 0.25 / 3)).cdf).pvalue > 1e-3
    np.testing.assert_allclose(study.estimates["mu"][0], means.mean(axis=1), atol=1e-6)
    tau = np.sqrt(means.var(axis=1) - 0.25 / 3)
    np.testing.assert_allclose(study.estimates["tau"][0], tau, rtol=1e-5)


def test_the_logistic_mle_stays_inflated_when_p_grows_with_n(tmp_path):
    demo = high_dimensional(ratio=0.15, n=[100, 300], reps=16, random_seed=1)
    table = demo.summary()
    growing, fixed = table.loc["p grows with n", 300], table.loc["p fixed", 300]
    assert (growing["p"], fixed["p"]) == (45, 15)
    assert growing["inflation"] > 1.2 > fixed["inflation"]
    assert growing["coverage_wald"] < 0.93
    page = demo.save(tmp_path / "demo.html").read_text()
    assert "Marchenko-Pastur" in page and f"{growing['inflation']:.2f} times the truth" in page
    with pytest.raises(ppmle.ModelError, match="separated"):
        high_dimensional(ratio=0.6)


def test_a_true_share_of_zero_is_covered_by_the_likelihood_ratio():
    with pm.Model() as model:
        pm.Multinomial("y", 60, pm.Dirichlet("p", np.ones(3)), observed=[40, 20, 0])
    row = ppmle.simulate(model, reps=10, var_names="p[2]", random_seed=1).summary().iloc[0]
    assert row["coverage_lr"] == 1
