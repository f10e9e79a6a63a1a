"""A comparison's page can be read from the top, and never contradicts itself."""

from functools import cache

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from compared import challenger, conjugate, quietly, with_everything

from ppmle.model_file import load_model
from ppmle.report.comparison.page import comparison_page
from ppmle.report.comparison.subject import Report
from ppmle.report.page.blocks import Callout, Omitted, Paragraph, Plot, Table


@cache
def built_in(name):
    return quietly(load_model(name).build(), reps=0, draws=400)


@cache
def many_means():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 9, shape=40), 1, observed=np.linspace(-12, -1, 40))
    return quietly(model, posterior=False, reps=0)


@cache
def separated():
    with pm.Model() as model:
        log_odds = pm.Normal("a") + pm.Normal("b") * np.arange(-3.5, 4)
        pm.Bernoulli("y", logit_p=log_odds, observed=np.arange(8) > 3)
    return quietly(model, posterior=False, reps=0)


@cache
def page_of(comparison):
    return comparison_page(Report(comparison))


def titled(comparison, title):
    blocks = page_of(comparison).blocks
    return next(x for x in blocks if isinstance(x, Table | Plot) and x.title.startswith(title))


def first_words(comparison):
    blocks = page_of(comparison).sections[0].blocks
    return " ".join(x.text for x in blocks if isinstance(x, Paragraph | Callout)).replace("`", "")


def test_the_first_screen_gives_the_interval_to_quote_in_words_and_as_a_picture():
    lower, upper = challenger().intervals().loc["slope", ["lower", "upper"]]
    assert page_of(challenger()).title == "Bernoulli model of failure"
    assert f"slope at -0.23 ({lower:.2f} to {upper:.2f})" in first_words(challenger())
    (bar,) = titled(challenger(), "The estimates").figure.axes[1].collections[0].get_segments()
    np.testing.assert_allclose(bar[:, 0], [lower, upper])
    assert not page_of(challenger()).sections[0].folded


def test_an_estimate_that_does_not_exist_is_not_given():
    words = first_words(separated())
    assert "no finite estimate of b" in words and "or more" in words
    assert "inf" not in words.replace("finite", "") and "nan" not in words


def test_draws_that_cannot_be_trusted_are_flagged_at_the_top_and_not_used():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 9), 1, observed=np.zeros(9))
    draws = np.sort(np.random.default_rng(0).normal(0, 1 / 3, 800)).reshape(4, 200)
    comparison = quietly(model, posterior=xr.Dataset({"mu": (("chain", "draw"), draws)}), reps=0)
    assert "cannot be trusted" in first_words(comparison)
    assert comparison.loo().empty and comparison.prior_sensitivity().empty
    assert "A chain leaves it for mu." in titled(comparison, "Rank plots").caption


def test_the_profiles_band_ends_at_the_quoted_limits():
    (band,) = challenger().plot_profiles("slope").axes[0].patches
    ends = [band.get_x(), band.get_x() + band.get_width()]
    np.testing.assert_allclose(
        ends, challenger().intervals().loc["slope", ["lower", "upper"]].tolist()
    )


def test_all_eighteen_players_are_quoted():
    assert len(titled(built_in("baseball"), "What to quote").cells) == 18


def test_a_cut_keeps_the_same_rows_in_every_table_and_both_ends_of_an_array():
    titles = "What to quote", "Estimates", "Checks of normality", "Is each", "Standard errors"
    rows = {tuple(titled(many_means(), title).cells.index) for title in titles}
    assert len(rows) == 1
    assert {"mu[0]", "mu[39]"} <= set(kept := rows.pop()) and len(kept) == 30
    assert len(titled(many_means(), "What to quote, for every").cells) == 40


def test_each_covariance_appears_once():
    comparison = built_in("multivariate_normal")
    for table in (x for x in page_of(comparison).blocks if isinstance(x, Table)):
        assert not {"cov[x1, x2]", "cov[x2, x1]"} <= set(table.cells.index), table.title
    assert len(titled(comparison, "What to quote").cells) == 3 + 6 + 6


@pytest.mark.parametrize(
    "build",
    [with_everything, conjugate, separated, many_means]
    + [lambda name=name: built_in(name) for name in ("eight_schools", "uniform", "baseball")],
)
def test_every_blank_is_explained_on_the_spot(build):
    for table in (x for x in page_of(build()).blocks if isinstance(x, Table)):
        assert table.missing or not table.has_missing, table.title


def test_a_parameter_on_the_boundary_keeps_its_row_and_its_bound():
    comparison = built_in("eight_schools")
    for title in ("Estimates", "Checks of normality", "The gap", "Standard errors"):
        table = titled(comparison, title)
        assert "tau" in table.cells.index and "tau (on the boundary)" in table.footnote
    left_out = [x.what for x in page_of(comparison).blocks if isinstance(x, Omitted)]
    assert "the tests of zero" in left_out
    for contours in titled(comparison, "Pairs").figure.axes[0].collections:
        assert all(path.vertices[:, 1].min() >= 0 for path in contours.get_paths())


@pytest.mark.parametrize("build", [with_everything, lambda: built_in("eight_schools")])
def test_every_broken_line_is_in_the_legend(build):
    for plot in (x for x in page_of(build()).blocks if isinstance(x, Plot)):
        lines = [line for axes in plot.figure.axes for line in axes.lines]
        named = {(x.get_color(), x.get_linestyle()) for x in lines if x.get_label()[0] != "_"}
        broken = {
            (x.get_color(), x.get_linestyle())
            for x in lines
            if x.get_linestyle() in ("--", ":", "-.")
        }
        assert broken <= named, plot.title


def test_the_verdict_speaks_of_one_name_in_the_singular():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), pm.HalfFlat("sd"), observed=np.linspace(-2, 2, 60))
    verdict = quietly(model, posterior=False, reps=0).verdict
    assert "holds for mu. Quote it with its standard error" in verdict


def test_a_doubt_about_the_model_comes_before_the_numbers():
    counts = np.random.default_rng(0).negative_binomial(1, 0.1, 80)
    with pm.Model() as model:
        pm.Poisson("y", pm.HalfFlat("rate"), observed=counts)
    page = page_of(quietly(model, posterior=False))
    assert "do not vary as the model says" in page.blocks[0].text
    assert all(x.tone != "good" for x in page.blocks if isinstance(x, Callout))
