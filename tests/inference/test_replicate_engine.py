"""Replicates are searched as well as the data, and one that fails counts against the conclusion."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest

import ppmle
from ppmle.arguments import MonteCarlo
from ppmle.inference.hypotheses import simulated
from ppmle.inference.resampling.refit import highest_maxima, refit, with_second_try
from ppmle.inference.resampling.replicates import simulated_batches
from ppmle.numerics.optimise.maxima import Maxima


@pytest.fixture(scope="module")
def mean():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 1, observed=[0.3, -1.0, 0.8, 2.0])
    return ppmle.fit_mle(model)


def test_a_failed_search_gets_one_more_start():
    tried = []

    def search(problems, starts):
        tried.append(problems.tolist())
        maxima = Maxima.unfound(starts)
        maxima.found = (problems == 0) | ((problems == 1) & (starts[:, 0] == 9))
        return maxima

    maxima = with_second_try(search, np.zeros((3, 1)), lambda: np.array([9.0]))
    assert tried == [[0, 1, 2], [1, 2]]
    assert maxima.found.tolist() == [True, True, False] and maxima.point[1, 0] == 9


def test_a_failed_refit_is_as_extreme_as_the_data(mean):
    def statistic(batch):
        return np.r_[np.full(4, np.nan), np.zeros(batch.count - 4 - 10)]

    test = simulated.simulated_test(mean.test("mu"), mean.solution, statistic, MonteCarlo(109))
    assert (test.p_value, test.reps) == (5 / 100, 99)
    assert "10 more" in test.notes[0] and "4 of the refits failed" in test.notes[1]


def test_failed_refits_widen_a_bootstrap_interval_and_then_withhold_it(mean):
    whole = mean.bootstrap(reps=199, random_seed=1)

    def limits(failed):
        values, outcomes = np.sort(whole.values, axis=0), whole.outcomes.astype("U20")
        values[90 : 90 + failed], outcomes[90 : 90 + failed] = np.nan, "not_converged"
        return replace(whole, values=values, outcomes=outcomes).interval("percentile")["mu"].values

    ordered = np.sort(whole.values[:, 0])
    np.testing.assert_allclose(limits(0), ordered[[4, -5]])
    np.testing.assert_allclose(limits(3), ordered[[1, -2]])
    assert np.isnan(limits(6)).all()


def test_a_mixtures_replicates_reach_the_maximum_that_a_fit_to_them_reaches():
    with pm.Model() as model:
        y = pm.Data("values", np.random.default_rng(0).normal(size=40))
        mu, sigma = pm.Normal("mu", 0, 3, shape=2), pm.HalfNormal("sigma", 2, shape=2)
        pm.NormalMixture("y", pm.Dirichlet("w", [1, 1]), mu, sigma, observed=y)
    prepared = ppmle.prepare(model)
    solution = ppmle.fit_mle(prepared).solution
    batch = next(simulated_batches(solution.density, solution.point, 4, np.random.default_rng(1)))
    heights = highest_maxima(batch, solution.start, solution.fixed).value
    for values, height in zip(batch.data.responses[0], heights, strict=True):
        pm.set_data({"values": values}, model=model)
        assert height == pytest.approx(ppmle.fit_mle(prepared).loglik, abs=1e-6)
    assert (heights > refit(solution, batch).value + 0.5).any()


def test_the_number_of_components_is_tested_with_full_searches(monkeypatch):
    rng = np.random.default_rng(1)
    y = rng.poisson(np.where(rng.random(60) < 0.3, 12, 4))
    with pm.Model() as one:
        pm.Poisson("y", pm.Gamma("rate", 2, 0.4), observed=y)
    with pm.Model() as two:
        parts = pm.Poisson.dist(pm.Gamma("rate", 2, 0.4, shape=2))
        pm.Mixture("y", pm.Dirichlet("w", [1, 1]), parts, observed=y)
    monkeypatch.setattr(simulated, "MULTISTART_REPS", 19)
    test = ppmle.lr_test(ppmle.fit_mle(one), ppmle.fit_mle(two), random_seed=1)
    assert (test.reps, test.p_value) == (19, 0.05) and "several maxima" in test.notes[-1]


def test_a_study_finds_the_highest_maximum_of_a_cauchy_sample():
    with pm.Model() as model:
        pm.Cauchy("y", pm.Normal("mu"), 1, observed=[-9.0, 4.0, 5.0])

    def on_a_grid(data):
        grid = np.ravel(data["y"] + np.linspace(-1.5, 1.5, 3001)[:, None])
        return grid[np.log1p((data["y"] - grid[:, None]) ** 2).sum(axis=1).argmin()]

    study = ppmle.simulate(
        ppmle.fit_mle(model), truth={"mu": 0}, reps=60, rivals={"grid": on_a_grid}, random_seed=1
    )
    assert "many starts" in study.findings[-1]
    np.testing.assert_allclose(
        study.estimates["mu"].values.ravel(), study.replicates["rival"].values.ravel(), atol=2e-3
    )


def test_initvals_choose_the_maximum_that_a_study_takes_for_the_truth():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("root") ** 2, 0.1, observed=[4.0, 4.1, 3.9])
    for start in (-1, 1):
        study = ppmle.simulate(model, initvals={"root": start}, reps=3, random_seed=1)
        assert study.truth["root"] == pytest.approx(2 * start)
        assert (np.sign(study.estimates["root"]) == start).all()


def test_a_peak_found_by_searching_over_frequencies_is_not_judged_by_the_chi_square():
    t, y = np.arange(40), np.random.default_rng(4).normal(size=40)
    with pm.Model() as noise:
        pm.Normal("y", pm.Normal("level"), 1, observed=y)
    with pm.Model() as wave:
        mean = pm.Normal("level") + pm.Normal("size") * pm.math.cos(pm.Uniform("speed", 0.2, 3) * t)
        pm.Normal("y", mean, 1, observed=y)
    fits = ppmle.fit_mle(noise), ppmle.fit_mle(wave)
    test = ppmle.lr_test(*fits, reps=19, random_seed=1)
    assert test.reps == 19 and test.p_value > 3 * ppmle.lr_test(*fits, simulate=False).p_value


def sequential(mean, observed, stopping, seed=0):
    """A test whose statistic is uniform under the hypothesis."""
    rng, test = np.random.default_rng(seed), replace(mean.test("mu"), statistic=observed)
    return simulated.simulated_test(
        test, mean.solution, lambda batch: rng.random(batch.count), MonteCarlo(), stopping=stopping
    )


def test_stopping_early_is_exact_and_changes_no_decision_at_its_level(mean):
    observed = np.random.default_rng(1).random(150) ** 0.3  # most of them near the 10% level
    stoppings = simulated.Stopping(most=99, level=0.1), simulated.Stopping(most=99)
    early, whole = (
        [sequential(mean, x, stopping, seed) for seed, x in enumerate(observed)]
        for stopping in stoppings
    )
    for short, full in zip(early, whole, strict=True):
        assert full.reps == 99
        assert short.p_value == (full.p_value if full.p_value <= 0.1 else 10 / short.reps)
        assert (short.p_value <= 0.1) == (full.p_value <= 0.1)
    assert np.median([test.reps for test in early]) < 70
    assert "stopped once 10" in min(early, key=lambda test: test.reps).notes[-1]


def test_a_statistic_far_beyond_all_others_ends_a_slow_test_and_a_near_one_does_not(mean):
    stopping = simulated.Stopping.of(MonteCarlo(), 199, cost=1e10)
    far, near = sequential(mean, 81.0, stopping), sequential(mean, 1.5, stopping)
    assert (far.reps, far.p_value) == (100, 1 / 101) and "p is a bound" in far.notes[-1]
    assert (near.reps, near.p_value) == (199, 0.005)


def test_the_budget_cuts_a_slow_test_and_says_so_but_never_the_reps_asked_for(mean):
    test = sequential(mean, 1.5, simulated.Stopping.of(MonteCarlo(), 2000, cost=1e10))
    assert test.reps == 199 and "since each is slow" in test.notes[-1]
    asked = simulated.Stopping.of(MonteCarlo(500), 2000, cost=1e10)
    assert [sequential(mean, x, asked).reps for x in (0.0, 81.0)] == [500, 500]
