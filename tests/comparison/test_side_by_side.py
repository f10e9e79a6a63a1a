"""A comparison's parts run on several threads, and give the numbers that one thread would."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import ppmle
from ppmle.comparison import modes
from ppmle.inference.solution import budget


@pytest.fixture(scope="module")
def prepared():
    with pm.Model() as model:
        shape, rate = pm.HalfNormal("shape", 5), pm.HalfNormal("rate", 5)
        pm.Weibull("y", shape, 1 / rate, observed=np.random.default_rng(0).weibull(2, 40))
    return ppmle.prepare(model)


def test_the_number_of_threads_changes_nothing(prepared, monkeypatch):
    def compared(threads):
        monkeypatch.setenv("PPMLE_THREADS", threads)
        return ppmle.compare(prepared, random_seed=1)

    one, several = compared("1"), compared("4")
    xr.testing.assert_equal(one.posterior, several.posterior)
    for table in ("summary", "intervals", "ladder"):
        first, second = (getattr(x, table)() for x in (one, several))
        pd.testing.assert_frame_equal(first, second, check_exact=True)
    assert one.omitted == several.omitted


def test_an_error_on_another_thread_reaches_the_caller(prepared, monkeypatch):
    monkeypatch.setenv("PPMLE_THREADS", "2")
    monkeypatch.setattr(modes, "nested", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ppmle.compare(prepared, reps=0, random_seed=1)


def test_all_that_the_budget_leaves_out_is_named(prepared, monkeypatch):
    monkeypatch.setattr(budget, "FEW_SECONDS", 100 * budget.evaluation_cost(prepared.likelihood()))
    comparison = ppmle.compare(prepared, random_seed=1)
    assert "ppmle.approximate" in comparison.omitted["nested approximation"]
    reasons = comparison.details.omissions.reasons
    assert "reps=999" in reasons["the information-matrix test"]
    assert "ppmle.simulate" in reasons["the simulation"]
    assert "fit.se" in reasons["expected"]
    assert comparison.intervals()[["lower", "upper"]].notna().all(axis=None)
    assert ppmle.compare(prepared, posterior="approximate", random_seed=1).nested is not None
