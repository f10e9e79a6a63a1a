"""Where each observed value lies in its own distribution. It runs in NumPy and compiles nothing."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scan.op import Scan
from scipy.special import ndtr

from ppmle.bridge.checking.latent_values import Given
from ppmle.bridge.density.density import Density
from ppmle.bridge.density.kernel import Kernel, cached_on_kernel
from ppmle.bridge.graph.evaluate import evaluate, is_users_own
from ppmle.bridge.model import families
from ppmle.bridge.model.graphs import Graphs, plain
from ppmle.bridge.prediction.graphs import Batched, rebuilt, without_checks
from ppmle.errors import NotApplicable
from ppmle.numerics.objective import Flags, Floats
from ppmle.numerics.univariate import integrated_cdf


class Tails(NamedTuple):
    """The probabilities of a lesser value, of the one recorded, and of a greater one."""

    below: Floats
    at: Floats
    above: Floats


class Law(ABC):
    """The distribution of each entry of an observed variable, given all that comes before it."""

    discrete = False

    def __init__(self, graphs: Graphs, rv: Variable) -> None:
        self.graphs, self.rv, self.value = graphs, rv, graphs.responses[rv]
        self.name = rv.name.removesuffix("_observed")

    @abstractmethod
    def tails(self, given: Given) -> Tails:
        """Each in the variable's shape. NaN for the first values of a series."""

    @abstractmethod
    def level(self, given: Given) -> Floats:
        """For each entry, a number that rises with its fitted value."""


class Entrywise(Law):
    """Entries that are independent given their parents, and that may be censored.

    The parameters and the responses that are `given` may have a first axis of data sets.
    """

    def __init__(self, graphs: Graphs, rv: Variable) -> None:
        super().__init__(graphs, rv)
        parts = families.censoring(rv)
        self.base = plain(rv) if parts is None else parts.base
        self.discrete = not self.base.dtype.startswith("float")
        self._limits = self._declared(*parts[1:]) if parts else ()
        # A series may read its own earlier values, so the argument is a variable of its own.
        self._argument = pt.tensor(dtype=self.base.dtype, shape=(None,) * self.value.ndim)
        self._last: tuple[Given, Callable[[Floats], Floats]] | None = None
        self._batched: dict[tuple[Variable, ...], Batched] = {}
        try:
            self._logcdf = self._formula(pm.logcdf)
        except NotImplementedError:
            self._logcdf = ()

    @property
    def is_quick(self) -> bool:
        """Whether its distribution function is a formula, with no loop or Python of the user's."""
        ops = (node.op for node in toposort(self._logcdf))
        return bool(self._logcdf) and not any(isinstance(x, Scan) or is_users_own(x) for x in ops)

    def tails(self, given: Given, reached: tuple[Flags, Flags] | None = None) -> Tails:
        """`reached` says which values are at their lower and upper limits, if these have moved."""
        y = given[self.value]
        logcdf = self._log_cdf(given, y)
        cdf, above = np.exp(logcdf), -np.expm1(logcdf)
        if self.discrete:
            at = np.minimum(np.exp(self._run(self._logp, given | self._at(y))[0]), cdf)
        elif (y == 0).any():  # a hurdle puts a probability there
            at = np.where(y == 0, cdf - self.cdf(given, -1e-300), 0.0)
        else:
            at = np.zeros(y.shape)
        if not self._limits:
            return Tails(cdf - at, at, above)
        low, high = reached or self.reached(given)
        at_limit = np.select([low, high], [cdf, at + above], at)
        return Tails(np.where(low, 0.0, cdf - at), at_limit, np.where(high, 0.0, above))

    def reached(self, given: Given) -> tuple[Flags, Flags]:
        """Which values were censored from the left, and which from the right."""
        y = given[self.value]
        lower, upper = self._run(self._limits, given) or (-np.inf, np.inf)
        return y == lower, y == upper

    def cdf(self, given: Given, values: float | np.ndarray, *, recorded: bool = False) -> Floats:
        """Of the variable before any censoring or else, if `recorded`, after it."""
        cdf = np.exp(self._log_cdf(given, values))
        if not (recorded and self._limits):
            return cdf
        lower, upper = self._run(self._limits, given)
        return np.select([values < lower, values >= upper], [0.0, 1.0], cdf)

    def level(self, given: Given) -> Floats:
        y = given[self.value]
        lesser = y[y < y.max()]
        return -self._log_cdf(given, np.quantile(lesser, 0.5, method="lower") if lesser.size else y)

    @cached_property
    def _logp(self) -> tuple[Variable, ...]:
        return self._formula(pm.logp)

    def _formula(self, function: Callable[..., Variable]) -> tuple[Variable, ...]:
        """PyMC derives one for `mu + noise` only if `mu` is no random variable itself."""
        rvs = self.graphs.model.basic_RVs
        parents = [v for v in ancestors(self.base.owner.inputs, blockers=rvs) if v in rvs]
        slots = {rv: rv.type() for rv in parents}
        formula = function(rebuilt([self.base], slots)[0], self._argument, warn_rvs=False)
        return self._declared(*rebuilt([formula], {slot: rv for rv, slot in slots.items()}))

    def _declared(self, *graphs: Variable) -> tuple[Variable, ...]:
        return tuple(rebuilt(self.graphs.declared(graphs), {}, without_checks))

    def _run(self, graphs: tuple[Variable, ...], given: Given) -> list[np.ndarray]:
        varying = [v for v, x in given.items() if np.ndim(x) > v.ndim]
        if varying and graphs:
            if (key := (*graphs, *varying)) not in self._batched:
                self._batched[key] = Batched(graphs, varying)
            arrays = [given[v] for v in varying]
            results = self._batched[key](len(arrays[0]), arrays, given)
            # Axes broadcast from the right, and the data sets' must stay first.
            missing = (tuple(range(1, 1 + self.value.ndim - v.ndim)) for v in graphs)
            results = list(map(np.expand_dims, results, missing))
        else:
            results = evaluate(graphs, given)
        return [np.broadcast_to(x, np.shape(given[self.value])) for x in results]

    def _at(self, values: np.ndarray) -> Given:
        return {self._argument: np.asarray(values, self._argument.dtype)}

    def _log_cdf(self, given: Given, values: float | np.ndarray) -> Floats:
        spread = np.broadcast_to(values, np.shape(given[self.value]))
        if self._logcdf:
            return np.minimum(self._run(self._logcdf, given | self._at(spread))[0], 0.0)
        with np.errstate(divide="ignore"):
            return np.log(self._integrated(given)(spread.ravel()).clip(0, 1)).reshape(spread.shape)

    def _integrated(self, given: Given) -> Callable[[Floats], Floats]:
        """The last one is kept, since a figure asks for many values at one point."""
        y = given[self.value]

        def logp(nodes: np.ndarray) -> Floats:
            rows = (self._run(self._logp, given | self._at(x.reshape(y.shape))) for x in nodes)
            return np.array([row.ravel() for (row,) in rows])

        if (last := self._last) is None or last[0] is not given:
            last = self._last = given, integrated_cdf(logp, y.ravel().astype(self.base.dtype))
            if np.isnan(last[1](y.ravel())).any():
                self._last = None
                raise NotApplicable(
                    f"The density of {self.name} does not add up to one over each of its values "
                    "in turn, so it has no residuals. If it is a pm.CustomDist, give it a logcdf."
                )
        return last[1]


class OneStepAhead(Law):
    """Entries that depend on one another, each given those before it (Rosenblatt 1952)."""

    @abstractmethod
    def forecasts(self, given: Given) -> tuple[Floats, Floats]:
        """Each entry's conditional mean and standard deviation."""

    def tails(self, given: Given) -> Tails:
        mean, sd = self.forecasts(given)
        z = (given[self.value] - mean) / sd
        return Tails(ndtr(z), 0 * z, ndtr(-z))

    def level(self, given: Given) -> Floats:
        return self.forecasts(given)[0]


class JointlyNormal(OneStepAhead):
    """Rows of a multivariate normal, or the one row that is a marginal Gaussian process."""

    def __init__(self, graphs: Graphs, rv: Variable, moments: list[Variable]) -> None:
        super().__init__(graphs, rv)
        self._moments = graphs.declared(moments)

    def level(self, given: Given) -> Floats:
        """Not the forecasts, whose ranks among all the rows would depend on the residuals."""
        return self.margins(given)[0]

    def margins(self, given: Given) -> list[Floats]:
        """Each entry's own mean and standard deviation."""
        mean, covariance = evaluate(self._moments, given)
        sd = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
        return list(np.broadcast_arrays(mean, sd, given[self.value])[:2])

    def forecasts(self, given: Given) -> tuple[Floats, Floats]:
        (mean, covariance), y = evaluate(self._moments, given), given[self.value]
        factor = np.linalg.cholesky(covariance)
        sd = np.diagonal(factor, axis1=-2, axis2=-1)
        return y - sd * (np.linalg.inv(factor) @ (y - mean)[..., None])[..., 0], sd


class _Autoregressive(OneStepAhead):
    def __init__(
        self, graphs: Graphs, rv: Variable, rho: Variable, drift: Variable, scale: Variable
    ) -> None:
        super().__init__(graphs, rv)
        self._parts = graphs.declared([rho, drift, scale])

    def forecasts(self, given: Given) -> tuple[Floats, Floats]:
        (rho, drift, scale), y = map(np.asarray, evaluate(self._parts, given)), given[self.value]
        order, mean = rho.shape[-1], np.full(y.shape, np.nan)
        lags = np.lib.stride_tricks.sliding_window_view(y[..., :-1], order, axis=-1)[..., ::-1]
        mean[..., order:] = drift[..., None] + (lags * rho[..., None, :]).sum(axis=-1)
        return mean, scale[..., None]


def response_laws(density: Density) -> list[Law]:
    """One for each observed variable, in the order of the density's responses."""
    for term in density.unintegrated(density.start())[0].target.terms:
        if term.kind == "potential":
            raise NotApplicable(
                f"The Potential {term.name} is part of the likelihood, and has no distribution to "
                "hold its data against. Write it as an observed one, such as pm.Censored."
            )
    if not density.data.responses:
        raise NotApplicable("The model has no observed variable.")
    return _laws(density.kernel, density.target.graphs.whole)


@cached_on_kernel
def _laws(_: Kernel, graphs: Graphs) -> list[Law]:
    return [_law(graphs, rv) for rv in graphs.responses]


def _law(graphs: Graphs, rv: Variable) -> Law:
    if moments := families.multivariate_normal(rv):
        return JointlyNormal(graphs, rv, moments)
    if series := families.autoregression(rv):
        drift = pt.constant(0.0) if series.drift is None else series.drift
        return _Autoregressive(graphs, rv, series.rho, drift, series.scale)
    if (walk := families.random_walk(rv)) and families.is_normal(walk.step):
        steps = [x[..., 0] if x.ndim == rv.ndim else x for x in families.parameters(walk.step)]
        return _Autoregressive(graphs, rv, pt.ones(1), *steps)
    if not getattr(rv.owner.op, "ndim_supp", 0):
        return Entrywise(graphs, rv)
    raise NotApplicable(
        f"Residuals need the distribution function of each value of {rv.name}, given those before "
        f"it, and its {families.prior_name(rv)} distribution has none. ppmle has them for single "
        "values, multivariate normals, pm.AR and normal random walks."
    )
