"""A fit owns its data and its model, and leaves the process as it found it."""

import gc
import multiprocessing
import pickle
import subprocess
import sys
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
import xarray as xr
from ppmle.models import challenger, eight_schools

import ppmle
from ppmle.numerics import program_store


def regression(seed=0, n=40):
    rng = np.random.default_rng(seed)
    X = np.c_[np.ones(n), rng.normal(size=n)]
    y = X @ [1, 2] + rng.normal(size=n)
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 5, shape=2)
        mean = pm.Deterministic("mean", X @ beta)
        pm.Normal("y", mean, pm.Uniform("sigma", 0, 10 * y.std()), observed=y)
    return model, X, y


def test_arrays_edited_after_the_fit_do_not_reach_it():
    model, X, y = regression()
    peer, untouched = sm.OLS(y.copy(), X.copy()).fit(cov_type="HC0"), ppmle.fit_mle(regression()[0])
    fit = ppmle.fit_mle(model)
    X[:, 1] *= 2
    y[:] = 0
    np.testing.assert_allclose(fit.se("sandwich")["beta"], peer.bse, 1e-7)
    np.testing.assert_allclose(fit.estimate["mean"], peer.fittedvalues, 1e-7)
    xr.testing.assert_allclose(fit.interval("profile"), untouched.interval("profile"))
    ours, theirs = (
        x.bootstrap(reps=30, random_seed=1, progressbar=False) for x in (fit, untouched)
    )
    xr.testing.assert_allclose(ours.se(), theirs.se())


@pytest.mark.parametrize("n", [8, 40])
def test_a_prepared_model_follows_an_edit_as_pymc_does(n):
    x, levels = np.linspace(0, 1, n), np.array([1.0, 2.0])
    with pm.Model() as model:
        pm.Normal("y", (pm.Normal("a") * levels)[1] * x, 1, observed=3 * x)
    prepared = ppmle.prepare(model)
    first = ppmle.fit_mle(prepared)
    levels[1] = 6.0
    assert ppmle.fit_mle(prepared).estimate["a"] == pytest.approx(0.5)
    assert first.interval("profile")["a"].mean() == pytest.approx(1.5)


def test_a_variable_declared_after_the_fit_does_not_reach_it():
    model = regression()[0]
    fit, untouched = ppmle.fit_mle(model), ppmle.fit_mle(regression()[0])
    with model:
        pm.Normal("later", pm.Normal("level"), 1, observed=[1.0, 2.0])
    ours, theirs = (
        x.bootstrap(reps=30, random_seed=1, progressbar=False) for x in (fit, untouched)
    )
    xr.testing.assert_allclose(ours.se(), theirs.se())


def test_a_pickled_fit_keeps_the_data_that_it_was_fitted_to():
    y = np.array([2.1, 5.4, 3.3, 7.9, 4.6])
    with pm.Model() as model:
        # The standard pickle refuses a lambda.
        logp = lambda value, mu: -((value - mu) ** 2) / 2  # noqa: E731
        pm.CustomDist("y", pm.Normal("mu"), logp=logp, observed=pm.Data("values", y))
    fit = ppmle.fit_mle(model).derive({"twice": "2 * mu"})
    pm.set_data({"values": np.zeros(9)}, model=model)
    again = pickle.loads(pickle.dumps(fit))
    half_width = 1.959964 / np.sqrt(5)
    want = 2 * (y.mean() + np.array([-half_width, half_width]))
    np.testing.assert_allclose(again.interval("profile")["twice"], want, 1e-6)
    assert again.se("sandwich")["mu"] == pytest.approx(y.std() / np.sqrt(5))


@pytest.mark.filterwarnings("ignore::ppmle.FitWarning")
def test_every_kind_of_result_survives_pickling():
    model = challenger.model(challenger.example_data())
    fit, quiet = ppmle.fit_mle(model), {"random_seed": 1, "progressbar": False}
    hierarchy = ppmle.fit_mle(eight_schools.model(eight_schools.example_data()))
    results = [
        ppmle.fit_map(model),
        ppmle.fit_mle(model, penalty="firth"),
        hierarchy,
        hierarchy.effects,
        fit.profile("slope"),
        fit.profile(["intercept", "slope"], points=5),
        fit.test("slope = 0"),
        fit.bootstrap(reps=20, **quiet),
        ppmle.compare(model, posterior=False, reps=0, **quiet),
        ppmle.simulate(model, reps=20, **quiet),
        ppmle.prepare(model),
    ]
    copies = [pickle.loads(pickle.dumps(result)) for result in results]
    assert list(map(repr, copies)) == list(map(repr, results))
    for copy, result in zip(copies[1:3], results[1:3], strict=True):
        xr.testing.assert_allclose(copy.interval("profile"), result.interval("profile"))


def test_models_that_differ_in_their_data_alone_compile_nothing_more():
    fits = [ppmle.fit_mle(regression(0, 37)[0])]
    fits[0].se("sandwich")
    compiled = set(program_store._in_memory)
    for seed in (1, 2):
        model, X, y = regression(seed, 37)
        fits.append(ppmle.fit_mle(model))
        peer = sm.OLS(y, X).fit(cov_type="HC0")
        np.testing.assert_allclose(fits[-1].se("sandwich")["beta"], peer.bse, 1e-7)
    assert set(program_store._in_memory) == compiled


def test_a_kept_fit_pins_no_compiled_code(monkeypatch):
    monkeypatch.setattr(program_store, "MOST_IN_MEMORY", 2)
    monkeypatch.setattr(program_store, "_in_memory", type(program_store._in_memory)())
    model, X, y = regression(0, 38)
    fit = ppmle.fit_mle(model)
    code = weakref.ref(next(iter(program_store._in_memory.values())))
    ppmle.fit_mle(regression(0, 39)[0])
    gc.collect()
    assert code() is None
    np.testing.assert_allclose(fit.se("sandwich")["beta"], sm.OLS(y, X).fit(cov_type="HC0").bse)


def test_fits_stay_in_64_bits_when_other_code_switches_jax_to_32():
    model, X, y = regression(3)
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", False)
    try:
        fit = ppmle.fit_mle(model)
        errors = fit.se("expected")["beta"]
        draws = ppmle.sample(model, draws=400, random_seed=1, progressbar=False)["posterior"]
        assert not jax.config.jax_enable_x64
    finally:
        jax.config.update("jax_enable_x64", before)
    peer = sm.OLS(y, X).fit()
    np.testing.assert_allclose(fit.estimate["beta"], peer.params, 1e-11)
    np.testing.assert_allclose(errors, peer.bse * np.sqrt(38 / 40), 1e-9)
    assert (draws["beta"].astype("float32") != draws["beta"]).any()


def test_fits_and_studies_on_threads_leave_the_warning_filters_alone():
    def study(seed):
        model = challenger.model(challenger.example_data())
        return ppmle.simulate(model, n=[25, 50], reps=20, random_seed=seed, progressbar=False)

    study(0)  # libraries add filters of their own when they are first imported
    before = list(warnings.filters)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(study, range(3)))
    assert warnings.filters == before


def test_a_fit_changes_no_filter_and_none_of_jaxs_cache_settings():
    script = """
import warnings, jax, pymc as pm, scipy.stats, scipy.optimize, xarray, pytensor.link.jax.dispatch
with pm.Model() as model:
    pm.Normal("y", pm.Normal("mu"), 1, observed=[1.0, 2.0])
before = list(warnings.filters), dict(jax.config.values)
import ppmle
ppmle.fit_mle(model)
assert before == (warnings.filters, dict(jax.config.values))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def _fit_in_child(answers):
    try:
        answers.put(ppmle.fit_mle(regression()[0]).status)
    except ppmle.PpmleError as error:
        answers.put(str(error))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_to_spawn():
    ppmle.fit_mle(regression()[0])
    context = multiprocessing.get_context("fork")
    answers = context.Queue()
    child = context.Process(target=_fit_in_child, args=(answers,), daemon=True)
    child.start()
    assert "spawn" in answers.get(timeout=60)
    child.join()
