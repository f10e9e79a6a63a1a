"""A study's figures, page and file."""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from browser import visit
from scipy import stats

import ppmle
from ppmle.arguments import MonteCarlo
from ppmle.report.page.blocks import Plot, Table
from ppmle.report.page.slider import Slider
from ppmle.report.shrinkage.page import shrinkage_page
from ppmle.report.study.layout import histogram
from ppmle.report.study.page import short_study_blocks, study_page
from ppmle.report.study.shapes import simultaneous_band
from ppmle.study import curves as theory
from ppmle.study.curves import posterior_closeness
from ppmle.study.run import quick_study
from ppmle.study.slices import EDGES
from ppmle.study.summaries.tables import Cell

LABEL = "<b>$x_1</b>"


@pytest.fixture(scope="module")
def study():
    """Two Poisson rates with gamma priors, for which every curve has a closed form."""
    with pm.Model(coords={"kind": [LABEL, "乙"]}) as model:
        rate = pm.Gamma("rate", 2, 1, dims="kind")
        pm.Poisson("y", rate, observed=np.ones((4, 2)))
    rivals = {"variance": lambda data: {"rate": data["y"].var(axis=0, ddof=1)}}
    return ppmle.simulate(
        model, truth={"rate": [3, 8]}, n=[6, 200], reps=400, rivals=rivals, random_seed=1
    )


def labelled(axes, label):
    return next(line for line in axes.lines if line.get_label() == label)


def test_histograms_hold_the_standardised_estimates(study):
    figure = study.plot_normality(var_names="rate[乙]")
    assert [x.get_title("left") for x in figure.axes] == ["rate[乙], n = 6", "rate[乙], n = 200"]
    heights, edges, _ = figure.axes[1].patches[0].get_data()
    z = (study.estimates["rate"].values[1, :, 1] - 8) / np.sqrt(8 / 200)
    np.testing.assert_allclose(heights, np.histogram(z, edges, density=True)[0], atol=0.03)
    assert f"{100 * stats.kstest(z, 'norm').statistic:.1f} points at n = 200" in figure.get_label()
    with pytest.raises(ppmle.ModelError, match="no such studied entry"):
        study.plot_qq(var_names="mu")


def test_a_lattice_does_not_alias_with_the_bins():
    heights, _ = histogram(np.repeat(np.linspace(-3, 3, 21), 50), -4.5, 4.5)
    np.testing.assert_allclose(heights, heights[0], rtol=1e-2)


def test_the_band_is_simultaneous():
    ranks, low, high = simultaneous_band(300)
    samples = np.sort(np.random.default_rng(1).normal(size=(4000, 300)))[:, ranks - 1]
    assert ((low <= samples) & (samples <= high)).all(axis=1).mean() == pytest.approx(
        0.95, abs=0.015
    )


def test_trend_figures_draw_the_tables(study):
    rows = study.summary().xs("rate[乙]", level="parameter")
    axes = study.plot_coverage(var_names="rate[乙]").axes[0]
    np.testing.assert_array_equal(labelled(axes, "profile").get_ydata(), rows["coverage_lr"])
    axes = study.plot_rate(var_names="rate[乙]").axes[0]
    assert (axes.get_xscale(), axes.get_yscale()) == ("log", "log")
    np.testing.assert_allclose(
        labelled(axes, "Cramer-Rao bound").get_ydata() ** 2, [8 / 6, 8 / 200]
    )
    assert study.rates().loc[("rate[乙]", "MLE"), "rate"] == pytest.approx(0.5, abs=0.05)
    rival = labelled(study.plot_efficiency(var_names="rate[乙]").axes[0], "variance")
    assert rival.get_ydata()[1] == pytest.approx(1 / 17, rel=0.3)
    x, y = labelled(study.plot_joint().axes[1], "95% Fisher ellipse").get_data()
    np.testing.assert_allclose(200 * ((x - 3) ** 2 / 3 + (y - 8) ** 2 / 8), stats.chi2.ppf(0.95, 2))


def test_the_theorys_curves_have_their_closed_forms(study):
    line = theory.TruthLine.through(study.plan, 0)
    curves = theory.consistency_curves(line)
    x = curves.values
    np.testing.assert_allclose(curves.expected, 3 * np.log(x / 3) - (x - 3), atol=1e-8)
    strays = [np.abs(curve - curves.expected).max() for curve in curves.averages.values()]
    assert strays[1] < strays[0] / 2
    scores, means = theory.true_scores(line), study.estimates["rate"].values[0, :, 0]
    np.testing.assert_allclose(scores.slopes, 6 * (means / 3 - 1), atol=1e-7)
    np.testing.assert_allclose(scores.curvatures, 6 * means / 9, rtol=1e-6)
    information = theory.information_curves(line)
    np.testing.assert_allclose(information.information, 1 / information.values, rtol=1e-6)


def test_the_posterior_is_the_conjugate_one_and_closes_on_the_normal(study):
    small, large = (posterior_closeness(study.plan, Cell(study.replicates, i, 0)) for i in (0, 1))
    exact = [
        np.diff(stats.gamma(2 + 6 * mean, scale=1 / 7).cdf(mean + EDGES * np.sqrt(mean / 6)))
        for mean in study.estimates["rate"].values[0, :5, 0]
    ]
    assert np.abs(small.masses - exact).sum(axis=1).min() < 0.02
    assert large.from_normal < 0.03 < small.from_normal


def test_the_page_has_every_figure_and_keeps_labels_as_text(study, tmp_path):
    path = study.save(tmp_path / "study.html")
    assert path.read_text().count('<figure class="plot') == 11 and LABEL not in path.read_text()
    seen = visit(path)
    assert not seen.errors and not seen.requests and not any(seen.overflow.values())
    assert study.verdict in seen.text and LABEL in seen.text and "Left out" not in seen.text
    assert LABEL not in study._repr_html_() and LABEL in repr(study)


def test_every_broken_line_of_a_study_or_a_shrinkage_page_is_in_its_legend(study):
    found = ppmle.shrinkage.compare([3.0, -1, 2, 4, 0], 1.0, truth=np.ones(5))
    plots = [
        x for x in study_page(study).blocks + shrinkage_page(found).blocks if isinstance(x, Plot)
    ]
    assert len(plots) > 15
    for plot in plots:
        named = [text.get_text() for legend in plot.figure.legends for text in legend.get_texts()]
        lines = (line for axes in plot.figure.axes for line in axes.lines)
        assert all(x.get_label() in named for x in lines if x.is_dashed()), plot.title


def test_a_saved_study_comes_back_whole(study, tmp_path):
    loaded = ppmle.Study.load(study.save(tmp_path / "study.nc"))
    xr.testing.assert_identical(loaded.estimates, study.estimates)
    pd.testing.assert_frame_equal(loaded.summary(), study.summary())
    pd.testing.assert_frame_equal(loaded.rivals(), study.rivals())
    xr.testing.assert_identical(loaded.convergence, study.convergence)
    assert (loaded.verdict, loaded.random_seed) == (study.verdict, 1)
    with pytest.raises(ppmle.ModelError, match="needs the model"):
        loaded.plot_score()
    with pytest.raises(ppmle.PpmleError, match=r"must end in \.html or \.nc"):
        study.save(tmp_path / "study.csv")


def test_a_file_of_format_version_1_still_opens_and_draws(tmp_path):
    """Written by simulate("bernoulli", n=[4, 9], reps=20, random_seed=1, rivals={"half": ...})."""
    old = ppmle.Study.load(Path(__file__).with_name("study_format_1.nc"))
    shares = old.estimates["p"].sel(n=4).values
    np.testing.assert_allclose(4 * shares, np.round(4 * shares), atol=1e-8)
    assert old.failures().loc[4, "boundary"] == np.isin(shares, [0, 1]).sum() > 0
    row = old.summary().loc[4, "p"]
    assert row["bias"] == pytest.approx(shares.mean() - 0.3)
    assert row["cramer_rao_sd"] == pytest.approx(np.sqrt(0.21 / 4))
    assert old.rivals().loc[(9, "p", "half"), "bias"] == pytest.approx(0.2)
    (slider,) = (x for x in study_page(old).blocks if isinstance(x, Slider))
    assert [step.value for step in slider.steps] == ["n = 4", "n = 9"]
    assert len(slider.figure.axes) == 1 and "need the model" in slider.caption
    assert "Verdict" in old.save(tmp_path / "old.html").read_text()


def test_other_files_are_refused(study, tmp_path):
    tree, path = study.to_datatree(), tmp_path / "other.nc"
    with pytest.raises(ppmle.DataError, match="no such file"):
        ppmle.Study.load(path)
    path.write_text("n,rep")
    with pytest.raises(ppmle.DataError, match="not a netCDF file"):
        ppmle.Study.load(path)
    tree.attrs["ppmle_format_version"] = 2
    tree.to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ppmle.DataError, match="format version 2"):
        ppmle.Study.load(path)
    tree.attrs["ppmle_format"] = "comparison"
    tree.to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ppmle.DataError, match="holds a comparison"):
        ppmle.Study.load(path)


def test_a_reports_section_is_a_small_study_or_the_reason_for_none():
    y = np.linspace(1, 3, 9)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 1, observed=y)
    blocks = short_study_blocks(quick_study(ppmle.fit_mle(model), MonteCarlo(seed=1)))
    assert "holds at n = 9" in blocks[0].text and any(isinstance(x, Plot) for x in blocks)
    row = next(x for x in blocks if isinstance(x, Table)).frame.loc["mu"]
    assert row[["truth", "mean_se"]].tolist() == pytest.approx([2, 1 / 3])

    with pm.Model() as model:
        pm.Potential("terms", -((y - pm.Normal("mu")) ** 2))
    with pytest.raises(ppmle.NotApplicable, match="no sampler"):
        quick_study(ppmle.fit_mle(model), MonteCarlo())
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 1, observed=np.zeros(5_000_000))
    with pytest.raises(ppmle.NotApplicable, match="more than a few seconds"):
        quick_study(ppmle.fit_mle(model), MonteCarlo())
