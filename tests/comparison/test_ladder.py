"""The ladder of approximations, and reports that are made without MCMC."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from compared import challenger, conjugate, quietly
from scipy import stats

import ppmle
from ppmle.model_file import load_model
from ppmle.numerics.mcmc.warmup import Chains
from ppmle.report.comparison.page import comparison_page
from ppmle.report.comparison.subject import Report
from ppmle.report.page.html import render_html

RUNGS = ["MLE's normal approximation", "Gaussian at the mode", "nested approximation", "posterior"]


def test_challenger_needs_the_nested_approximation():
    comparison = challenger()
    ladder = comparison.ladder()
    assert list(ladder.index) == RUNGS
    assert ladder["good_enough"].tolist() == [False, False, True, True]
    assert ladder.loc[RUNGS[1], "distance"] == pytest.approx(0.15, abs=0.03)
    assert "good enough is the nested approximation" in comparison.verdict
    kept = int(comparison.posterior["sample_stats"]["n_steps"].sum())
    assert kept < ladder.loc["posterior", "evaluations"] < 3 * kept  # the rest are the warm-up's
    assert 0 < ladder["evaluations"].iloc[:2].max() < 500 < ladder.loc[RUNGS[2], "evaluations"]
    assert {x["posterior"]["slope"].shape for x in comparison.draws().values()} == {(4, 1000)}


def test_each_distance_is_that_of_the_closed_forms():
    comparison = conjugate()
    row, ladder = comparison.summary(), comparison.ladder()
    x = np.linspace(-5, 10, 2000)[:, None]
    mle = stats.norm.cdf(x, row["mle"], row["mle_se"])
    exact = np.abs(mle - stats.norm.cdf(x, row["laplace_mean"], row["laplace_sd"])).max()
    assert ladder.loc[RUNGS[0], "distance"] == pytest.approx(exact, abs=0.03)
    assert ladder["good_enough"].tolist() == [False, True, True, True]


def test_too_few_draws_do_not_pass_a_rung_that_nothing_vouches_for():
    with pm.Model() as model:  # the Gaussian is out by 0.06 in log(rate)
        pm.Poisson("y", pm.Gamma("rate", 1, 0.1), observed=[1, 2, 1])
    draws = stats.gamma.ppf((np.arange(400) + 0.5) / 400, 5, scale=1 / 3.1)
    draws = np.random.default_rng(0).permutation(draws).reshape(4, 100)
    posterior = az.from_dict({"posterior": {"rate": draws}})
    comparison = quietly(model, posterior=posterior, reps=0)
    gaussian = comparison.ladder().loc[RUNGS[1]]
    assert 0.05 < gaussian["distance"] < gaussian["distance_by_chance"] + 0.02
    assert comparison.ladder()["good_enough"].tolist() == [False, False, True, True]
    assert "too few to tell" in comparison.verdict


def test_the_gaussians_contours_are_exact_ellipses():
    comparison = challenger()
    lines = [x for x in comparison.plot_pairs().axes[0].lines if x.get_label() == RUNGS[1]]
    assert [len(x.get_xdata()) for x in lines] == [121, 121]
    solution = comparison.laplace.solution
    offsets = comparison.laplace.ellipse((0, 1), 0.9) - solution.point
    radii = (np.linalg.solve(solution.cov_factor, offsets.T) ** 2).sum(axis=0)
    np.testing.assert_allclose(radii, stats.chi2.ppf(0.9, 2), rtol=1e-6)


def test_a_whole_report_with_no_mcmc(monkeypatch, tmp_path):
    monkeypatch.setattr(Chains, "run", lambda *_: pytest.fail("It sampled."))
    comparison = quietly(load_model("eight_schools").build(), posterior="approximate", reps=0)
    summary = comparison.summary()
    assert summary["posterior_sd"].gt(0).all() and summary["r_hat"].isna().all()
    assert np.isfinite(comparison.gaps().loc["mu"]).all()
    assert list(comparison.ladder().index) == RUNGS[1:3]
    assert "nested approximation stands in for the posterior" in comparison.verdict
    html = render_html(comparison_page(Report(comparison)))
    assert "Log marginal likelihood" in html and "R-hat" not in html
    saved = ppmle.Comparison.load(comparison.save(tmp_path / "saved.nc"))
    assert saved.tree.attrs["posterior_method"] == RUNGS[2]
    assert saved.ladder()["good_enough"].tolist() == [False, True]
    assert {"log_likelihood", "log_prior"} <= set(saved.tree.children)
    assert saved.tree["nested"].attrs["pareto_k"] == comparison.nested.pareto_k


def test_a_poor_approximation_is_not_used_in_the_verdict():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0.5, 2) ** 2, 0.5, observed=[4.0, 3.5])
    with pytest.warns(ppmle.SamplingWarning, match="several modes"):
        comparison = ppmle.compare(model, posterior="approximate", reps=0, random_seed=1)
    assert "nested approximation cannot be trusted" in comparison.verdict
    assert not comparison.ladder()["good_enough"].any()


def test_an_improper_posterior_is_not_approximated():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=[0.0, 1.0])
    comparison = quietly(model, posterior="approximate", prior="flat", reps=0)
    assert comparison.posterior is None and "improper" in comparison.omitted["posterior"]
