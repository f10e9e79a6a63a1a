"""The verb that does without MCMC: `approximate`."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from ppmle.arguments import Seed, check_choice, stream, warn
from ppmle.bridge.density.density import Density
from ppmle.bridge.model.space import Angles
from ppmle.bridge.prepared import AnyModel, Prepared, prepare
from ppmle.errors import SamplingWarning
from ppmle.inference.fitting import peak
from ppmle.inference.solution.laplace import check_draw_names
from ppmle.posterior.approximations.nested import Approximation, gaussian, nested
from ppmle.posterior.initialise import initialise
from ppmle.posterior.propriety import check_proper
from ppmle.posterior.run import drawn_tree
from ppmle.posterior.sampler import SamplerSettings
from ppmle.progress import progress

_METHODS = {"nested": nested, "gaussian": gaussian}


def approximate(
    model: AnyModel = None,
    *,
    method: str = "nested",
    prior: str = "declared",
    draws: int = 1000,
    chains: int = 4,
    initvals: Mapping[str, Any] | None = None,
    log_likelihood: bool | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Draw from a nested Laplace approximation of the posterior, with no MCMC.

    The parameters are integrated over by importance sampling. At each point, any random effects
    are integrated out, and drawn, by Laplace's method with corrections.

    Parameters
    ----------
    model : pm.Model, bambi.Model or Prepared, optional
        By default, that of the enclosing `with` block.
    method : {"nested", "gaussian"}
        "gaussian" is the Gaussian at the mode, with no correction.
    prior, initvals
        As for `sample`.
    draws, chains : int
        The shape of the result. There are no chains: the draws are in random order.
    log_likelihood : bool, optional
        Whether to keep the groups `log_likelihood` and `log_prior`. By default, each is kept if it
        takes under 80 MB.
    random_seed : int or Generator, optional
    progressbar : bool

    Returns
    -------
    DataTree
        ArviZ's groups. The `attrs` of `sample_stats` hold the checks, and
        `log_marginal_likelihood` with its error.

    Warns
    -----
    SamplingWarning
        Where its own checks find the approximation poor: for several modes, a high Pareto k, or
        effects that are far from Gaussian.

    References
    ----------
    Rue, Martino and Chopin (2009), Journal of the Royal Statistical Society B 71, 319-392.
    Berild, Martino, Gomez-Rubio and Rue (2022), Journal of Computational and Graphical Statistics
    31, 1225-1237.
    Vehtari, Simpson, Gelman, Yao and Gabry (2024), Journal of Machine Learning Research 25(72).

    Examples
    --------
    >>> import pymc as pm, ppmle
    >>> with pm.Model() as model:
    ...     _ = pm.Binomial("y", 20, pm.Beta("p", 1, 1), observed=3)
    >>> tree = ppmle.approximate(model, random_seed=1)
    >>> round(float(tree["posterior"]["p"].mean()), 2)  # 4 / 22
    0.18
    >>> round(tree["sample_stats"].attrs["log_marginal_likelihood"], 2)  # log(1 / 21)
    -3.04
    """
    check_choice("method", method, tuple(_METHODS))
    check_choice("prior", prior, ("declared", "flat"))
    settings = SamplerSettings(draws=draws, chains=chains, log_likelihood=log_likelihood)
    prepared, rng, flat = prepare(model), stream(random_seed), prior == "flat"
    with progress("Approximating the posterior", None, progressbar):
        density = prepared.marginal_posterior(flat=flat).with_jacobian()
        check_draw_names(density.quantities.labels)
        if flat:
            refuse_improper(prepared, prepared.posterior(flat=True), initvals)
        centre = peak(prepared, density, density.start(initvals), refine=method == "gaussian")
        found = _METHODS[method](centre, draws * chains, rng)
        tree = approximate_tree(found, settings, rng)
    warn_if_poor(found)
    return tree


def refuse_improper(prepared: Prepared, whole: Density, initvals: Mapping[str, Any] | None) -> None:
    """Raise `NotApplicable` unless the posterior under flat priors is proper."""
    density, start = whole.with_jacobian(), whole.start(initvals)
    effects = [rv.name for rv in prepared.roles.random]
    check_proper(density, start, initialise(density, start), effects)


def warn_if_poor(found: Approximation) -> None:
    """Warn of whatever the approximation's own checks found."""
    if found.findings:
        message = f"{' '.join(found.findings)} Check against ppmle.sample."
        warn(message, SamplingWarning)


def approximate_tree(
    found: Approximation,
    settings: SamplerSettings,
    rng: np.random.Generator,
    around: Angles | None = None,
) -> xr.DataTree:
    """The draws with all their groups, and the checks among the `attrs` of `sample_stats`."""
    density, points = found.density, found.points.reshape(settings.chains, settings.draws, -1)
    attributes = {
        "inference_library": "ppmle",
        "inference_library_version": version("ppmle"),
        "sampler": found.method,
    }
    groups = {"sample_stats": xr.Dataset()}
    tree = drawn_tree(density, points, settings, rng, around, attributes, groups)
    tree["sample_stats"].attrs |= found.checks
    return tree
