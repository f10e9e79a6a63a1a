"""Discrete latents are summed out. Each answer is the same sum, written by hand in SciPy."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, special, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import ppmle
from ppmle.bridge.density import chunks
from ppmle.report.fit.discrete import discrete_blocks
from ppmle.report.page.blocks import Plot

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
QUIET = {"random_seed": 1, "progressbar": False}
COUNTS = np.repeat(np.arange(6), [22, 9, 11, 7, 4, 2])
DAY = np.arange(40)
EVENTS = np.random.default_rng(0).poisson(np.where(DAY < 15, 6, 3))


def zero_inflation(y=COUNTS):
    psi, rate = pm.Beta("psi", 3, 2), pm.Gamma("rate", 2, 1)
    pm.Poisson("y", rate * pm.Bernoulli("present", psi, shape=y.size), observed=y)
    return [0.7, 2], lambda psi, rate: np.log(
        psi * stats.poisson.pmf(y, rate) + (1 - psi) * (y == 0)
    )


def _by_day(before, after):
    return stats.poisson.logpmf(EVENTS, np.where(DAY[:, None] > DAY, before, after)).sum(axis=1)


def change_point():
    before, after = pm.HalfNormal("before", 9), pm.HalfNormal("after", 9)
    rate = pt.where(pm.DiscreteUniform("when", 0, 39) > DAY, before, after)
    pm.Poisson("y", pm.Deterministic("rate", rate), observed=EVENTS)
    return [6, 3], lambda *rates: special.logsumexp(_by_day(*rates), keepdims=True) - np.log(40)


def occupancy():
    rng = np.random.default_rng(1)
    y = 1 * (rng.random((60, 4)) < 0.4) * (rng.random((60, 1)) < 0.6)
    psi, p = pm.Beta("psi", 1, 1), pm.Beta("p", 1, 1)
    pm.Bernoulli("y", pm.Bernoulli("z", psi, shape=60)[:, None] * p, observed=y)
    found = y.sum(axis=1)
    return [0.6, 0.4], lambda s, p: np.log(
        s * p**found * (1 - p) ** (4 - found) + (1 - s) * (found == 0)
    )


def classes_of_groups():
    rng = np.random.default_rng(2)
    group = rng.integers(25, size=90)
    y = np.array([0, 3])[rng.integers(2, size=25)][group] + rng.normal(size=90)
    share, shift = pm.Beta("share", 1, 1), pm.HalfNormal("shift", 3)
    z = pm.Categorical("z", pt.stack([1 - share, share]), shape=26)  # one group has no data
    pm.Normal("y", pt.stack([0, shift])[z[group]], 1, observed=y)

    def loglik(share, shift):
        low, high = (np.bincount(group, stats.norm.logpdf(y, m)) for m in (0, shift))
        return np.logaddexp(np.log1p(-share) + low, np.log(share) + high)

    return [0.5, 3], loglik


def abundance():
    rng = np.random.default_rng(3)
    y = rng.binomial(rng.poisson(4, (30, 1)), 0.5, (30, 3))
    rate, p = pm.HalfNormal("rate", 5), pm.Beta("p", 1, 1)
    N = pm.Truncated("N", pm.Poisson.dist(rate), upper=30, shape=30)
    pm.Binomial("y", N[:, None], p, observed=y)

    def loglik(rate, p):
        sizes = np.arange(31)
        prior = stats.poisson.pmf(sizes, rate) / stats.poisson.cdf(30, rate)
        return np.log(stats.binom.pmf(y[..., None], sizes, p).prod(axis=1) @ prior)

    return [4, 0.5], loglik


def missing_predictor():
    rng = np.random.default_rng(4)
    x = rng.integers(2, size=50)
    y, gaps = 2 * x + rng.normal(size=50), np.arange(50) % 4 == 0
    share, slope = pm.Beta("share", 1, 1), pm.Normal("slope")
    pm.Normal(
        "y", slope * pm.Bernoulli("x", share, observed=np.ma.masked_array(x, gaps)), 1, observed=y
    )

    def loglik(share, slope):
        both = np.array([(1 - share) * stats.norm.pdf(y), share * stats.norm.pdf(y, slope)])
        return np.log(np.where(gaps, both.sum(axis=0), both[x, np.arange(50)]))

    return [0.5, 2], loglik


def two_latents_in_a_row():
    rng = np.random.default_rng(5)
    first = rng.random(150) < 0.4
    y = 3 * first + 6 * (rng.random(150) < np.where(first, 0.7, 0.2)) + 0.5 * rng.normal(size=150)
    a, b, c = (pm.Beta(name, 1, 1) for name in "abc")
    z = pm.Bernoulli("z", a, shape=150)
    w = pm.Categorical("w", pt.stack([pt.stack([1 - b, b]), pt.stack([1 - c, c])])[z])
    pm.Normal("y", 3 * z + 6 * w, 0.5, observed=y)

    def loglik(a, b, c):
        chances = [(1 - a) * (1 - b), a * (1 - c), (1 - a) * b, a * c]
        return np.log(stats.norm.pdf(y[:, None], [0, 3, 6, 9], 0.5) @ chances)

    return [0.4, 0.2, 0.7], loglik


def selection_of_predictors():
    X = np.random.default_rng(6).normal(size=(25, 4))
    y = X[:, 0] + X[:, 1] + X[:, 3]
    size = pm.Normal("size", 1)
    pm.Normal("y", size * (X[:, :3] @ pm.Bernoulli("used", 0.3, shape=3)), 1, observed=y)

    def loglik(size):
        sets = np.array(list(itertools.product([0, 1], repeat=3)))
        terms = stats.norm.logpdf(y, size * sets @ X[:, :3].T).sum(axis=1)
        return special.logsumexp(
            terms + stats.bernoulli.logpmf(sets, 0.3).sum(axis=1), keepdims=True
        )

    return [1], loglik


def a_value_that_some_rows_forbid():
    """A negative sd rules out z = 1 in the rows where x is -2, and in those alone."""
    x = np.where(np.arange(80) % 4, 2.0, -2.0)
    y = np.random.default_rng(7).normal(size=80) * np.where(np.arange(80) % 2, 3, 1)
    share = pm.Beta("share", 1, 1)
    pm.Normal("y", 0, 1 + x * pm.Bernoulli("z", share, shape=80), observed=y)
    return [0.4], lambda s: np.log(
        (1 - s) * stats.norm.pdf(y) + s * (x > 0) * stats.norm.pdf(y, 0, 3)
    )


def declared(case, *arguments):
    with pm.Model() as model:
        return model, *case(*arguments)


CASES = [zero_inflation, change_point, occupancy, classes_of_groups, abundance, missing_predictor]
CASES += [two_latents_in_a_row, selection_of_predictors, a_value_that_some_rows_forbid]


@pytest.mark.parametrize("case", CASES)
def test_the_fit_is_that_of_the_sum_written_out(case):
    model, start, by_group = declared(case)
    total = lambda x: by_group(*x).sum()  # noqa: E731
    exact = optimize.minimize(lambda x: -total(x), start, method="Nelder-Mead", tol=1e-11).x
    fit = ppmle.fit_mle(model)
    table = fit.summary()
    assert fit.loglik == pytest.approx(total(exact), abs=1e-7)
    assert any("summed out" in line for line in fit.ledger)
    assert not any("PyTensor itself" in line for line in fit.ledger)
    np.testing.assert_allclose(table["estimate"], exact, 1e-5)
    covariance = np.linalg.inv(-approx_hess(exact, total))
    np.testing.assert_allclose(table["se"], np.sqrt(np.diag(covariance)), 1e-3)
    if by_group(*exact).size == 1:
        with pytest.raises(ppmle.ModelError, match="ties all the observations"):
            fit.se("sandwich")
    else:
        scores = approx_fprime(exact, lambda x: by_group(*x), centered=True).reshape(-1, exact.size)
        want = covariance @ scores.T @ scores @ covariance
        np.testing.assert_allclose(fit.cov("sandwich"), want, 2e-3, 1e-6)


def test_conditional_probabilities_of_an_indicator():
    fit = ppmle.fit_mle(declared(zero_inflation)[0])
    psi, rate = float(fit.estimate["psi"]), float(fit.estimate["rate"])
    present = np.where(COUNTS > 0, 1, 1 / (1 + (1 - psi) / psi * np.exp(rate)))
    np.testing.assert_allclose(fit.effects.probabilities["present"].sel(present_value=1), present)
    table = fit.effects.summary()
    np.testing.assert_allclose(table["sd"], np.sqrt(present * (1 - present)), atol=1e-7)
    np.testing.assert_array_equal(table["mode"], COUNTS > 0)


def test_conditional_probabilities_of_a_change_point():
    fit = ppmle.fit_mle(declared(change_point)[0])
    exact = special.softmax(_by_day(float(fit.estimate["before"]), float(fit.estimate["after"])))
    np.testing.assert_allclose(fit.effects.probabilities["when"], exact, atol=1e-12)
    assert fit.effects.mode["when"] == exact.argmax()
    assert fit.n_obs == 40


def test_nuts_runs_on_the_sum_and_the_latents_are_drawn_back():
    tree = ppmle.sample(declared(change_point)[0], draws=1500, **QUIET)
    draws, grid = tree["posterior"], np.linspace(0.01, 20, 2000)
    by_row = stats.poisson.logpmf(EVENTS[:, None], grid)
    early = np.cumsum(by_row, axis=0) - by_row
    prior = stats.norm.logpdf(grid, 0, 9)
    exact = special.softmax(
        sum(special.logsumexp(x + prior, axis=1) for x in (early, by_row.sum(axis=0) - early))
    )
    shares = np.bincount(draws["when"].values.ravel(), minlength=40) / 6000
    assert draws.attrs.get("sampler", tree["sample_stats"].attrs["sampler"]) == "nuts"
    assert np.abs(np.cumsum(shares - exact)).max() < 0.035
    one = draws.isel(chain=1, draw=7)
    rate = np.where(int(one["when"]) > DAY, one["before"], one["after"])
    np.testing.assert_allclose(one["rate"], rate)
    np.testing.assert_allclose(
        tree["log_likelihood"]["y"][1, 7], stats.poisson.logpmf(EVENTS, rate)
    )


def test_it_is_the_mixture_that_pymc_has_a_name_for(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 16)
    with pm.Model() as named:
        pm.ZeroInflatedPoisson("y", pm.Beta("psi", 3, 2), pm.Gamma("rate", 2, 1), observed=COUNTS)
    model = declared(zero_inflation)[0]
    ours, theirs = ppmle.fit_mle(model), ppmle.fit_mle(named)
    assert ours.solution.density.is_chunked
    for read in (lambda f: f.se("expected"), lambda f: f.interval("profile")):
        np.testing.assert_allclose(read(ours).to_dataarray(), read(theirs).to_dataarray(), 1e-5)
    modes = (ppmle.fit_map(x).summary()["estimate"] for x in (model, named))
    np.testing.assert_allclose(*modes, 1e-6)


def test_a_study_draws_the_latents_afresh():
    study = ppmle.simulate(
        declared(occupancy)[0], truth={"psi": 0.5, "p": 0.5}, n=400, reps=100, **QUIET
    )
    table = study.summary().loc[400]
    assert table["bias"].abs().max() < 0.01
    assert table.loc["psi", "sd"] == pytest.approx(np.sqrt(0.25 / 400), 0.3)


def test_weights_are_copies_of_a_row():
    values, counts = np.unique(COUNTS, return_counts=True)
    weighted = ppmle.fit_mle(ppmle.prepare(declared(zero_inflation, values)[0], weights=counts))
    assert weighted.loglik == pytest.approx(ppmle.fit_mle(declared(zero_inflation)[0]).loglik)
    with pytest.raises(ppmle.ModelError, match="shares no latent value"):
        ppmle.fit_mle(ppmle.prepare(declared(change_point)[0], weights=1 + DAY % 2))


def test_new_group_codes_bring_new_groups():
    y = np.array([0.1, 3.2, -0.3, 2.8, 0.4, 3.1])
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.5, shape=3)[pm.Data("group", np.array([0, 0, 1, 1, 2, 2]))]
        pm.Normal("y", pm.Normal("shift", 3) * z, 0.3, observed=y)
    prepared = ppmle.prepare(model)
    ppmle.fit_mle(prepared)
    pm.set_data({"group": np.array([0, 1, 0, 1, 2, 1])}, model=model)
    assert ppmle.fit_mle(prepared).estimate["shift"] == pytest.approx(y[1::2].mean())


@pytest.mark.filterwarnings("ignore::ppmle.FitWarning")
def test_beside_random_effects():
    rng, site = np.random.default_rng(8), np.arange(120) % 12
    y = rng.poisson(np.exp(1.2 + 0.6 * rng.normal(size=12)[site])) * (rng.random(120) < 0.7)
    fits = []
    for indicators in (True, False):
        with pm.Model() as model:
            rate = pt.exp(pm.Normal("u", pm.Normal("mu"), pm.HalfNormal("tau"), shape=12))[site]
            psi = pm.Beta("psi", 1, 1)
            if indicators:
                pm.Poisson("y", rate * pm.Bernoulli("z", psi, shape=120), observed=y)
            else:
                pm.ZeroInflatedPoisson("y", psi, rate, observed=y)
        fits.append(ppmle.fit_mle(model))
    assert fits[0].loglik == pytest.approx(fits[1].loglik, abs=1e-6)
    psi, rate = float(fits[0].estimate["psi"]), np.exp(fits[0].effects.mode["u"].values)[site]
    present = np.where(y > 0, 1, 1 / (1 + (1 - psi) / psi * np.exp(rate)))
    np.testing.assert_allclose(fits[0].effects.probabilities["z"][:, 1], present, 1e-6)


REFUSED = {
    "no fixed, finite list": lambda: pm.Poisson("z", 3),
    "about 1e12 configurations": lambda: pm.Bernoulli("z", 0.5, shape=40).sum(),
    "continuous unobserved variable 'u'": lambda: pm.Normal("u", pm.Bernoulli("z", 0.5)),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_be_enumerated_is_refused_with_the_reason(reason):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") + REFUSED[reason](), 1, observed=EVENTS)
    with pytest.raises(ppmle.ModelError, match=f"'z' is a discrete .*{reason}"):
        ppmle.fit_mle(model)


@pytest.mark.parametrize("case", [change_point, zero_inflation])
def test_the_page_and_the_file_show_the_latents(case, tmp_path):
    comparison = ppmle.compare(declared(case)[0], reps=0, **QUIET)
    ((name, table),) = comparison.details.latents.items()
    assert (table["At the MLE"] - table["Posterior"]).abs().max() < 0.1
    plot = next(x for x in discrete_blocks({name: table}) if isinstance(x, Plot))
    drawn = {line.get_label(): line.get_ydata() for line in plot.figure.axes[0].lines}
    assert max(drawn["At the MLE"]) == table["At the MLE"].max()
    assert max(drawn["Posterior"]) == table["Posterior"].max()
    comparison.save(tmp_path / "a.nc")
    saved = ppmle.Comparison.load(tmp_path / "a.nc").table("latents")
    np.testing.assert_allclose(saved["Posterior"], table["Posterior"])
