"""PyMC's own samplers, for the models with discrete latent variables that ours cannot take."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from arviz_base import dict_to_dataset
from pymc.backends.arviz import coords_and_dims_for_inferencedata, find_observations
from pymc.distributions.censored import CensoredRV

from ppmle.bridge.model.graphs import Graphs
from ppmle.bridge.model.labels import Labels
from ppmle.bridge.model.roles import detached_variables
from ppmle.errors import NotApplicable


def discrete_latents(model: pm.Model) -> list[str]:
    """Unobserved discrete variables on which the data depend."""
    detached = detached_variables(model)
    return [
        rv.name for rv in model.free_RVs if not rv.dtype.startswith("float") and rv not in detached
    ]


def latent_labels(model: pm.Model) -> Labels:
    """The free variables, for a model that has no density of ppmle's to ask."""
    graphs, detached = Graphs(model), detached_variables(model)
    variables = [rv for rv in model.free_RVs if rv not in detached]
    values = graphs.at_start(graphs.declared(variables, on_data=True))
    return Labels.of(model, {rv.name: x.shape for rv, x in zip(variables, values, strict=True)})


def sample_with_pymc(
    model: pm.Model,
    *,
    draws: int,
    tune: int,
    chains: int,
    initvals: Mapping[str, Any] | None,
    target_accept: float | None,
    log_likelihood: bool,
    rng: np.random.Generator,
    progressbar: bool,
) -> xr.DataTree:
    """PyMC's compound steps, for discrete latents. In one process: JAX does not survive a fork."""
    continuous = [rv for rv in model.free_RVs if rv.dtype.startswith("float")]
    with model, quiet_pymc():
        tuned = target_accept is not None and continuous
        tree = pm.sample(
            draws,
            tune=tune,
            chains=chains,
            cores=1,
            step=pm.NUTS(continuous, target_accept=target_accept) if tuned else None,
            initvals=initvals and dict(initvals),
            random_seed=rng,
            progressbar=progressbar,
            compute_convergence_checks=False,
        )
        if log_likelihood:
            pm.stats.compute_log_likelihood(tree, progressbar=False)
            pm.stats.compute_log_prior(tree, progressbar=False)
    return tree


def observed_data(model: pm.Model) -> xr.Dataset:
    """ArviZ's group of this name."""
    coords, dims = coords_and_dims_for_inferencedata(model)
    return dict_to_dataset(find_observations(model), coords=coords, dims=dims, sample_dims=[])


def predicted_data(model: pm.Model, draws: xr.Dataset, rng: np.random.Generator) -> xr.Dataset:
    """`posterior_predictive`: a data set for each of the draws."""
    if any(isinstance(rv.owner.op, CensoredRV) for rv in model.observed_RVs):
        raise NotApplicable("Censored data cannot be simulated beside this discrete variable.")
    with quiet_pymc():
        tree = pm.sample_posterior_predictive(draws, model, progressbar=False, random_seed=rng)
    return tree["posterior_predictive"].to_dataset()


@contextmanager
def quiet_pymc() -> Iterator[None]:
    """Keeps PyMC from logging which samplers it chose."""
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
