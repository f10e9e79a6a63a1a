"""When scattered starts are made, how many, and what is said of them."""

import numpy as np
import pymc as pm
import pytest
from scipy.optimize import curve_fit

import ppmle
from ppmle.inference.solution import budget
from ppmle.numerics.optimise import multistart

RNG = np.random.default_rng(0)
X = RNG.normal(size=50)


@pytest.fixture
def climbs(monkeypatch):
    counts, climb = [], multistart._new_maxima

    def counted(objective, starts, *rest, **options):
        counts.append(len(starts))
        return climb(objective, starts, *rest, **options)

    monkeypatch.setattr(multistart, "_new_maxima", counted)
    return counts


def regression():
    with pm.Model() as model:
        a, b = pm.Flat("a"), pm.Flat("b")
        pm.Deterministic("product", a * b)
        pm.Normal("y", a + b * X, pm.HalfFlat("sd"), observed=1 + X + np.cos(np.arange(50)))
    return model


def two_clusters():
    """The climb from zero ends on the lesser cluster."""
    with pm.Model() as model:
        pm.Cauchy("y", pm.Flat("mu"), 1, observed=[0.1, -0.2, 0.3, 5.8, 6.0, 6.1, 6.3])
    return model


def test_a_concave_likelihood_has_one_start_unless_a_restriction_bends_it(climbs):
    ppmle.fit_mle(regression(), fixed={"b": 1.0})
    assert not climbs
    ppmle.fit_mle(regression(), fixed={"product": 1.0})
    assert climbs


@pytest.mark.filterwarnings("ignore::ppmle.FitWarning")
@pytest.mark.parametrize("operations", [budget.FEW_SECONDS, 1.0])
def test_the_ledger_says_when_the_budget_ends_the_starts(operations, climbs, monkeypatch):
    monkeypatch.setattr(budget, "FEW_SECONDS", operations)
    fit = ppmle.fit_mle(two_clusters())
    said = [line for line in fit.ledger if f"after {sum(climbs)} scattered starts" in line]
    assert len(said) == (operations == 1.0) == (sum(climbs) <= 12)
    assert fit.estimate["mu"] > 5


@pytest.mark.filterwarnings("ignore::ppmle.FitWarning")
def test_a_narrow_peak_is_found_though_the_first_climb_leaps_past_it():
    """From the peak's far tail, some climbs run off to where the curve is flat."""
    x, rng = np.linspace(400, 500, 35), np.random.default_rng(0)
    x = 450 + np.sign(x - 450) * (x - 450) ** 2 / 50

    def curve(x, area, width, centre, exp=np.exp):
        return area / width * exp(-(((x - centre) / width) ** 2) / 2)

    y = curve(x, 1.5, 4, 451.5) + rng.normal(0, 0.007, x.size)
    with pm.Model() as model:
        shape = [pm.Normal(name, 0, 100) for name in ("area", "width", "centre")]
        pm.Normal("y", curve(x, *shape, pm.math.exp), pm.HalfNormal("sd", 10), observed=y)
    prepared, (best, _) = ppmle.prepare(model), curve_fit(curve, x, y, [1.5, 4, 451.5])
    for area, width, centre in ((1.625, 5, 490), (1.25, 5, 500), (2, 5, 395), (2, 10, 505)):
        fit = ppmle.fit_mle(prepared, initvals={"area": area, "width": width, "centre": centre})
        assert float(fit.estimate["centre"]) == pytest.approx(best[2], abs=1e-4)


def test_a_first_climb_that_ends_on_a_flat_curve_is_no_second_maximum():
    def hill(dose, floor, rise, half, power):
        return floor + rise / (1 + (half / dose) ** power)

    dose = np.tile(np.geomspace(0.1, 100, 10), 8)
    y = np.random.default_rng(0).normal(hill(dose, 2, 10, 4, 1.3), 1)
    with pm.Model():
        parameters = pm.Flat("floor"), pm.Flat("rise"), pm.HalfFlat("half"), pm.HalfFlat("power")
        pm.Normal("y", hill(dose, *parameters), pm.HalfFlat("sigma"), observed=y)
        fit = ppmle.fit_mle(initvals={"half": np.exp(2.125), "power": np.exp(0.125), "sigma": 3.0})
    found = [fit.estimate[x.name] for x in parameters]
    np.testing.assert_allclose(found, curve_fit(hill, dose, y, [2, 10, 4, 1])[0], rtol=1e-4)
    assert not fit.solution.search.other_maxima
