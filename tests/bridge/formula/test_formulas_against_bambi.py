"""A Bambi model means here what it means to Bambi: its density, its names and its new rows."""

import pickle

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import xarray as xr
from bambi import Formula, Prior
from numpy.testing import assert_allclose
from scipy.special import expit

import ppmle
from ppmle import DataError, ModelError


def simulated(rows=90):
    rng = np.random.default_rng(0)
    x, z, g = rng.normal(10, 2, rows), rng.normal(size=rows), np.arange(rows) % 9
    f, t, n = rng.choice(list("abc"), rows), rng.uniform(1, 3, rows), rng.integers(5, 12, rows)
    eta = 0.3 * (x - 10) + 0.4 * (f == "b") + rng.normal(size=9)[g]
    y, k = eta + rng.normal(size=rows), rng.binomial(n, expit(eta))
    columns = {"x": x, "z": z, "f": f, "g": g, "t": t, "n": n, "y": y, "k": k, "rest": n - k}
    return pd.DataFrame(columns).assign(
        c=rng.poisson(t * np.exp(eta)),
        life=np.exp(y / 2),
        share=expit(y),
        yes=np.where(y > 0, "yes", "no"),
        grade=pd.qcut(y, 4, labels=["low", "fair", "good", "top"]),
        cut=rng.choice(["none", "right", "left"], rows, p=[0.6, 0.3, 0.1]),
        w=rng.integers(1, 4, rows),
        least=y - rng.uniform(0.5, 3, rows),
    )


DATA = simulated()
HEAVY = {"Intercept": Prior("StudentT", nu=3, mu=1, sigma=0.3), "x": Prior("Laplace", mu=0, b=1)}
BOUNDED = {"Intercept": Prior("Uniform", lower=-4, upper=5), "sigma": 1.5}
MODELS = {
    "terms": ("y ~ scale(x) * f + bs(t, df=4) + poly(z, 2)", {}),
    "no intercept": ("y ~ 0 + f + x", {}),
    "only an intercept": ("c ~ 1", {"family": "negativebinomial"}),
    "heavy priors": ("y ~ x + z", {"priors": HEAVY, "family": "t"}),
    "bounded intercept": ("y ~ x + f", {"priors": BOUNDED}),
    "uncentred": ("y ~ x", {"center_predictors": False}),
    "trials": ("p(k, n) ~ x + (1|g)", {"family": "beta_binomial", "link": "cloglog"}),
    "offset": ("c ~ x + offset(log(t)) + (z|g)", {"family": "poisson"}),
    "labels": ("yes ~ x + C(g)", {"family": "bernoulli", "link": "probit"}),
    "categorical": ("grade ~ x + f + (1|g)", {"family": "categorical"}),
    "cumulative": ("grade ~ 0 + z + (1|g)", {"family": "cumulative"}),
    "stopping": ("grade ~ 0 + z", {"family": "sratio"}),
    "multinomial": ("counts(k, rest, w) ~ x", {"family": "multinomial"}),
    "censored": ("censored(life, cut) ~ x", {"family": "weibull"}),
    "truncated": ("truncated(y, lb=least) ~ x", {"auto_scale": False}),
    "weighted": ("weighted(y, w) ~ x", {}),
    "distributional": (Formula("y ~ x + (0 + f|g)", "sigma ~ x + (1|g)"), {}),
    "zero-inflated": (Formula("c ~ x", "psi ~ z"), {"family": "zero_inflated_poisson"}),
    "potential": ("share ~ x", {"family": "beta", "potentials": [("Intercept", lambda a: -a * a)]}),
}


def as_bambi_returns(model, draws):
    """The steps of `model.fit` after its sampler, which takes a long time to compile."""
    draws = draws.drop_vars(model.conditional_parameters, errors="ignore")
    tree = model.backend._clean_results(xr.DataTree.from_dict({"posterior": draws}), True, False)
    return tree["posterior"].to_dataset()


def log_posterior(prepared, values):
    density = prepared.posterior()
    point = density.start({name: values[name] for name in density.space.labels.shapes})
    return density.objective().value(point[None])[0]


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", MODELS)
def test_the_posterior_is_bambis_at_the_values_that_it_prints(name):
    formula, keywords = MODELS[name]
    model = bmb.Model(formula, DATA, noncentered=False, **keywords)
    ours = ppmle.prepare(model)
    assert not model.built
    model.build()
    theirs = ppmle.prepare(model.backend.model)
    density = theirs.posterior()
    point = density.start() + np.random.default_rng(1).normal(0, 0.1, density.space.size)
    values = density.quantities.values(point[None])[None]
    inside = density.quantities.labels.dataset(values, ["chain", "draw"])
    printed = as_bambi_returns(model, inside.assign_coords(chain=[0], draw=[0]))

    labels = ours.posterior().quantities.labels
    hidden = {"Intercept_centered"} if name == "bounded intercept" else set()
    assert set(labels.shapes) == set(printed) | hidden
    template = labels.dataset(np.zeros(labels.size))
    for variable, draws in printed.items():
        assert draws.dims[2:] == template[variable].dims
        xr.align(draws, template[variable], join="exact")
    at = ours.formula.completed(printed, labels.shapes).isel(chain=0, draw=0)
    expected = log_posterior(theirs, inside.isel(chain=0, draw=0))
    assert log_posterior(ours, at) == pytest.approx(expected, rel=1e-9)

    # The last rows alone have other means, knots and levels than the fit's.
    arrays = ours.formula.data(DATA[ours.formula.predictors].tail(3))
    assert set(arrays) == {x.name for x in ours.model.data_vars}
    for key, array in arrays.items():
        assert_allclose(array, ours.model[key].get_value()[-3:], atol=1e-12)


@pytest.mark.filterwarnings("ignore::ppmle.SamplingWarning")
def test_bambis_own_draws_serve_as_the_posterior():
    """By default they are of a centred intercept and non-centred effects, which Bambi undoes."""
    model = bmb.Model("y ~ x + (1|g)", DATA)
    model.set_alias({"x": "slope", "1|g": "by_group", "sigma": "sd"})
    model.build()
    inside = ppmle.sample(model.backend.model, draws=400, chains=2, random_seed=1)
    printed = as_bambi_returns(model, inside["posterior"].to_dataset())
    summary = ppmle.compare(model, posterior=printed, reps=0, shrink=False).summary()
    assert {label.partition("[")[0] for label in summary.index} == set(printed)
    mean = float(printed["Intercept"].mean())
    assert summary.loc["Intercept", "posterior_mean"] == pytest.approx(mean)
    assert summary.loc["Intercept", "mle"] == pytest.approx(mean, abs=0.15)
    centred = printed.assign(Intercept=printed["Intercept"] + DATA["x"].mean() * printed["slope"])
    with pytest.raises(ModelError, match="do not belong"):
        ppmle.compare(model, posterior=centred, reps=0)


def test_a_fit_matches_statsmodels_and_pickles_without_the_callers_namespace():
    unpicklable = (x for x in ())  # noqa: F841 (Bambi keeps the caller's variables)
    model = bmb.Model("c ~ f + np.sqrt(x) + I(z / 10) + offset(log(t))", DATA, family="poisson")
    before = repr(model)
    fit = pickle.loads(pickle.dumps(ppmle.fit_mle(model)))
    peer = smf.poisson("c ~ f + np.sqrt(x) + I(z / 10)", DATA, exposure=DATA["t"]).fit(disp=0)
    assert_allclose(fit.summary()[["estimate", "se"]].T, [peer.params, peer.bse], rtol=1e-6)
    assert fit.summary().index[-1] == "I(z ÷ 10)"
    assert fit.prepared.formula.data(DATA.head(1))["mu_offsets"] == np.log(DATA["t"][0])
    assert repr(model) == before
    assert model.backend is None


def test_separated_data_are_not_hidden_by_bambis_clipped_link():
    data = DATA.assign(yes=np.where(DATA["x"] > 10, "yes", "no"))
    with pytest.warns(ppmle.FitWarning, match="no finite maximum"):
        fit = ppmle.fit_mle(bmb.Model("yes ~ x", data, family="bernoulli"))
    assert float(fit.estimate["x"]) == -np.inf
    assert "The probability is that of yes being 'no'." in fit.ledger


def test_an_ordinal_response_takes_random_effects():
    fit = ppmle.fit_mle(bmb.Model("grade ~ 0 + x + (1|g)", DATA, family="cumulative"))
    assert fit.status == "ok"
    assert "The levels of grade are ordered low < fair < good < top." in fit.ledger


def test_new_groups_get_new_codes_and_bad_rows_are_named():
    read = ppmle.prepare(bmb.Model("y ~ log(x) + f + (1|g)", DATA)).formula.data
    new = pd.DataFrame({"X": 9.0, "f": "b", "g": [8, 40, "3", 41, 40]})
    assert read(new)["g_index"].tolist() == [8, 9, 3, 10, 9]
    for rows, message in [
        (new.drop(columns="f"), "no column 'f'"),
        (new.assign(f="d"), "f has the level 'd', which the fit has not seen"),
        (new.assign(X=[1, 2, np.nan, 4, 5]), "'X' has no value in the row with index 2"),
        (new.assign(X=[1, 0, 3, 4, 5]), r"log\(x\) is -inf in the row with index 1"),
    ]:
        with pytest.raises(DataError, match=message):
            read(rows)


def test_a_transform_that_forgets_the_fit_is_refused_on_new_rows():
    read = ppmle.prepare(bmb.Model("y ~ z + I(x - np.mean(x))", DATA)).formula.data
    with pytest.raises(ModelError, match=r"I\(x - np.mean\(x\)\) depends on the other rows"):
        read(DATA.head(2))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("formula", "keywords", "message"),
    [
        ("life ~ x", {"family": "poisson"}, "is for whole numbers"),
        ("y ~ log(c)", {}, r"log\(c\) is -inf in the row"),
        ("censored(least, y, cut) ~ x", {}, "reads `right` as the status"),
        (Formula("y ~ gap", "sigma ~ hole"), {"dropna": True}, "different rows in each formula"),
    ],
)
def test_what_bambi_would_fit_wrongly_is_refused(formula, keywords, message):
    data = DATA.assign(gap=DATA["x"].shift(1), hole=DATA["x"].shift(-1))
    with pytest.raises(ppmle.PpmleError, match=message):
        ppmle.prepare(bmb.Model(formula, data, **keywords))


@pytest.mark.filterwarnings("ignore::ppmle.SamplingWarning")
def test_chains_mix_though_the_intercept_is_far_from_the_data():
    """With 320 groups the mass matrix is diagonal, and the intercept is that of the year 0."""
    rng, g = np.random.default_rng(1), np.arange(960) % 320
    year = rng.normal(2000, 5, 960)
    y = 0.1 * year + rng.normal(size=320)[g] + rng.normal(size=960)
    model = bmb.Model("y ~ year + (1|g)", pd.DataFrame({"y": y, "year": year, "g": g}))
    draws = ppmle.sample(model, draws=300, chains=2, random_seed=1)["posterior"]["Intercept"]
    peer = smf.mixedlm("y ~ year", model.data, groups=g).fit()
    mean, se = peer.params["Intercept"], peer.bse["Intercept"]
    assert_allclose(draws.mean("draw"), mean, atol=0.25 * se)
    assert_allclose(draws.std("draw"), se, rtol=0.2)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["terms", "offset", "stopping"])
def test_predictions_for_new_rows_are_bambis_at_the_estimates(name):
    formula, keywords = MODELS[name]
    model, new = bmb.Model(formula, DATA, **keywords), DATA.tail(4).assign(x=12.0, z=-1.0)
    fit = ppmle.fit_mle(model)
    values = xr.merge([fit.estimate, fit.effects.mode]) if fit.marginal else fit.estimate
    values = values.drop_dims("__obs__").expand_dims(chain=[0], draw=[0])
    tree = xr.DataTree.from_dict({"posterior": values})
    model.build()
    model.predict(tree, data=new)
    expected = tree["posterior"][model.family.likelihood.parent].to_numpy().ravel()
    assert_allclose(fit.predict(new[fit.predictors().columns])["estimate"], expected, rtol=1e-6)


def test_a_slope_goes_through_the_terms_that_hold_its_column():
    fit = ppmle.fit_mle(bmb.Model("y ~ scale(x) * f + I(x ** 2)", DATA))
    peer = smf.ols("y ~ x * f + I(x ** 2)", DATA).fit()
    b, shares = peer.params, DATA["f"].value_counts(normalize=True)
    slope = b["x"] + 2 * b["I(x ** 2)"] * DATA["x"].mean()
    slope += sum(b[f"x:f[T.{level}]"] * shares[level] for level in "bc")
    assert fit.slopes("x")["estimate"].item() == pytest.approx(slope, rel=1e-6)
    gap = (peer.predict(DATA.assign(f="c")) - peer.predict(DATA.assign(f="a"))).mean()
    assert fit.contrast({"f": "c"}, {"f": "a"})["estimate"].item() == pytest.approx(gap, rel=1e-6)


def test_results_by_row_join_back_to_a_table_with_dropped_rows():
    data = DATA.assign(x=DATA["x"].shift(2))
    fit, peer = ppmle.fit_mle(bmb.Model("y ~ x", data, dropna=True)), smf.ols("y ~ x", data).fit()
    joined = data.assign(ours=fit.predict()["estimate"], theirs=peer.fittedvalues)
    assert_allclose(joined["ours"], joined["theirs"], rtol=1e-6)
    assert list(fit.residuals().indexes["__obs__"]) == list(peer.resid.index)
    assert len(fit.predict(DATA.head(3))) == 3
    assert "Rows with a missing value are left out: 2 of 90." in fit.ledger
