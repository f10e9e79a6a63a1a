"""A fit as text, as HTML and as JSON, and its hand-off to shrinkage."""

import json
from functools import cache

import numpy as np
import pymc as pm
import pytest
from inference_cases import SAMPLE, fitted, glm, no_successes, normal, poisson, shuttle
from numpy.testing import assert_allclose

import ppmle
from ppmle.report.fit.text import fit_blocks
from ppmle.report.page.blocks import Table

LABELS = ["<b>$1 & $2</b>", "line\nbreak", *(f"g{i}" for i in range(198))]
MEANS = np.random.default_rng(0).normal(size=200)


@cache
def many():
    def declare():
        pm.Normal("y", pm.Normal("mean", dims="group"), 0.5, observed=MEANS)

    return fitted(declare, coords={"group": LABELS})


def test_the_terminal_table():
    assert repr(shuttle()).splitlines()[:7] == [
        "Maximum likelihood, status: ok",
        "",
        "           estimate     SE  Wald 2.5%   97.5%      z      p",
        "intercept    15.043  7.379      0.581  29.505   2.04  0.041",
        "slope        -0.232  0.108     -0.444  -0.020  -2.14  0.032",
        "",
        "n = 23, 2 parameters, log-likelihood -10.158, AIC 24.315, BIC 26.586",
    ]


@pytest.mark.parametrize("show", [repr, lambda fit: fit._repr_html_()], ids=["text", "html"])
def test_findings_notes_and_the_ledger_are_shown(show):
    text = " ".join(show(no_successes()).split())
    for part in ("status: boundary", "on the boundary", "highest at p = 0", "Priors dropped"):
        assert part in text


def test_many_parameters_are_cut_short_and_labels_stay_text():
    text, html = repr(many()), many()._repr_html_()
    assert len(text.splitlines()) < 45 and "170 of 200 rows are left out" in text
    assert "mean[line\\nbreak]" in text and "mean[g197]" in text
    assert "&lt;b&gt;$1 &amp; $2&lt;/b&gt;" in html and "<b>" not in html


def test_to_dict_is_strict_json():
    plain = json.loads(json.dumps(no_successes().to_dict(), allow_nan=False))
    assert (plain["status"], plain["n_obs"]) == ("boundary", 10)
    assert plain["parameters"]["p"]["se"] is None and plain["parameters"]["p"]["estimate"] == 0
    assert_allclose(normal().to_dict()["parameters"]["mu"]["se"], SAMPLE.std() / 40**0.5)


def test_shrink_is_james_stein_with_the_fits_errors():
    shrunk, gaps = many().shrink("mean").estimate, MEANS - MEANS.mean()
    assert list(shrunk["group"]) == LABELS
    assert_allclose(shrunk, MEANS - 197 * 0.25 / (gaps @ gaps) * gaps, atol=1e-9)


def test_shrink_uses_the_whole_covariance_and_refuses_entries_without_one():
    beta, cov = glm(cov_type="HC0").params, glm(cov_type="HC0").cov_params()
    shrunk = poisson().shrink("beta", kind="sandwich", target=0.0).estimate
    assert_allclose(shrunk, beta * (1 - 1 / (beta @ np.linalg.solve(cov, beta))), rtol=1e-6)
    with pytest.raises(ppmle.ModelError, match="p cannot be shrunk without a standard error"):
        no_successes().shrink("p")
    with pytest.raises(ppmle.ModelError, match="singular"):
        normal().shrink(["mu", "sigma", "variance"])


def test_a_map_refuses_what_rests_on_the_likelihood_alone():
    fit = ppmle.fit_map(normal().prepared)
    assert repr(fit).startswith("Posterior mode") and "AIC" not in repr(fit)
    for call in (lambda: fit.se("sandwich"), lambda: fit.test("mu"), fit.bootstrap):
        with pytest.raises(ppmle.ModelError, match="this is a MAP"):
            call()


def test_printed_limits_stay_in_the_support():
    with pm.Model():
        rate, p = pm.HalfFlat("rate"), pm.Dirichlet("p", np.ones(3))
        mu = pm.Flat("mu")
        pm.Deterministic("odds", pm.math.exp(mu))
        pm.Exponential("wait", rate, observed=[1.0, 3.0])
        pm.Multinomial("counts", 12, p, observed=[1, 1, 10])
        pm.Normal("y", mu, 1, observed=[0.0])
        fit = ppmle.fit_mle()
    shown = next(block.frame for block in fit_blocks(fit) if isinstance(block, Table))
    limits, z = shown[["lower", "upper"]], np.array([-1.959964, 1.959964])
    np.testing.assert_allclose(limits.loc["rate"], 0.5 * np.exp(z / np.sqrt(2)), rtol=1e-5)
    np.testing.assert_allclose(limits.loc["odds"], np.exp(z), rtol=1e-5)
    np.testing.assert_allclose(limits.loc["mu"], z, rtol=1e-5)
    assert limits.filter(like="p[", axis=0).stack().between(0, 1, "neither").all()
    assert "unconstrained scale" in repr(fit)
    derived = fit.derive({"square": "(mu - 0.1)**2", "ratio": "rate / (mu + 1)"})
    shown = next(block.frame for block in fit_blocks(derived) if isinstance(block, Table))
    assert 0 <= shown.loc["square", "lower"] < 1e-3
    assert shown.loc["ratio"].equals(derived.summary().drop(columns="note").loc["ratio"])
    assert fit.interval("wald")["rate"][0] < 0
