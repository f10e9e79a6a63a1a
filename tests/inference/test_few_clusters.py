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


# The data of club_sandwich.R, which gives the values below.
UNEQUAL = np.repeat(np.arange(1, 9), [3, 4, 5, 6, 8, 12, 20, 42])
COLUMNS = np.c_[np.ones(100), np.sin(np.arange(1, 101)), np.isin(UNEQUAL, [2, 5, 7])]
OUTCOME = np.cos(np.arange(1, 101) ** 2) + np.sin(3 * UNEQUAL) + 0.3 * COLUMNS[:, 1]


def unequal(family, x=COLUMNS):
    with pm.Model():
        mean = x @ pm.Normal("beta", shape=x.shape[1])
        if family == "mixed":
            mean += pm.Normal("u", 0, pm.HalfNormal("tau"), shape=8)[UNEQUAL - 1]
        if family == "Poisson":
            pm.Poisson("y", np.exp(mean), observed=np.round(np.exp(1 + 0.5 * OUTCOME)))
        else:
            pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=OUTCOME)
        return ppmle.fit_mle()


def test_a_linear_regression_has_clubsandwichs_intervals_and_tests():
    fit = unequal("normal")
    table = fit.summary(cluster=UNEQUAL, var_names="beta")
    assert_allclose(table["cr2_se"], [0.38045066221, 0.04482891599, 0.49448253144], rtol=1e-6)
    assert_allclose(table["df"], [1.861929502, 3.363143983, 2.701011607], rtol=1e-6)
    assert_allclose(table["upper"], [1.1861711128, 0.4902743742, 2.9008778234], rtol=1e-6)
    for method in ("wald", "score"):
        test = fit.test(["beta[1]", "beta[2]"], method=method, cluster=UNEQUAL)
        assert (test.cluster_df, test.p_value) == pytest.approx((3.371629136, 0.02388278806), 1e-5)


def test_an_intercept_for_each_cluster_leaves_a_slope_its_interval():
    table = unequal("normal", np.c_[COLUMNS[:, 1], np.eye(8)[UNEQUAL - 1]]).summary(cluster=UNEQUAL)
    assert_allclose(
        table.iloc[0][["cr2_se", "df"]].astype(float), [0.02309346805, 3.098648011], 1e-6
    )
    assert table["lower"][1:9].isna().all()


@pytest.mark.parametrize(
    ("family", "se", "df"),
    [
        ("Poisson", [0.20602196, 0.03119267, 0.25823957], [1.872886, 3.513709, 3.185768]),
        ("mixed", [0.31926009, 0.02254440, 0.45549134], [3.897776, 3.179666, 4.301875]),
    ],
)
def test_other_models_are_near_clubsandwichs(family, se, df):
    """It takes another square root of a cluster's variance, where that is no multiple of I."""
    table = unequal(family).summary(cluster=UNEQUAL, var_names="beta")
    assert_allclose(table["cr2_se"], se, rtol=0.06)
    assert_allclose(table["df"], df, rtol=0.1)
