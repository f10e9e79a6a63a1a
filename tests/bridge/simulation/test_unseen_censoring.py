"""The conditional bootstrap, for censoring times that are known only where they were reached."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import ppmle
from ppmle.bridge.simulation.censoring import kaplan_meier, unseen_limits
from ppmle.bridge.simulation.responses import draw_responses, named_data, simulate_data

RNG = np.random.default_rng(3)
X = RNG.normal(size=120)
LIFE, STOP = RNG.exponential(np.exp(-0.5 * X)), RNG.uniform(0, 3, 120)
TIME, EVENT = np.minimum(LIFE, STOP), LIFE < STOP

LIMITS = {
    "array": lambda: np.where(EVENT, np.inf, TIME),
    "far": lambda: np.where(EVENT, 1e6, TIME),
    "just beyond the last": lambda: np.where(EVENT, TIME.max() + 1, TIME),
    "shifted": lambda: TIME + EVENT,
    "data": lambda: pm.Data("upper", np.where(EVENT, np.inf, TIME)),
    "symbolic constants": lambda: pm.math.switch(EVENT, np.inf, TIME),
    "symbolic": lambda: pm.math.switch(pm.Data("event", 1 * EVENT), np.inf, pm.Data("t", TIME)),
}


def exponential(limits="array"):
    with pm.Model() as model:
        rate = pm.HalfNormal("rate")
        pm.Censored("time", pm.Exponential.dist(rate), None, LIMITS[limits](), observed=TIME)
    return model


def draws(model, truth, count=400):
    density = ppmle.prepare(model).likelihood()
    return density, draw_responses(density, density.start(truth), count, np.random.default_rng(1))


def test_kaplan_meier_equals_scipys_with_ties_and_weights():
    times, weights = TIME.round(1), np.arange(120) % 3 + 1
    data = stats.CensoredData.right_censored(times.repeat(weights), ~EVENT.repeat(weights))
    at, survival = kaplan_meier(times, EVENT, weights)
    np.testing.assert_allclose(survival, stats.ecdf(data).sf.evaluate(at))


def test_an_event_is_given_a_later_censoring_time_from_the_kaplan_meier_estimate():
    _, (records,) = draws(exponential(), {"rate": 1e-9}, 4000)  # so that every limit shows
    assert (records[:, ~EVENT] == TIME[~EVENT]).all()
    assert (records[:, EVENT] > TIME[EVENT]).all()
    beyond = stats.ecdf(stats.CensoredData.right_censored(TIME, EVENT)).sf.evaluate
    early = EVENT & (TIME < 1.5)
    exact = beyond(1.5) / beyond(TIME[early])
    np.testing.assert_allclose((records[:, early] > 1.5).mean(axis=0), exact, atol=0.03)


@pytest.mark.parametrize("limits", LIMITS)
def test_each_replicate_has_the_likelihood_of_its_own_events(limits):
    density = ppmle.prepare(exponential(limits)).likelihood()
    point = density.start({"rate": 0.7})
    data, batched = simulate_data(density, point, 3, np.random.default_rng(0))
    events = ~np.isin(data.responses[0], TIME[~EVENT])
    exact = events.sum(axis=1) * np.log(0.7) - 0.7 * data.responses[0].sum(axis=1)
    found = density.replicates(3, data, batched).value(np.tile(point, (3, 1)))
    np.testing.assert_allclose(found, exact)
    assert (events != EVENT).any()


def test_left_censoring_is_the_mirror_image():
    with pm.Model() as model:
        latent = pm.Normal.dist(pm.Normal("mu"), 1)
        pm.Censored("y", latent, np.where(EVENT, -np.inf, -TIME), None, observed=-TIME)
    _, (left,) = draws(model, {"mu": -1e9})
    assert (left[:, ~EVENT] == -TIME[~EVENT]).all() and (left[:, EVENT] < -TIME[EVENT]).all()


def test_limits_that_are_a_design_are_left_alone():
    for upper in (STOP, np.full(120, 1.0), np.where(X > 0, 1.0, 2.0)):
        with pm.Model() as model:
            latent = pm.Exponential.dist(pm.HalfNormal("rate"))
            pm.Censored("time", latent, None, upper, observed=np.minimum(LIFE, upper))
        assert not unseen_limits(ppmle.prepare(model).likelihood())


def test_a_rival_sees_the_events_of_its_own_data_set():
    density, (records,) = draws(exponential("symbolic"), {"rate": 1}, 1)
    named = named_data(density, [records[0]], None)
    np.testing.assert_array_equal(named["t"], records[0])
    np.testing.assert_array_equal(named["event"], ~np.isin(records[0], TIME[~EVENT]))


def test_a_survival_model_gets_every_simulated_method():
    model = exponential()
    fit, exact = ppmle.fit_mle(model), EVENT.sum() ** 0.5 / TIME.sum()
    assert any("conditional bootstrap" in line for line in fit.ledger)
    drawn = fit.bootstrap(reps=300, random_seed=1, progressbar=False)
    assert drawn.kind == "parametric"
    assert float(drawn.se()["rate"]) == pytest.approx(exact, rel=0.12)
    assert float(fit.se("expected")["rate"]) == pytest.approx(exact, rel=0.05)
    # Sprott's interval, from the cube root of the rate, is very accurate here.
    sprott = EVENT.sum() / TIME.sum() * (1 + np.array([-1.96, 1.96]) / 3 / EVENT.sum() ** 0.5) ** 3
    np.testing.assert_allclose(fit.interval("rstar")["rate"], sprott, atol=0.1 * exact)
    assert fit.information_matrix_test(reps=99, random_seed=1, progressbar=False).p_value < 1
    study = ppmle.simulate(model, n=[50, 240], reps=200, random_seed=1, progressbar=False)
    spread = study.estimates["rate"].std("rep") * np.sqrt(study.estimates["n"] / 120)
    np.testing.assert_allclose(spread, exact, rtol=0.2)


def test_a_simulated_likelihood_ratio_follows_its_chi_square():
    with pm.Model() as larger:
        latent = pm.Weibull.dist(pm.HalfNormal("shape"), pm.HalfNormal("scale"))
        pm.Censored("time", latent, None, LIMITS["array"](), observed=TIME)
    fits = ppmle.fit_mle(exponential()), ppmle.fit_mle(larger)
    simulated = ppmle.lr_test(*fits, simulate=True, reps=300, random_seed=1, progressbar=False)
    assert simulated.p_value == pytest.approx(stats.chi2.sf(simulated.statistic, 1), abs=0.09)


def test_a_frailty_model_has_the_limits_of_each_replicate():
    def frailty(time, event):
        with pm.Model() as model:
            u = pm.Normal("u", pm.Normal("a"), pm.HalfNormal("tau"), shape=12)
            latent = pm.Exponential.dist(pm.math.exp(u[np.arange(120) % 12]))
            pm.Censored("time", latent, None, np.where(event, np.inf, time), observed=time)
        return ppmle.prepare(model).likelihood()

    density = frailty(TIME, EVENT)
    point = density.start({"tau": 0.5})
    data, batched = simulate_data(density, point, 2, np.random.default_rng(0))
    records = data.responses[0][1]
    rebuilt = frailty(records, ~np.isin(records, TIME[~EVENT])).objective().value(point[None])
    found = density.replicates(2, data, batched).value(np.tile(point, (2, 1)))
    np.testing.assert_allclose(found[1], rebuilt[0])


def test_such_limits_on_both_sides_are_refused():
    left = EVENT & (X > 1)
    with pm.Model() as model:
        limits = np.where(left, TIME, -np.inf), LIMITS["array"]()
        pm.Censored("time", pm.Exponential.dist(pm.HalfNormal("rate")), *limits, observed=TIME)
    with pytest.raises(ppmle.ModelError, match="known only where it was censored"):
        ppmle.simulate(model, truth={"rate": 1}, progressbar=False)


def test_replicates_with_limits_of_their_own_compile_no_second_hessian():
    fit = ppmle.fit_mle(exponential())
    fit.bootstrap(reps=50, random_seed=0)
    assert len(fit.solution.density.kernel.compiled("derivatives", False)._programs) == 1
