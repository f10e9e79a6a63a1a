"""Clustered intervals and tests, against statsmodels' and the exact laws of cluster means."""

from functools import cache

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import ppmle
from ppmle import FitWarning, NotApplicable

pytestmark = pytest.mark.filterwarnings("ignore:There are only")

RNG = np.random.default_rng(0)
ROWS = np.arange(240)
X = np.c_[np.ones(240), ROWS < 30, RNG.normal(size=240)]
Y = RNG.normal(size=240)
PAIRS = RNG.normal(size=(60, 2))


@cache
def regression():
    with pm.Model():
        pm.Normal("y", X @ pm.Normal("beta", shape=3), pm.HalfNormal("sigma"), observed=Y)
        return ppmle.fit_mle()


@cache
def means():
    with pm.Model():
        pm.Normal("y", pm.Normal("mu", shape=2), 1, observed=PAIRS)
        return ppmle.fit_mle()


@pytest.mark.parametrize("count", [2, 5, 30])
@pytest.mark.parametrize("method", ["wald", "score"])
def test_equal_clusters_give_the_t_test_of_their_means(count, method):
    cluster, averages = np.arange(60) % count, PAIRS.reshape(-1, count, 2).mean(axis=0)
    exact = stats.ttest_1samp(averages[:, 0], 0)
    test = means().test("mu[0]", method=method, cluster=cluster)
    assert test.p_value == pytest.approx(exact.pvalue)
    assert test.reference == f"F, 1 and {count - 1} df"
    assert_allclose(means().interval(cluster=cluster)["mu"][0], exact.confidence_interval())


def test_several_restrictions_give_hotellings_test():
    exact = sm.stats.test_mvmean(PAIRS.reshape(-1, 5, 2).mean(axis=0))
    test = means().test("mu", method="wald", cluster=np.arange(60) % 5)
    assert test.p_value == pytest.approx(exact.pvalue)
    with pytest.raises(NotApplicable, match="2 clusters can test at most 1"):
        means().test("mu", method="score", cluster=np.arange(60) % 2)


def test_few_clusters_are_warned_of_and_many_are_not(recwarn):
    regression().se(cluster=ROWS % 40)
    assert not recwarn
    with pytest.warns(FitWarning, match="only 6 clusters"):
        regression().se(cluster=ROWS % 6)


@pytest.mark.parametrize("method", ["wald", "score"])
def test_one_treated_cluster_has_statas_error_but_no_interval_or_test(method):
    cluster = ROWS // 30
    table = regression().summary(cluster=cluster)
    ols = sm.OLS(Y, X).fit(
        cov_type="cluster", cov_kwds={"groups": cluster, "use_correction": False}
    )
    assert_allclose(table["se"][:3], ols.bse * np.sqrt(8 / 7), rtol=1e-6)
    assert table["note"].tolist() == ["", "too few clusters", "", ""]
    assert table["lower"].isna().tolist() == [False, True, False, False]
    with pytest.raises(NotApplicable, match="too few clusters"):
        regression().test("beta[1]", method=method, cluster=cluster)


def test_one_treated_cluster_has_no_bootstrap_interval_either():
    table = regression().summary("bootstrap", cluster=ROWS // 30, reps=100, progressbar=False)
    assert table["lower"].isna().tolist() == [False, True, False, False]


def test_five_clusters_are_too_few_to_resample():
    drawn = means().bootstrap(cluster=np.arange(60) % 5, reps=100, progressbar=False)
    with pytest.raises(NotApplicable, match="5 clusters are too few"):
        drawn.interval()
    assert np.isfinite(drawn.interval(ci_prob=0.8)["mu"]).all()


def test_equal_labels_share_one_covariance():
    first, second = (regression().cov(cluster=x) for x in (ROWS % 40, (ROWS % 40).astype(str)))
    assert first.equals(second)
    assert not first.equals(regression().cov(cluster=ROWS // 6))
