"""Comparisons that several test files read, each computed once."""

import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import pymc as pm

import ppmle
from ppmle.comparison.deferred.details import ModelSource
from ppmle.model_file import load_model

LABELS = ["年龄", "<b>x</b>", "$a_b", "=1+1"]
Y = np.random.default_rng(0).normal(3, 2, (10, 4))
PRIOR_SD = 1.0


def quietly(model, **keywords):
    with warnings.catch_warnings(action="ignore"):
        return ppmle.compare(model, random_seed=1, progressbar=False, **keywords)


@cache
def challenger():
    return quietly(load_model("challenger").build())


@cache
def conjugate():
    """Four normal means with a known sd, so that every method has a closed form."""
    with pm.Model(coords={"group": LABELS}) as model:
        pm.Normal("y", pm.Normal("mu", 0, PRIOR_SD, dims="group"), 2, observed=Y)
    return quietly(model, reps=0)


@cache
def with_everything():
    file = load_model("challenger")
    with pm.Model() as constant:
        pm.Bernoulli("failure", pm.Beta("p", 1, 1), observed=file.example_data()["failure"])
    comparison = quietly(
        challenger().prepared,
        posterior=challenger().posterior,
        tests="slope = -0.1",
        bootstrap="parametric",
        penalty="firth",
        region=("intercept", "slope"),
        against={"constant": constant},
        truth={"slope": -0.2},
        reps=200,
    )
    return replace(comparison, source=ModelSource(file, file.example_data()))
