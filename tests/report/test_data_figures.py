"""What the pictures of the data and the fit contain, against statsmodels and SciPy."""

from functools import cache

import numpy as np
import pymc as pm
import pytensor
import pytest
import statsmodels.api as sm
from compared import challenger
from scipy import signal, special, stats

import ppmle
from ppmle.inference.checking.views.choice import Viewer
from ppmle.model_file import load_model
from ppmle.report.fit.views import caption

RNG = np.random.default_rng(2)
X, ARM = RNG.normal(size=150), np.arange(150) % 2
COUNTS = RNG.poisson(np.exp(1 + 0.4 * X))


def fitted(declare):
    with pm.Model() as model:
        declare()
    return ppmle.fit_mle(model)


@cache
def built_in(name):
    return ppmle.fit_mle(load_model(name).build())


@cache
def poisson():
    def declare():
        b = pm.Normal("b", shape=3)
        line = b[0] + b[1] * pm.Data("x", X) + b[2] * pm.Data("arm", ARM)
        pm.Poisson("y", pm.math.exp(line), observed=COUNTS)

    peer = sm.GLM(COUNTS, np.c_[np.ones(150), X, ARM], sm.families.Poisson()).fit()
    return fitted(declare), peer


def drawn(figure, label):
    (axes,) = figure.axes
    return next(x for x in axes.get_children() if x.get_label() == label)


def test_the_curve_and_its_band_hold_the_other_predictors():
    fit, peer = poisson()
    figure = fit.plot_data("x")
    x, y = drawn(figure, "Fit").get_data()
    expected = peer.get_prediction(np.c_[np.ones(x.size), x, 0 * x]).summary_frame()
    np.testing.assert_allclose(y, expected["mean"], rtol=1e-5)
    band = drawn(figure, "95% band").get_paths()[0].vertices[:, 1]
    np.testing.assert_allclose(band.max(), expected["mean_ci_upper"].max(), rtol=1e-4)
    for label, own in (("Data", ARM == 0), ("At other levels", ARM == 1)):
        points = {*map(tuple, drawn(figure, label).get_offsets())}
        assert points == {*zip(X[own], COUNTS[own], strict=True)}
    assert "holds arm at 0" in caption([Viewer.of(fit, None).along("x")])
    assert [x.get_text() for x in fit.plot_data("arm").axes[0].get_xticklabels()] == ["0", "1"]


def test_the_curve_reaches_where_the_model_file_asks():
    (view,) = Viewer.of(built_in("challenger"), None).suitable(load_model("challenger").predict_at)
    assert view.fitted["x"].min() == 31 and view.data["count"].sum() == 23
    assert view.marks["estimate"].item() == pytest.approx(special.expit(7.846), abs=1e-5)
    assert "At temperature = 31" in caption([view]) and "beyond the data" in caption([view])


def test_a_predictors_own_square_moves_with_it():
    def declare():
        design = pm.Data("X", np.c_[X, X**2])
        pm.Normal("y", design @ pm.Normal("b", shape=2), 1, observed=X**2 + X)

    x, y = drawn(fitted(declare).plot_data("X[0]"), "Fit").get_data()
    np.testing.assert_allclose(y, x**2 + x, atol=0.15)


def test_counts_of_unequal_trials_are_shown_as_shares():
    trials = RNG.integers(5, 50, 150)
    y = RNG.binomial(trials, special.expit(X))
    fit = fitted(
        lambda: pm.Binomial(
            "y", pm.Data("n", trials), logit_p=pm.Normal("b") * pm.Data("x", X), observed=y
        )
    )
    figure = fit.plot_data()
    x, curve = drawn(figure, "Fit").get_data()
    np.testing.assert_allclose(curve, special.expit(float(fit.estimate["b"]) * x), atol=1e-7)
    np.testing.assert_allclose(
        np.sort(drawn(figure, "Data").get_offsets()[:, 1]), np.sort(y / trials)
    )


def test_kaplan_meier_stands_beside_the_fitted_survival_of_the_same_rows():
    life, stop = RNG.exponential(1 + ARM), RNG.uniform(0, 4, 150)
    time, event = np.minimum(life, stop), life < stop

    def declare():
        latent = pm.Exponential.dist(pm.HalfNormal("rate", shape=2)[pm.Data("arm", ARM)])
        pm.Censored("time", latent, None, np.where(event, np.inf, time), observed=time)

    figure, own = fitted(declare).plot_survival("arm"), ARM == 1
    x, y = drawn(figure, "arm = 1: Kaplan-Meier").get_data()
    peer = stats.ecdf(stats.CensoredData.right_censored(time[own], ~event[own]))
    np.testing.assert_allclose(y, peer.sf.evaluate(x))
    x, y = drawn(figure, "arm = 1: Fit").get_data()
    np.testing.assert_allclose(y, np.exp(-x * event[own].sum() / time[own].sum()), atol=1e-6)


def test_the_rootogram_hangs_each_count_from_its_expectation():
    fit, peer = poisson()
    (axes,) = fit.plot_rootogram().axes
    (k, roots), bars = axes.lines[0].get_data(), axes.patches
    expected = stats.poisson.pmf(k[:-1, None], peer.mu).sum(axis=1)
    np.testing.assert_allclose(roots[:-1] ** 2, expected, rtol=1e-5)
    seen = np.bincount(COUNTS.clip(max=int(k[-1])), minlength=k.size)
    np.testing.assert_allclose([bar.get_height() ** 2 for bar in bars], seen)
    np.testing.assert_allclose([bar.get_y() + bar.get_height() for bar in bars], roots)


def test_the_qq_plot_and_the_forest_show_the_fits_own_numbers():
    fit, _ = poisson()
    points = drawn(fit.plot_residuals(), "Residuals").get_ydata()
    np.testing.assert_array_equal(points, np.sort(fit.residuals()["y"]))
    limits = np.array(fit.plot_forest().axes[0].collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(limits, fit.summary()[["lower", "upper"]])


@pytest.mark.filterwarnings("ignore::ppmle.FitWarning")
@pytest.mark.parametrize(
    ("name", "kind", "against"),
    [
        ("censored_income", "histogram", "log_income"),
        ("eight_schools", "levels", "school"),
        ("local_level", "curve", "time"),
        ("multivariate_normal", "histogram", "x[x1]"),
    ],
)
def test_each_kind_of_data_has_its_picture(name, kind, against):
    view = Viewer.of(built_in(name), None).suitable()[0]
    assert (view.kind, view.x_label) == (kind, against)
    if kind == "histogram":
        assert view.data["y"].sum() == pytest.approx(view.fitted["estimate"].sum())


def test_a_series_with_no_forecasts_is_still_shown():
    fit = fitted(lambda: pm.GARCH11("y", pm.HalfNormal("omega"), 0.2, 0.3, 1.0, observed=X))
    np.testing.assert_array_equal(drawn(fit.plot_data(), "Data").get_offsets()[:, 1], X)
    assert "with no fit" in caption(Viewer.of(fit, None).suitable())


def test_large_data_are_thinned_or_binned():
    x = RNG.normal(size=30_000)
    y = RNG.random(x.size) < special.expit(x)
    fit = fitted(lambda: pm.Bernoulli("y", logit_p=pm.Normal("b") * pm.Data("x", x), observed=y))
    viewer = Viewer.of(fit, None)
    shares, quantiles = viewer.along("x").data, viewer.quantiles().data
    assert len(shares) == 12 and shares["count"].sum() == 30_000
    np.testing.assert_allclose(shares["y"], special.expit(shares["x"]), atol=0.03)
    assert len(quantiles) <= 300 and quantiles["y"].max() == fit.residuals()["y"].max()


def test_bad_requests_are_named():
    fit, _ = poisson()
    for call, said in [
        (lambda: fit.plot_data("z"), "no such predictor"),
        (lambda: fit.plot_data("x", at="cold"), "finite numbers"),
        (lambda: fit.plot_data(at=3), "Name that predictor"),
        (lambda: fit.plot_survival([0, 1]), "label for each"),
        (lambda: fit.plot_rootogram(var_name="z"), "no such observed variable"),
    ]:
        with pytest.raises(ppmle.PpmleError, match=said):
            call()


def test_a_page_that_rejects_walds_intervals_draws_no_wald_band():
    view = challenger().details.views.data["failure"][0]
    ends = {"temperature": view.fitted["x"].to_numpy()[::13]}
    exact = challenger().mle.predict(ends, method="rstar")[["lower", "upper"]]
    np.testing.assert_allclose(view.fitted[["lower", "upper"]][::13], exact, atol=0.003)
    assert "by r*" in caption([view])


def test_a_recursion_is_drawn_along_its_rows_and_not_along_its_input():
    rng = np.random.default_rng(1)
    spend = rng.gamma(1, 1, 150)
    sales = signal.lfilter([1], [1, -0.55], spend) + rng.normal(0, 0.2, spend.size)

    def declare():
        stock = pytensor.scan(
            lambda new, old, decay: new + decay * old,
            sequences=pm.Data("spend", spend),
            outputs_info=np.float64(0),
            non_sequences=pm.Beta("decay", 2, 2),
            return_updates=False,
        )
        pm.Normal("y", stock, pm.HalfNormal("sd"), observed=sales)

    points = drawn(fitted(declare).plot_data(), "Data").get_offsets()
    np.testing.assert_array_equal(points, np.column_stack([np.arange(150), sales]))
