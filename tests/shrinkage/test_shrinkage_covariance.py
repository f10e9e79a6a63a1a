"""Covariance shrinkage against its definitions, the oracle and the Marchenko-Pastur law."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

from ppmle import DataError
from ppmle import shrinkage as s

SPECTRUM = np.repeat([1.0, 3, 10], [20, 40, 40])


def sample(n, spectrum=SPECTRUM):
    return np.random.default_rng(n).normal(size=(n, len(spectrum))) * np.sqrt(spectrum)


def test_the_mle_keeps_labels_and_says_when_it_is_singular():
    x = pd.DataFrame(sample(30)[:, :3] * [1e-6, 1, 1e6], columns=list("abc"))
    result = s.covariance(x, method="mle")
    pd.testing.assert_frame_equal(result.estimate, x.cov(ddof=0), atol=0)
    assert not result.findings
    assert "rank 29 of 100" in s.covariance(sample(30), method="mle").findings[0]


def test_linear_shrinkage_follows_its_definition():
    x = sample(40)
    centred, mle = x - x.mean(0), np.cov(x.T, ddof=0)
    target = np.trace(mle) / 100 * np.eye(100)
    error = sum(np.sum((np.outer(row, row) - mle) ** 2) for row in centred) / 40**2
    weight = error / np.sum((mle - target) ** 2)
    assert_allclose(s.covariance(x).estimate, weight * target + (1 - weight) * mle, atol=1e-10)


@pytest.mark.parametrize("n", [50, 101, 300, 20_000])
def test_nonlinear_shrinkage_is_near_the_oracle_that_knows_the_truth(n):
    x = sample(n)
    vectors = np.linalg.eigh(np.cov(x.T))[1]
    oracle = SPECTRUM @ vectors**2
    result = s.covariance(x, method="nonlinear")
    left = np.mean((result.eigenvalues - oracle) ** 2)
    assert left < 0.15 * np.mean((result.sample_eigenvalues - oracle) ** 2)
    assert result.eigenvalues.min() > 0.25 * oracle.min()  # none collapses when p is n


def test_nonlinear_shrinkage_survives_a_huge_spread_of_eigenvalues():
    spectrum = np.geomspace(1e-5, 1e5, 6)
    result = s.covariance(sample(5000, spectrum), method="nonlinear")
    assert_allclose(result.eigenvalues, spectrum, rtol=0.08)


@pytest.mark.parametrize("ratio", [0.25, 2.0])
def test_marchenko_pastur_describes_sample_eigenvalues(ratio):
    result = s.covariance(sample(int(200 / ratio), np.full(200, 3.0)), method="mle")
    low, high = s.marchenko_pastur_edges(ratio, variance=3)
    for x in np.linspace(low, high, 5)[:-1]:
        tail = integrate.quad(lambda t: s.marchenko_pastur(t, ratio, variance=3), x, high)[0]
        assert np.mean(result.sample_eigenvalues > x) == pytest.approx(tail, abs=0.02)


def test_losses():
    truth, estimate = np.diag([1.0, 4]), 2 * np.eye(2)
    assert s.covariance_loss(estimate, truth) == pytest.approx(2.5)
    assert s.covariance_loss(estimate, truth, loss="stein") == pytest.approx(0.25)
    assert s.covariance_loss(estimate, truth, loss="minimum_variance") == pytest.approx(0.9)
    assert s.covariance_loss(np.ones((2, 2)), truth, loss="stein") == np.inf


def test_the_loss_curve_has_the_wishart_risk_and_shrinkage_below_it():
    curve = s.covariance_loss_curve(np.diag(SPECTRUM), [0.2, 0.5], reps=8, random_seed=0)
    loss = curve.pivot(index="n", columns="method", values="loss")
    n, squares = loss.index.to_numpy(), SPECTRUM @ SPECTRUM
    exact = ((n - 1) * (SPECTRUM.sum() ** 2 + squares) + squares) / n**2 / 100
    assert_allclose(loss.mle, exact, rtol=0.04)
    assert ((loss.nonlinear < loss.linear) & (loss.linear < loss.mle)).all()


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (sample(10), "at least 12 degrees of freedom"),
        (sample(50)[:, [0, 1, 1]], "rank 2"),
        (pd.DataFrame({"a": [1, np.nan], "b": [1, 2]}), r"\(1, 'a'\)"),
        (np.arange(5), r"shape \(n, p\)"),
        (np.ones((20, 2)), "constant"),
    ],
)
def test_bad_data_is_named(x, message):
    with pytest.raises(DataError, match=message):
        s.covariance(x, method="nonlinear")
