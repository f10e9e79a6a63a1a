"""Empirical Bayes estimates of the random effects, beside the other ways to estimate them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.bridge.effects.conditional import Conditional, Moments
from ppmle.bridge.effects.marginal import MarginalDensity
from ppmle.errors import ModelError, NotApplicable
from ppmle.formatting import listed, unknown_name
from ppmle.inference.discrete_effects import DiscreteEffects, latent_probabilities
from ppmle.inference.solution.solve import Solution
from ppmle.inference.solution.status import Status
from ppmle.numerics.objective import Floats
from ppmle.pickling import portable
from ppmle.progress import methods_show_progress
from ppmle.shrinkage.estimators.stein import james_stein

if TYPE_CHECKING:
    from matplotlib.figure import Figure

METHODS = ("no pooling", "James-Stein", "empirical Bayes", "posterior")
_BLOCK = 2**21  # draws whose spread is taken together, since that copies them


@portable
@methods_show_progress
@dataclass(frozen=True, repr=False, eq=False)
class Effects:
    """The random effects, and Deterministics of them, given the data and the fitted parameters."""

    _solution: Solution
    _conditional: Conditional

    def __repr__(self) -> str:
        return f"<ppmle.Effects of {listed(self._conditional.labels.shapes)}>"

    @property
    def mode(self) -> xr.Dataset:
        """The conditional modes, which are the empirical Bayes estimates (lme4's `ranef`)."""
        return self._conditional.labels.dataset(self._moments.mode.copy())

    @property
    def sd(self) -> xr.Dataset:
        """The conditional sds, which take the parameters as known (lme4's `condsd`)."""
        return self._conditional.labels.dataset(self._moments.sd.copy())

    @property
    def se(self) -> xr.Dataset:
        """The sds with the parameters' own uncertainty added, by the delta method."""
        return self._conditional.labels.dataset(self._se.copy())

    @property
    def probabilities(self) -> xr.Dataset:
        """Those of each value of any discrete latent, with the random effects at their modes."""
        modes, model = self.mode, self._solution.density.target.graphs.model
        free = {rv.name: modes[rv.name].to_numpy() for rv in model.free_RVs if rv.name in modes}
        return latent_probabilities(self._solution, free)

    @property
    def names(self) -> list[str]:
        """What `pooling` shows by default: each effect, or else a Deterministic of its shape.

        The Deterministic of a non-centred effect is the one that is on the scale of the data.
        """
        labels, own = self._conditional.labels, self._conditional.own_effect
        shown = []
        for effect in (name for name in labels.shapes if own(name) == name):
            made = [name for name in labels.shapes if name != effect and own(name) == effect]
            shown.append(made[0] if made and effect in self._conditional.standard else effect)
        return shown

    def summary(self, var_names: str | list[str] | None = None) -> pd.DataFrame:
        """A row for each entry, of the effects and of the Deterministics of their shape."""
        labels = self._conditional.labels
        if var_names is None:
            own = self._conditional.own_effect
            var_names = [name for name in labels.shapes if own(name) or not self.names]
        entries = labels.find(var_names)
        columns = {"mode": self._moments.mode, "sd": self._moments.sd, "se": self._se}
        return self._frame({name: x[entries] for name, x in columns.items()}, entries)

    def pooling(
        self, name: str | None = None, *, posterior: xr.DataTree | None = None
    ) -> pd.DataFrame:
        """Each group's estimate with no pooling, by James-Stein, empirical Bayes and from draws.

        With no pooling, the effect's distribution is dropped and all else stays as fitted. A group
        whose data have no finite maximum gets its limit, such as -inf, and one with no data NaN.
        """
        if not self.names:
            raise NotApplicable("The only random effects are imputed values, which are not pooled.")
        labels, name = self._conditional.labels, name or self.names[0]
        if name not in labels.shapes:
            raise unknown_name("name", name, list(labels.shapes), "random effect")
        if (effect := self._conditional.own_effect(name)) is None:
            raise NotApplicable(
                f"{name} does not have an entry for each group of a random effect, so its entries "
                f"cannot be estimated one by one. Choose from {listed(self.names)}."
            )
        entries = labels.find(name)
        alone, spread = (x[entries] for x in self._unpooled(effect, name))
        columns = {
            "no pooling": alone,
            "no pooling se": spread,
            "James-Stein": _stein(alone, spread, _kinds(labels.shapes[name])),
            "empirical Bayes": self._moments.mode[entries],
            "empirical Bayes sd": self._moments.sd[entries],
        }
        if posterior is not None:
            draws = _draws(posterior, name, labels.shapes[name])
            blocks = np.array_split(draws, 1 + draws.size // _BLOCK, axis=1)
            sd = np.concatenate([block.std(axis=0, ddof=1) for block in blocks])
            columns |= {"posterior": draws.mean(axis=0), "posterior sd": sd}
        return self._frame(columns, entries)

    def kinds(self, name: str) -> dict[str, np.ndarray]:
        """The rows of `pooling` for each kind of entry, such as `u[:, slope]`."""
        labels = self._conditional.labels
        shape = labels.shapes[name]
        if len(shape) < 2:
            return {name: np.arange(np.prod(shape, dtype=int))}
        coords = [labels.coords[dim] for dim in labels.dims[name]]
        coords[np.argmax(shape)] = [":"]
        return {
            f"{name}[{', '.join(map(str, index))}]": np.flatnonzero(_kinds(shape) == kind)
            for kind, index in enumerate(product(*coords))
        }

    def plot(self, name: str | None = None, *, posterior: xr.DataTree | None = None) -> "Figure":
        """The estimates of `pooling`, group by group."""
        from ppmle.report.fit.pooling import pooling_figure

        return pooling_figure(self.pooling(name, posterior=posterior), name or self.names[0])

    @cached_property
    def _moments(self) -> Moments:
        solution = self._solution
        moments = self._conditional.moments(solution.point)
        if solution.status == Status.BOUNDARY:
            # The search stops once nothing is left to gain, a hair short of a group sd of zero.
            edge = (
                solution.point
                + 800 * np.sign(solution.maxima.recession[0]) * self._conditional.spreads
            )
            exact = self._conditional.moments(edge)
            moments = exact if all(np.isfinite(x).all() for x in exact) else moments
        if solution.status in (Status.NO_FINITE_MAXIMUM, Status.NOT_IDENTIFIED):
            # Whatever moves with an infinite or undetermined parameter has no value of its own.
            maxima = solution.maxima
            weak = [
                maxima.recession[0] * (solution.status == Status.NO_FINITE_MAXIMUM),
                *maxima.null_directions[0].T,
            ]
            for direction in filter(np.any, weak):
                ahead = solution.point - 0.5 * direction / np.abs(direction).max()
                change = self._conditional.moments(ahead).mode - moments.mode
                moved = ~(np.abs(change) <= 1e-3 * moments.sd + 1e-7)
                moments.mode[moved] = moments.sd[moved] = np.nan
        return moments

    @cached_property
    def _se(self) -> Floats:
        slopes = self._conditional.slopes(self._solution.point, self._solution.cov_factor)
        return np.hypot(self._moments.sd, np.linalg.norm(slopes, axis=1))

    def _unpooled(self, effect: str, name: str) -> tuple[Floats, Floats]:
        solution, conditional = self._solution, self._conditional
        # With a group sd of zero nothing can move the effects, so the sd is put back.
        reset = (solution.maxima.recession[0] != 0) & conditional.spreads
        point = np.where(reset, solution.density.start(), solution.point)
        pooled = conditional.moments(point)
        # Only an estimate that the data hold in place is the same under two faint distributions.
        faint, fainter = (conditional.moments(point, unpooled=(effect, x)) for x in (1e-7, 1e-10))
        identified = np.abs(fainter.sd - faint.sd) <= 0.1 * faint.sd
        drift = fainter.mode - faint.mode
        with np.errstate(all="ignore"):
            runs = np.abs(drift) > 0.05 * np.abs(faint.mode - pooled.mode) + 1e-3 * pooled.sd
            settles = np.abs(faint.mode - pooled.mode) > 1e-3 * pooled.sd
            edge = np.where(fainter.sd < faint.sd, np.round(fainter.mode, 6), np.nan)
            limit = np.where(runs & settles, drift * np.inf, edge)
        if reset.any() and name in conditional.standard:
            identified, limit = identified & False, limit * np.nan  # in units of an sd that is zero
        return np.where(identified, fainter.mode, limit), np.where(identified, fainter.sd, np.nan)

    def _frame(self, columns: dict[str, Floats], entries: np.ndarray) -> pd.DataFrame:
        names = self._conditional.labels.entries
        return pd.DataFrame(columns, pd.Index([names[i] for i in entries], name="effect"))


def effects(solution: Solution) -> Effects | DiscreteEffects:
    """The effects of a marginal MLE, or the discrete latents of any fit."""
    if solution.density.target.graphs.latents and not solution.density.is_marginal:
        return DiscreteEffects(latent_probabilities(solution, {}))
    density = solution.density
    density = density.unrestricted if isinstance(density, MarginalDensity) else density
    if not isinstance(density, MarginalDensity):
        raise NotApplicable(
            "This fit integrated out no random effects. fit_mle does so for variables that have a "
            "hyperparameter, and for those named in ppmle.prepare(model, random=[...]). A MAP has "
            "them among its estimates, unless it is fit_map(model, marginal=True)."
        )
    return Effects(solution, Conditional(density))


def _kinds(shape: tuple[int, ...]) -> np.ndarray:
    """The longest axis runs over the groups, and the others over kinds such as slopes."""
    rest = [1 if axis == np.argmax(shape) else n for axis, n in enumerate(shape)]
    return np.broadcast_to(np.arange(np.prod(rest, dtype=int)).reshape(rest), shape).ravel()


def _stein(estimates: Floats, se: Floats, kinds: np.ndarray) -> Floats:
    """Each kind of entry is shrunk to its own mean, where at least four have an estimate."""
    shrunk = np.full(estimates.shape, np.nan)
    for kind in np.unique(kinds):
        usable = (kinds == kind) & np.isfinite(estimates) & (se > 0)
        if usable.sum() >= 4:
            shrunk[usable] = james_stein(estimates[usable], se[usable]).estimate
    return shrunk


def _draws(tree: xr.DataTree, name: str, shape: tuple[int, ...]) -> Floats:
    draws = tree["posterior"].get(name) if "posterior" in tree else None
    if draws is None or draws.transpose("chain", "draw", ...).shape[2:] != shape:
        raise ModelError(
            f"posterior has no draws of {name} with shape {shape}. Pass draws from the same "
            "model and data, such as those of ppmle.sample(model)."
        )
    return np.reshape(draws.transpose("chain", "draw", ...).values, (-1, int(np.prod(shape))))
