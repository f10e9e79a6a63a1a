"""The slider over n: its numbers against closed forms, and what each of its steps draws."""

import json

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import ppmle
from ppmle.report.page.blocks import Code, Facts
from ppmle.report.study.convergence import convergence_slider
from ppmle.report.study.page import study_page
from ppmle.study.slices import EDGES, OFFSETS
from ppmle.study.summaries.verdict import departures, holds_from


@pytest.fixture(scope="module")
def waits():
    with pm.Model() as model:
        pm.Exponential("wait", pm.Gamma("rate", 3, 2), observed=[1.0, 3.0])
    return ppmle.simulate(model, truth={"rate": 2.0}, n=[10, 200], reps=1000, random_seed=1)


def sizes(study):
    found = study.convergence
    return [(int(n), found.sel(n=n)) for n in found["n"]]


def test_each_size_has_the_exact_law_of_the_mle(waits):
    found = waits.convergence
    assert found.sizes["n"] == 8 and found["n"][found["studied"] == 1].values.tolist() == [10, 200]
    for n, row in sizes(waits):
        law = stats.invgamma(n, scale=2 * n)
        assert stats.kstest(row["error"] + 2, law.cdf).pvalue > 0.002, n
        assert float(row["limit_sd"]) == pytest.approx(2 / np.sqrt(n))
    for field in ("coverage_wald", "normal_distance"):
        np.testing.assert_array_equal(found[field].sel(n=[10, 200]), waits.summary()[field])


def test_the_curves_are_the_exact_likelihood_posterior_and_laplace_fit(waits):
    for n, row in sizes(waits):
        mle, se = float(row["estimate"]), float(row["se"])
        assert se == pytest.approx(mle / np.sqrt(n))
        ratio = np.where((ratio := 1 + OFFSETS / np.sqrt(n)) > 0, ratio, np.nan)
        np.testing.assert_allclose(row["loglik"], n * (np.log(ratio) - ratio + 1), atol=1e-6)
        shape, rate, edges = 3 + n, 2 + n / mle, mle + se * EDGES
        exact = np.diff(stats.gamma(shape, scale=1 / rate).cdf(edges))
        laplace = np.diff(stats.lognorm(shape**-0.5, scale=shape / rate).cdf(edges))
        np.testing.assert_allclose(row["posterior"], exact, atol=2e-3)
        np.testing.assert_allclose(row["laplace"], laplace, atol=2e-3)
        distance = np.abs(exact - laplace).sum() / 2
        assert float(row["laplace_distance"]) == pytest.approx(distance, abs=0.004)


def test_a_regressions_added_sizes_count_their_own_rows_and_profile_the_rest():
    x = np.linspace(-1, 2, 12)
    with pm.Model() as model:
        mean = pm.Normal("a") + pm.Normal("b") * pm.Data("x", x)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=np.cos(5 * x))
    study = ppmle.simulate(model, truth={"sigma": 1.0}, reps=400, lr_tests=0, random_seed=2)
    assert study.convergence.attrs["parameter"] == "sigma" and len(sizes(study)) == 8
    for n, row in sizes(study):
        assert stats.kstest(n * (row["error"] + 1) ** 2, stats.chi2(n - 2).cdf).pvalue > 0.002, n
        ratio = 1 + OFFSETS / np.sqrt(2 * n)
        exact = -n * (np.log(ratio) + (ratio**-2 - 1) / 2)
        np.testing.assert_allclose(row["loglik"], exact, rtol=1e-6, atol=1e-6)


def test_each_step_draws_its_own_size_and_no_other(waits):
    slider = convergence_slider(waits)
    assert slider.steps[slider.start].value == "n = 10"
    for step, (n, row) in zip(slider.steps, sizes(waits), strict=True):
        lines = {x.get_label(): x.get_ydata() for x in step.artists if hasattr(x, "get_ydata")}
        np.testing.assert_array_equal(lines["profile log-likelihood"], row["loglik"])
        np.testing.assert_allclose(lines["posterior"] * 0.25, row["posterior"])
        assert {x.get_visible() for x in step.artists} == {n == 10}
    figure = waits.plot_convergence(n=200)
    (shown,) = (x for x in figure.axes[1].lines[:-1] if x.get_visible())
    np.testing.assert_array_equal(shown.get_ydata(), waits.convergence["loglik"].sel(n=200))
    with pytest.raises(ppmle.ModelError, match="sizes at hand are 5, 10"):
        waits.plot_convergence(n=11)


def test_the_verdict_the_slider_and_the_qq_plots_name_one_n(waits):
    assert holds_from(departures(waits.summary())) == 200 and "from n = 200" in waits.verdict
    said = {x.value: x.readings["Verdict"] for x in convergence_slider(waits).steps}
    assert said.pop("n = 10") == "theory fails" and said.pop("n = 200") == "theory holds"
    assert set(said.values()) == {"not judged"}
    figure = waits.plot_qq()
    assert "tolerance: rate at n = 10." in figure.get_label()
    for axes, inside in zip(figure.axes, (False, True), strict=True):
        points = np.column_stack(axes.lines[-1].get_data())[1:-1]
        assert axes.collections[0].get_paths()[0].contains_points(points).all() == inside
    # Dvoretzky, Kiefer and Wolfowitz: 3 + 100 sqrt(log(2 / 0.05) / 2000) = 7.3.
    assert "within 3 points" in waits.tolerance and "7.3 points" in waits.tolerance


def test_the_page_states_the_model_even_from_a_file(waits, tmp_path):
    blocks = study_page(ppmle.Study.load(waits.save(tmp_path / "waits.nc"))).blocks
    assert "wait ~ Exponential" in next(x for x in blocks if isinstance(x, Code)).text
    assert next(x for x in blocks if isinstance(x, Facts)).values["True rate"] == 2
    assert len(blocks[1].steps) == 8 and len(blocks[1].figure.axes) == 3


def test_a_series_keeps_its_own_size_and_says_why():
    with pm.Model() as model:
        start = pm.Normal.dist()
        pm.AR("y", pm.Normal("rho", shape=1), init_dist=start, observed=np.sin(np.arange(30) ** 2))
    study = ppmle.simulate(model, reps=30, lr_tests=0, random_seed=1)
    assert study.convergence["n"].values.tolist() == [30]
    assert "not independent rows" in json.loads(study.convergence.attrs["notes"])[0]


def test_an_entry_with_no_profile_does_not_stop_the_save(tmp_path):
    with pm.Model() as model:
        pm.Deterministic("square", (mu := pm.Normal("mu")) ** 2)
        pm.Normal("y", mu, 1, observed=np.zeros(4))
    study = ppmle.simulate(
        model, truth={"mu": 0}, var_names="square", reps=30, lr_tests=0, random_seed=1
    )
    slider = convergence_slider(ppmle.Study.load(study.save(tmp_path / "study.nc")))
    assert len(slider.figure.axes) == 1 and "does not move" in slider.caption
