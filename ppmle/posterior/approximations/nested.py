"""Puts the approximation together: modes, points of the parameters, and effects at each."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ppmle.bridge.arviz_groups import has_improper_prior
from ppmle.bridge.density.density import Density
from ppmle.bridge.effects.posterior import MarginalPosterior
from ppmle.bridge.model.space import within_half_a_turn
from ppmle.errors import NotApplicable
from ppmle.inference.solution.budget import affordable, evaluation_cost
from ppmle.inference.solution.findings import describe
from ppmle.inference.solution.solve import Solution
from ppmle.inference.solution.status import Status
from ppmle.numerics.objective import Floats, Indices, counting
from ppmle.numerics.optimise.shor import axis_scales
from ppmle.posterior.approximations import checks
from ppmle.posterior.approximations.effects import (
    GaussianEffects,
    LatticeEffects,
    SkewedEffects,
    WeightedEffects,
)
from ppmle.posterior.approximations.importance import Weighted, integrate
from ppmle.posterior.approximations.integral import (
    MOST_IF_FINAL,
    MOST_IF_PROPOSAL,
    Integral,
    from_surface,
    herded_size,
    on_few_points,
    proposed_by_surface,
)
from ppmle.posterior.approximations.proposal import REACH, SkewT, triangular_axes
from ppmle.posterior.approximations.surface import Surface
from ppmle.posterior.initialise import weighty_modes

_SHARE = 0.4  # of the budget, for the points of a plan
_CORRECTED_WORK = 1.5e6  # numbers over all of them, where each point's effects need corrections
_LEAST_POINTS, _MOST_POINTS = 256, 2**14
_BATCH = 2**16  # numbers, up to which points share a call, since calls cost more than their work
_MOST_MODES = 8
_LOOKOUTS = (4.0, 16.0, 64.0)  # times as wide as the fit
_LEAST_WEIGHTED = 1024  # planned points, among which the noise of weighted integrals averages out
_MOST_NOISE = 0.25  # the variance of the log of one such integral
_MOST_DRAWS_EACH = 32
_SPARE = 1.2  # draws kept at a herded point, over the mean that is needed, since weights differ
_FIRST_FOR_SURFACE = 64  # points
_MOST_FOR_SURFACE = 1024  # points; what they do not settle is not smooth


@dataclass(frozen=True, kw_only=True, eq=False)
class Approximation:
    """Draws of a posterior, and what is known of their quality without MCMC."""

    method: str  # "nested" or "gaussian"
    density: Density  # the whole posterior
    points: Floats  # of `density`, in random order
    effects: str  # how they were drawn; empty if there are none
    pareto_k: float
    effective_draws: float  # of the parameters
    error: float  # estimated, in the probabilities of the worst parameter
    log_marginal_likelihood: float
    log_marginal_likelihood_error: float
    evaluations: int  # of the density, with the search for the mode
    findings: tuple[str, ...]  # why it may be poor

    @property
    def checks(self) -> dict[str, float | str]:
        """All but the draws, as a file's attributes can hold it."""
        plain = {k: x for k, x in vars(self).items() if isinstance(x, str | int | float)}
        return plain | {"findings": " ".join(self.findings)}


@np.errstate(all="ignore")
def nested(centre: Solution, count: int, rng: np.random.Generator) -> Approximation:
    """`count` draws, around the unconstrained mode of a posterior or of a marginal one."""
    with counting() as tally:
        problem = _Problem.at(centre, count, rng)
        found = problem.integral(count)
        points = problem.whole_points(found.points, found.counts, problem.effects)
        findings = (*problem.findings(), *found.findings)
    return problem.result("nested", points, found, findings, tally.count)


@np.errstate(all="ignore")
def gaussian(centre: Solution, count: int, rng: np.random.Generator) -> Approximation:
    """The Gaussian at the mode, and Laplace's for the effects. The nested one is its check."""
    if centre.status != Status.OK:
        raise NotApplicable(no_gaussian(centre))
    noise = rng.standard_normal((count, centre.point.size))
    drawn = centre.point + noise @ centre.cov_factor.T
    with counting() as tally:
        problem, effects = _Problem.at(centre, count, rng), None
        found = problem.integral(count)
        if isinstance(density := centre.density, MarginalPosterior):
            effects = GaussianEffects(density, centre.point, problem.width, rng)
            if not np.isfinite(effects.integrate(drawn)).all():
                raise NotApplicable(
                    "The Gaussian at the mode reaches values at which the random effects have no "
                    "mode. Use method='nested'."
                )
        points = problem.whole_points(drawn, np.ones(count, int), effects)
        better = problem.whole_points(found.points, found.counts, problem.effects)
        gap, name = checks.largest_distance(problem.whole, points, better)
        doubts = checks.of_gaussian(gap, name, count, found.effective, found.findings)
        findings = (*problem.findings(), *doubts)
    result = problem.result("gaussian", points, found, findings, tally.count)
    return replace(
        result, effects=effects.name if effects else "", effective_draws=count, error=gap
    )


def no_gaussian(centre: Solution) -> str:
    """Why a mode that is not regular has no Gaussian."""
    return (
        "No normal approximation exists, because the posterior has no smooth, single peak to "
        f"centre one on: its mode has status {centre.status!r}."
    )


@dataclass
class _Problem:
    """One posterior, with the choices that its size and shape have settled."""

    centre: Solution
    fits: list[SkewT]  # one for each mode, the heaviest first
    planned: int  # points
    wanted: int  # draws
    rng: np.random.Generator
    effects: GaussianEffects | None = None
    width: int = 1  # of a batch of points
    count: int = 0  # of the points so far
    failures: int = 0  # those at which the effects had no mode

    @classmethod
    def at(cls, centre: Solution, wanted: int, rng: np.random.Generator) -> "_Problem":
        density = centre.density
        # Placing and weighing a point takes a few products with a square matrix.
        most: float = affordable(evaluation_cost(density) + 10 * centre.point.size**2, _SHARE)
        if isinstance(density, MarginalPosterior):
            most = min(most, _CORRECTED_WORK / density.arrangement.structure.work)
        planned = 2 ** round(np.log2(np.clip(most, _LEAST_POINTS, _MOST_POINTS)))
        problem = cls(centre, _fits(centre), planned, max(wanted, _LEAST_WEIGHTED), rng)
        if isinstance(density, MarginalPosterior):
            problem._choose_for_effects(density)
        return problem

    @property
    def whole(self) -> Density:
        density = self.centre.density
        return density.whole if isinstance(density, MarginalPosterior) else density

    def integral(self, count: int) -> Integral:
        """By importance sampling, of the density itself until a surface can stand in for it."""
        # The search does not report lower peaks at kinks, so wider fits look out for their mass.
        widths = () if self.centre.maxima.regular[0] else _LOOKOUTS
        fits = self.fits + [replace(self.fits[0], axes=x * self.fits[0].axes) for x in widths]
        costly = len(fits) == 1 and self.planned < _MOST_POINTS and not self.centre.angles
        first = max(_FIRST_FOR_SURFACE, self.width) if costly else None
        sizes = {"planned": self.planned, "wanted": self.wanted}
        smooth = costly
        for found in integrate(self._log_density, fits, **sizes, rng=self.rng, first=first):
            if not np.isfinite(found.log_ratios).any():
                raise NotApplicable(
                    "The posterior has no density anywhere around its mode, so it cannot be "
                    "approximated from there. Use ppmle.sample."
                )
            if smooth and (surface := self._surface(found)):
                if (integral := self._by_surface(surface, count)) is not None:
                    return integral
                smooth = False
        if costly and self.effects is not None and not isinstance(self.effects, WeightedEffects):
            size = self._herded_size(count)  # since drawing needs a new search at each
            return on_few_points(found, fits[0], size, count, self.rng)
        return Integral.of(found, count, self.rng)

    def _herded_size(self, count: int) -> int:
        return herded_size(count, self.planned, self.centre.point.size)

    def _surface(self, found: Weighted) -> Surface | None:
        """One that is good enough, by cross-validation."""
        if len(found.points) > _MOST_FOR_SURFACE:
            return None
        corrected = self.effects is not None and len(found.points) > _FIRST_FOR_SURFACE
        most = MOST_IF_PROPOSAL if corrected else MOST_IF_FINAL
        surface = Surface.through(found, self.fits[0])
        return surface if surface and surface.error <= most else None

    def _by_surface(self, surface: Surface, count: int) -> Integral | None:
        if self.effects is None:
            return from_surface(surface, self._log_density, count, self.rng)
        effects, size = self.effects.afresh(), self._herded_size(count)
        if isinstance(effects, WeightedEffects):
            effects.draws_each = _draws_each(_SPARE * count / size)
        found = proposed_by_surface(surface, effects.integrate, size, count, self.rng)
        if found is not None:
            self.effects = effects
        return found

    def whole_points(
        self, points: Floats, counts: Indices, effects: GaussianEffects | None
    ) -> Floats:
        """Each point so many times, with its own draws of the effects, shuffled."""
        density, repeated = self.centre.density, points.repeat(counts, axis=0)
        if effects is not None and isinstance(density, MarginalPosterior):
            repeated = density.whole_points(repeated, effects.draw(points, counts))
        self.rng.shuffle(repeated)
        return repeated

    def findings(self) -> list[str]:
        found = checks.of_modes(self.centre, self.fits, self.failures / self.count)
        if self.effects is not None and type(self.effects) is not GaussianEffects:
            found += checks.of_effects(self.effects, self.centre, self.fits[0])
        return found

    def result(
        self, method: str, points: Floats, found: Integral, findings: tuple[str, ...], work: int
    ) -> Approximation:
        log_integral, error = found.log_value, found.log_value_error
        if isinstance(self.effects, SkewedEffects):  # half the last term of an expansion
            error = float(np.hypot(error, self.effects.level / 2))
        if self.whole.target.is_flat or has_improper_prior(self.whole):
            log_integral = error = np.nan  # its constant is arbitrary
        return Approximation(
            method=method,
            density=self.whole,
            points=points,
            effects=self.effects.name if self.effects else "",
            pareto_k=found.pareto_k,
            effective_draws=float(min(found.effective, len(points))),
            error=found.error,
            log_marginal_likelihood=log_integral,
            log_marginal_likelihood_error=error,
            evaluations=self.centre.evaluations + work,
            findings=findings,
        )

    def _log_density(self, points: Floats) -> Floats:
        density, self.count = self.centre.density, self.count + len(points)
        if self.effects is None:
            values = density.objective().value(points)
        else:
            values = self.effects.integrate(points)
            self.failures += int(np.isnan(values).sum())
        for name, angle in self.centre.angles.items():  # one turn holds all of an angle's mass
            own = points[:, density.space.labels.slices[name]]
            values[(within_half_a_turn(own, angle) != own).any(axis=1)] = -np.inf
        return np.where(values < np.inf, values, -np.inf)

    def _choose_for_effects(self, density: MarginalPosterior) -> None:
        """The most exact method that this structure affords."""
        structure, point = density.arrangement.structure, self.centre.point
        self.width = 2 ** int(np.log2(np.clip(_BATCH / structure.work, 1, 128)))
        same, fit = (density, point, self.width, self.rng), self.fits[0]
        if (plain := GaussianEffects(*same)).is_exact():
            self.effects = plain
            return
        on_lattice = LatticeEffects.serves(structure)
        if on_lattice:  # whose cost grows with the width of a part
            self.planned = max(self.planned // structure.widest, _LEAST_POINTS)
        self.effects = weighted = (LatticeEffects if on_lattice else WeightedEffects)(*same)
        expected = max(self.planned, _LEAST_WEIGHTED)  # points, since a small plan is overrun
        weighted.draws_each = _draws_each(2 * self.wanted / expected)
        if not on_lattice and density.programs.differentiable and not self._is_quiet(weighted):
            self.planned = min(self.planned, _LEAST_WEIGHTED)
            self.effects = SkewedEffects(*same)
            self.effects.survey(fit)
        self.effects.follow(fit.probes)
        # The finer integral moves the mode, by its slope there.
        gains = self.effects.values(fit.probes) - density.objective().value(fit.probes)
        above, below = gains.reshape(2, -1)
        slopes = np.where(np.isfinite(above - below), (above - below) / (2 * REACH), 0.0)
        self.fits[0] = replace(fit, centre=fit.centre + fit.axes @ slopes)

    def _is_quiet(self, effects: WeightedEffects) -> bool:
        if self.planned < _LEAST_WEIGHTED:
            return False
        probes, repeats = self.fits[0].probes, 4
        values = effects.values(np.tile(probes, (repeats, 1))).reshape(repeats, -1)
        noise = values[:, np.isfinite(values).all(axis=0)].var(axis=0, ddof=1)
        return bool(noise.size and noise.mean() < _MOST_NOISE)


def _draws_each(expected: float) -> int:
    return min(math.ceil(expected), _MOST_DRAWS_EACH)


def _fits(centre: Solution) -> list[SkewT]:
    """At each mode that has mass. One at a kink or a wall takes its scales from the density."""
    density, objective = centre.density, centre.density.objective()
    if centre.status in (Status.NO_FINITE_MAXIMUM, Status.NOT_IDENTIFIED):
        raise NotApplicable(
            "The posterior has no peak to build an approximation on. "
            f"{' '.join(describe(centre, 'posterior density'))} If it is proper, use ppmle.sample."
        )
    if not centre.maxima.regular[0]:
        scales = axis_scales(objective, centre.point[None], np.array([centre.value]))[0]
        return [SkewT.at_mode(objective, centre.point, np.diag(scales))]
    # Scales and shapes come first, since it is along them that a posterior is most skewed.
    space = density.space
    order = np.argsort(np.isin(space.labels.owners, space.unbounded), kind="stable")
    return [
        SkewT.at_mode(objective, peak.point[0], triangular_axes(peak.cov_factor[0], order))
        for peak in weighty_modes(centre)[:_MOST_MODES]
    ]
