"""The verb that samples: `sample`."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from ppmle.arguments import check_choice, stream, warn
from ppmle.bridge import arviz_groups
from ppmle.bridge.density.density import Density
from ppmle.bridge.model.labels import Labels
from ppmle.bridge.model.space import Angles
from ppmle.bridge.prepared import AnyModel, Prepared, prepare
from ppmle.bridge.pymc_sampling import discrete_latents, sample_with_pymc
from ppmle.errors import NotApplicable, SamplingWarning
from ppmle.inference.solution.laplace import check_draw_names, draws_dataset
from ppmle.numerics.objective import Floats
from ppmle.posterior.columns import Columns
from ppmle.posterior.diagnostics import Diagnostics, diagnose
from ppmle.posterior.propriety import check_proper, check_stayed
from ppmle.posterior.sampler import Draws, Sampler, SamplerSettings
from ppmle.progress import progress


@progress("Sampling")
def sample(
    model: AnyModel = None,
    *,
    prior: str = "declared",
    draws: int = 1000,
    chains: int = 4,
    tune: int | None = None,
    target_accept: float | None = None,
    initvals: Mapping[str, Any] | None = None,
    log_likelihood: bool | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Draw from the posterior, under the declared priors or under flat ones.

    Parameters
    ----------
    model : pm.Model, bambi.Model or Prepared, optional
        By default, that of the enclosing `with` block.
    prior : {"declared", "flat"}
        "flat" drops each prior's density and keeps its support. An improper posterior is refused.
    draws, chains : int
    tune : int, optional
        Warm-up draws in each chain: by default 200 from a regular Laplace fit, and otherwise 400.
    target_accept : float, optional
        By default 0.8, raised to 0.95 and then 0.99 if there are divergences.
    initvals : dict, optional
        Where the search for the mode starts, on the declared scale.
    log_likelihood : bool, optional
        Whether to keep the groups `log_likelihood` and `log_prior`. By default, each is kept if it
        takes under 80 MB.
    random_seed : int or Generator, optional
    progressbar : bool

    Returns
    -------
    DataTree
        ArviZ's groups.

    Warns
    -----
    SamplingWarning
        For divergences, a high R-hat or a low effective sample size.

    References
    ----------
    Hoffman and Gelman (2014), Journal of Machine Learning Research 15, 1593-1623.

    Examples
    --------
    >>> import pymc as pm, ppmle
    >>> with pm.Model() as model:
    ...     _ = pm.Binomial("y", 20, pm.Beta("p", 10, 10), observed=3)
    >>> tree = ppmle.sample(model, prior="flat", random_seed=1)
    >>> abs(float(tree["posterior"]["p"].mean()) - 4 / 22) < 0.01
    True
    """
    check_choice("prior", prior, ("declared", "flat"))
    settings = SamplerSettings(
        draws=draws,
        chains=chains,
        tune=tune,
        target_accept=target_accept,
        initvals=initvals,
        log_likelihood=log_likelihood,
        progressbar=progressbar,
    )
    prepared = prepare(model)
    start = None
    if not prepared.needs_pymc:
        start = prepared.posterior(flat=prior == "flat").start(initvals)
    sampler = make_sampler(prepared, prior, start)
    tree, diagnostics = posterior_tree(prepared, sampler, settings, stream(random_seed))
    if diagnostics.findings:
        warn(" ".join(diagnostics.findings), SamplingWarning)
    return tree


def make_sampler(prepared: Prepared, prior: str, start: Floats | None) -> Sampler | None:
    """A sampler of a proper posterior, or None where discrete latents leave the job to PyMC."""
    if prepared.needs_pymc:
        discrete = discrete_latents(prepared.model)
        if prior == "flat" or prepared.weights is not None:
            raise NotApplicable(
                f"{discrete[0]!r} is a discrete unobserved variable that cannot be summed out, so "
                "PyMC's own samplers are needed, and they take neither flat priors nor weights. "
                "Sample under the declared priors, with the rows repeated."
            )
        return None
    density = prepared.posterior(flat=prior == "flat")
    check_draw_names(density.quantities.labels)
    sampler = Sampler(density, density.start() if start is None else start)
    if prior == "flat":
        effects = [rv.name for rv in prepared.roles.random]
        check_proper(sampler.density, sampler.start, sampler.initialisation, effects)
    return sampler


def posterior_tree(
    prepared: Prepared,
    sampler: Sampler | None,
    settings: SamplerSettings,
    rng: np.random.Generator,
    around: Angles | None = None,
    *,
    draws: Draws | None = None,
) -> tuple[xr.DataTree, Diagnostics]:
    """The draws with all their groups, and their diagnostics. They may have been drawn already."""
    if sampler is None:
        tree, modes = _from_pymc(prepared.model, settings, rng), 1
        names = [rv.name for rv in prepared.model.free_RVs]
    else:
        draws = draws or sampler.draw(settings, rng)
        tree, modes = _from_sampler(sampler.density, draws, settings, rng, around), draws.modes
        names = list(sampler.density.space.labels.shapes)
    diagnostics = diagnose_tree(prepared.model, tree, names, modes=modes)
    tree["sample_stats"].attrs["findings"] = " ".join(diagnostics.findings)
    return tree, diagnostics


def diagnose_tree(
    model: pm.Model, tree: xr.DataTree, names: list[str], *, modes: int = 1
) -> Diagnostics:
    """The convergence diagnostics of these variables' draws."""
    labels, values = flattened(model, tree["posterior"].to_dataset()[names])
    statistics = tree["sample_stats"].to_dataset() if "sample_stats" in tree.children else None
    return diagnose(values, labels.entries, statistics, modes=modes)


def flattened(model: pm.Model, draws: xr.Dataset) -> tuple[Labels, Columns]:
    """Labels of the entries, and their draws in an array of shape (chain, draw, entries)."""
    arrays = {str(k): x.transpose("chain", "draw", ...).to_numpy() for k, x in draws.items()}
    labels = Labels.of(model, {name: x.shape[2:] for name, x in arrays.items()})
    return labels, Columns.of(list(arrays.values()))


def _from_sampler(
    density: Density,
    result: Draws,
    settings: SamplerSettings,
    rng: np.random.Generator,
    around: Angles | None,
) -> xr.DataTree:
    check_stayed(density, result.points)
    attributes = {
        "inference_library": "blackjax",
        "inference_library_version": version("blackjax"),
        "sampler": result.method,
        "tuning_steps": result.tune,
    } | ({"target_accept": result.target_accept} if result.method == "nuts" else {})
    statistics = {name: (("chain", "draw"), x) for name, x in result.statistics.items()}
    groups = {"sample_stats": xr.Dataset(statistics)}
    return drawn_tree(density, result.points, settings, rng, around, attributes, groups)


def drawn_tree(
    density: Density,
    points: Floats,
    settings: SamplerSettings,
    rng: np.random.Generator,
    around: Angles | None,
    attributes: Mapping[str, Any],
    groups: Mapping[str, xr.Dataset],
) -> xr.DataTree:
    """ArviZ's groups and these, from points of shape (chain, draw, coordinates)."""
    posterior = draws_dataset(density, points, around=around)
    posterior = posterior.assign(arviz_groups.latent_draws(density, points, rng))
    posterior = posterior.assign(arviz_groups.detached_draws(density, posterior, rng))
    drawn = {"posterior": posterior, **groups}
    kinds = arviz_groups.term_kinds(density).values()
    kept = [kind for kind in kinds if settings.keeps(arviz_groups.term_count(density, kind))]
    drawn |= arviz_groups.term_groups(density, points, posterior, kept)
    coords = {"chain": np.arange(settings.chains), "draw": np.arange(settings.draws)}
    attributes = {**attributes, "sample_dims": ["chain", "draw"]}
    drawn = {name: x.assign_coords(coords).assign_attrs(attributes) for name, x in drawn.items()}
    return xr.DataTree.from_dict(drawn | arviz_groups.data_groups(density))


def _from_pymc(model: pm.Model, settings: SamplerSettings, rng: np.random.Generator) -> xr.DataTree:
    return sample_with_pymc(
        model,
        draws=settings.draws,
        tune=1000 if settings.tune is None else settings.tune,
        chains=settings.chains,
        initvals=settings.initvals,
        target_accept=settings.target_accept,
        log_likelihood=settings.keeps(arviz_groups.observed_size(model)),
        rng=rng,
        progressbar=settings.progressbar,
    )
