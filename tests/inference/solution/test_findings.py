"""Every status but "ok" is explained, and a second peak is neither missed nor left out."""

from contextlib import nullcontext

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import ppmle

pytestmark = pytest.mark.filterwarnings("ignore::ppmle.FitWarning")
ORDERED = pm.distributions.transforms.ordered


def moving_bound():
    a = pm.Uniform("a")
    b = pm.Uniform("b", 0, 1 - a)
    pm.Deterministic("total", a + b)
    return pt.stack([a, b, pm.HalfFlat("c")])


def ordered():
    x = pm.Normal("x", [0, 1, 2], 1, transform=ORDERED)
    pm.Deterministic("gap", x[2] - x[1])
    return x


def simplex():
    return pm.Dirichlet("p", np.ones(3))


@pytest.mark.parametrize("means", [moving_bound, ordered, simplex])
def test_whatever_bounds_are_reached_a_finding_names_each_parameter_without_an_error(means):
    rng, statuses = np.random.default_rng(0), set()
    with pm.Model():
        pm.Normal("y", means(), 0.1, observed=pm.Data("values", np.zeros(3)))
        prepared = ppmle.prepare()
        for y in [np.array([0.2, 0.3, 0.5]), *rng.uniform(-0.5, 1.2, (8, 3))]:
            pm.set_data({"values": y})
            fit = ppmle.fit_mle(prepared)
            table = fit.summary(var_names=[rv.name for rv in prepared.model.free_RVs])
            withheld = table.index[table["se"].isna()]
            assert (fit.status != "ok") == bool(fit.findings) == bool(len(withheld))
            assert all(name in " ".join(fit.findings) for name in withheld)
            statuses.add(fit.status)
    assert statuses == {"ok", "boundary"}


def test_a_bound_that_another_parameter_sets_is_described():
    with pm.Model():
        pm.Normal("y", moving_bound(), 0.1, observed=[0.6, 0.7, 1.0])
        (finding,) = ppmle.fit_mle().findings
    assert "b = 0.55, a bound that its Uniform prior sets from a" in finding
    assert "There total = 1." in finding


def test_a_correlation_of_one_is_described():
    x = np.random.default_rng(0).normal(size=30)
    with pm.Model():
        chol, *_ = pm.LKJCholeskyCov("L", n=2, eta=2, sd_dist=pm.HalfNormal.dist())
        pm.MvNormal("y", 0, chol @ chol.T + np.eye(2), observed=np.c_[2 * x, 2 * x])
        fit = ppmle.fit_mle()
    assert fit.status == "boundary"
    assert "the matrix is singular" in fit.findings[0] and "L_corr[0, 1] = 1" in fit.findings[0]


@pytest.mark.parametrize("stretch", [1.0, 0.88])
def test_the_profile_interval_spans_a_second_peak(stretch):
    """One very precise study puts a peak at tau = 0: the lower of the two, and then the higher."""
    y = np.array([0.02, 0.95, -0.75, 1.1, 0.6, -0.5, 0.85]) * stretch
    se = np.array([0.01, 0.35, 0.4, 0.45, 0.3, 0.4, 0.5])
    with pm.Model():
        pm.Normal("y", pm.Flat("mu"), pt.sqrt(se**2 + pm.HalfFlat("tau") ** 2), observed=y)
        fit = ppmle.fit_mle()
    grid = np.linspace(0, 2, 4001)
    weights = 1 / (se**2 + grid[:, None] ** 2)
    mean = (weights @ y / weights.sum(axis=1))[:, None]
    heights = stats.norm.logpdf(y, mean, weights**-0.5).sum(axis=1)
    likely = grid[heights > heights.max() - stats.chi2.ppf(0.95, 1) / 2]
    assert fit.status == ("ok" if stretch == 1 else "boundary")
    assert "several maxima" in fit.findings[-1]
    gap = np.diff(likely).max() > 1e-3
    warned = pytest.warns(ppmle.FitWarning, match="tau lie around more than one peak")
    with warned if gap else nullcontext():
        limits = fit.interval("profile")["tau"]
    np.testing.assert_allclose(limits, likely[[0, -1]], atol=1e-3)
