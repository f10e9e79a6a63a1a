"""Which interval a comparison says to quote, and how it says so."""

from functools import cache

import numpy as np
import pymc as pm
from numpy.testing import assert_allclose
from scipy import stats

import ppmle
from ppmle.report.comparison.references import SOURCES

TAILS = np.array([0.025, 0.975])


@cache
def regression(n, p):
    rng = np.random.default_rng(n)
    x, y = np.c_[np.ones(n), rng.normal(size=(n, p - 1))], rng.normal(size=n)
    with pm.Model() as model:
        sigma = pm.HalfNormal("sigma")
        pm.Deterministic("twin", 1.0 * sigma)
        pm.Normal("y", x @ pm.Normal("beta", shape=p), sigma, observed=y)
    return model, np.linalg.lstsq(x, y)[1][0]


@cache
def compared(n, p, seed=1):
    return ppmle.compare(
        regression(n, p)[0], progressbar=False, posterior=False, shrink=False, random_seed=seed
    )


def test_the_bootstrap_takes_over_where_rstar_misses_and_no_seed_moves_it():
    table, squares = compared(10, 5).intervals(), regression(10, 5)[1]
    exact, limits = np.sqrt(squares / stats.chi2.ppf(TAILS[::-1], 5)), table[["lower", "upper"]]
    assert table.loc["sigma", "quote"] == "bootstrap"
    assert table.loc["sigma", "rstar_miss_upper"] > 0.03
    assert_allclose(limits.loc["sigma"], exact, atol=0.03 * np.ptp(exact))
    assert limits.loc["twin"].equals(limits.loc["sigma"])
    assert table.equals(compared(10, 5, 2).intervals())


def test_each_tail_of_walds_interval_is_judged():
    table = compared(70, 2).intervals()
    wald = 1 + np.array([-1.96, 1.96]) / np.sqrt(140)  # in units of the estimate
    exact = stats.chi2.sf(70 / wald[0] ** 2, 68), stats.chi2.cdf(70 / wald[1] ** 2, 68)
    assert_allclose(
        table.loc["sigma", ["wald_miss_lower", "wald_miss_upper"]].astype(float), exact, rtol=0.03
    )
    assert table["quote"].to_dict() == {
        "sigma": "rstar",
        "twin": "rstar",
        "beta[0]": "wald",
        "beta[1]": "wald",
    }


def test_a_skewed_scale_among_sound_coefficients_is_a_remark():
    verdict = compared(70, 2).judgement
    assert verdict.headline == "The normal approximation holds for beta[0] and beta[1]."
    assert verdict.sound and not verdict.approved
    assert not compared(10, 5).judgement.sound


def test_an_entry_that_its_transform_leaves_free_is_not_called_bounded():
    y = np.random.default_rng(2).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 15)
    with pm.Model() as model:
        chol = pm.LKJCholeskyCov("c", n=2, eta=2, sd_dist=pm.Exponential.dist(1))[0]
        pm.MvNormal("y", 0, chol=chol, observed=y)
    table = ppmle.compare(model, posterior=False, reps=0, var_names="c").intervals()
    assert not table["approved"].any()
    assert (table["reason"] == "bounded, so skewed").tolist() == [True, False, True]


def test_a_rejected_interval_differs_from_the_one_to_quote():
    for comparison in (compared(70, 2), compared(10, 5)):
        table, summary = comparison.intervals(), comparison.summary()
        wald = summary[["mle_lower", "mle_upper"]].to_numpy()
        moves = np.abs(table[["lower", "upper"]].to_numpy() - wald).max(axis=1) / summary["mle_se"]
        assert (moves[~table["approved"]] > 0.08 * 1.96).all()


def test_the_methods_paragraph_cites_what_was_used(tmp_path):
    page = compared(10, 5).save(tmp_path / "report.html").read_text()
    used = ["Skovgaard 1996", "DiCiccio, Martin and Stern 2001", "White 1982", "Horowitz 1994"]
    assert all(key in page and SOURCES[key][:40] in page for key in used)
    assert "Firth" not in page and "McCaffrey" not in page


def test_awkward_functions_of_a_small_logit_get_limits_in_their_ranges():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(30, 3))
    with pm.Model() as model:
        b = pm.Normal("b", shape=3)
        pm.Deterministic("ratio", b[0] / b[1])
        pm.Deterministic("square", b[2] ** 2)
        pm.Bernoulli("y", logit_p=x @ b, observed=x[:, 0] + rng.logistic(size=30) > 0)
    keywords = {"posterior": False, "progressbar": False, "reps": 100}
    comparison = ppmle.compare(model, **keywords)
    limits = comparison.intervals()[["lower", "upper"]]
    assert limits.loc["b[1]"].prod() < 0
    assert limits.loc["ratio"].tolist() == [-np.inf, np.inf]
    assert_allclose(
        limits.loc["square"], comparison.mle.interval("rstar")["b"][2, ::-1] ** 2, rtol=5e-3
    )
