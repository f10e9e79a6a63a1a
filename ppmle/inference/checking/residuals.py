"""Randomised quantile residuals (Dunn and Smyth 1996), and their expected polynomials."""

import zlib

import numpy as np
import xarray as xr
from numpy.polynomial.legendre import legint, legval
from scipy.special import ndtri

from ppmle.arguments import Seed, stream
from ppmle.bridge.checking.latent_values import Given, with_latents
from ppmle.bridge.checking.records import with_gaps
from ppmle.bridge.checking.tails import Law, Tails, response_laws
from ppmle.bridge.model.graphs import seen_entries
from ppmle.bridge.model.labels import Labels
from ppmle.bridge.simulation.censoring import outcome_limits
from ppmle.bridge.simulation.endogenous import limited_by_outcome
from ppmle.errors import NotApplicable
from ppmle.inference.solution.solve import Solution
from ppmle.inference.solution.status import Status
from ppmle.numerics.objective import Floats

_LEAST_TAIL = 1e-16  # PyMC's distribution functions round to one beyond it
_NARROW = 1e-4  # a value's probability over its tail's, below which it is taken to be a point
DEGREE = 4  # of Neyman's smooth test: location, spread, skew and tails


def checkable_laws(solution: Solution) -> list[Law]:
    """The observed variables' laws, if this fit has residuals."""
    if solution.maxima.unbounded[0]:
        raise NotApplicable("The likelihood is unbounded, so there is no fit to check.")
    density = solution.density
    laws, hidden = response_laws(density), limited_by_outcome(density)
    for position, law in enumerate(laws):
        if law.rv.name in hidden and not outcome_limits(density, position):
            raise NotApplicable(
                f"The censoring of {law.name} is inside its distribution, so its residuals cannot "
                "allow for it. Declare it with pm.Censored."
            )
    return laws


def stream_of_data(solution: Solution, random_seed: Seed, purpose: str) -> np.random.Generator:
    """Random numbers that repeat for these responses, in any units, and differ for others.

    Otherwise the default seed would add one and the same noise to every data set of a design,
    and a p-value is uniform only over that noise.
    """
    key = 0
    for y in solution.density.data.responses:
        values = y[np.isfinite(y)].astype(float)
        if values.size and (spread := values.std()) > 0:
            key = zlib.crc32(np.rint(1000 * (values - values.mean()) / spread).astype(int), key)
    return stream(random_seed, purpose, key)


def residual_dataset(solution: Solution, random_seed: Seed) -> xr.Dataset:
    """By observed variable, under its own dims, with NaN for its gaps."""
    laws, arrays = checkable_laws(solution), {}
    rng = stream_of_data(solution, random_seed, "residuals")
    given = with_latents(solution.density, solution.point, rng)
    for law in laws:
        z = randomised(fitted_tails(solution, law, given), rng)
        arrays[law.name] = with_gaps(z, seen_entries(law.graphs, law.rv.name))
    labels = Labels.of(laws[0].graphs.model, {name: z.shape for name, z in arrays.items()})
    return labels.dataset(np.concatenate(list(arrays.values()), axis=None))


def fitted_tails(solution: Solution, law: Law, given: Given) -> Tails:
    """NaN for a value that the estimate of an end of the support is placed upon."""
    below, at, above = law.tails(given)
    on_end = (solution.status == Status.NONREGULAR) & (np.minimum(below, above) + at < 1e-9)
    return Tails(*(np.where(on_end, np.nan, x) for x in (below, at, above)))


def randomised(tails: Tails, rng: np.random.Generator) -> Floats:
    """Standard normal if the model is right. A value with a probability is placed at random."""
    return normal_scores(tails, rng.random(np.shape(tails.at)))


def normal_scores(tails: Tails, share: Floats | float) -> Floats:
    """With this share of each value's own probability counted as below it.

    The lesser tail is used, so that neither loses its digits.
    """
    below, above = tails.below + share * tails.at, tails.above + (1 - share) * tails.at
    least = np.where(tails.at > 0, np.finfo(float).tiny, _LEAST_TAIL)
    return np.where(below < above, 1, -1) * ndtri(np.maximum(np.minimum(below, above), least))


@np.errstate(all="ignore")
def expected_powers(tails: Tails) -> tuple[Floats, Floats]:
    """The means of a randomised residual and of its square, over the randomisation."""
    middle = normal_scores(tails, 0.5)
    if not (wide := tails.at > _NARROW * np.minimum(tails.below, tails.above)).any():
        return middle, middle**2
    low, high = normal_scores(tails, 0.0), normal_scores(tails, 1.0)
    at_low, at_high = (np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi) / tails.at for x in (low, high))
    square = 1 + low * at_low - high * at_high
    return np.where(wide, at_low - at_high, middle), np.where(wide, square, middle**2)


@np.errstate(all="ignore")
def expected_legendre(tails: Tails) -> Floats:
    """Likewise the orthonormal polynomials of the residual's uniform form, along a first axis."""
    series = np.diag(np.sqrt(2 * np.arange(DEGREE + 1) + 1))[:, 1:]
    low, width = 2 * tails.below - 1, 2 * tails.at
    middle = legval(low + width / 2, series)
    if not (wide := tails.at > _NARROW).any():
        return middle
    integral = legint(series)
    return np.where(wide, (legval(low + width, integral) - legval(low, integral)) / width, middle)
