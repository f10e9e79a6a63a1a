"""Draws points from a posterior density, by NUTS, or by slice sampling where that fails."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from numbers import Real
from threading import Lock
from typing import Any

import jax
import numpy as np

from ppmle.arguments import check_count
from ppmle.bridge.density.density import Density
from ppmle.bridge.density.verification import verified
from ppmle.bridge.recentring import Funnels
from ppmle.bridge.ridges import Ridges
from ppmle.errors import ModelError
from ppmle.inference.solution.budget import affordable, evaluation_cost
from ppmle.numerics.compilation import NoDerivativeError, on_device
from ppmle.numerics.mcmc.kernels import BLOCK, compile_block
from ppmle.numerics.mcmc.warmup import Chains, Records
from ppmle.numerics.objective import Floats, counting
from ppmle.posterior.initialise import Initialisation, dispersed, initialise, is_dense
from ppmle.progress import stage
from ppmle.runtime import thread_count

_TARGETS = (0.8, 0.95, 0.99)
_FEW_OPERATIONS = 1e4  # in a density whose chains end sooner than optimising them would
_EVALUATIONS_A_TRANSITION = 30  # roughly
_TO_FIND_RIDGES = 60  # transitions
_BLOCK_NUMBERS = 2**21  # in the positions of a block, of which it makes several copies
_BLOCK_SHARE = 0.1  # of the budget: a block of transitions takes under a second
MOST_POINTWISE = 10_000_000  # log-likelihood values kept unless they are asked for: 80 MB


@dataclass(frozen=True, kw_only=True)
class SamplerSettings:
    """The keywords of `sample` that say how to run the chains."""

    draws: int = 1000
    chains: int = 4
    tune: int | None = None
    target_accept: float | None = None
    initvals: Mapping[str, Any] | None = None
    log_likelihood: bool | None = None
    progressbar: bool = True

    def __post_init__(self) -> None:
        check_count("draws", self.draws)
        check_count("chains", self.chains)
        if self.tune is not None:
            check_count("tune", self.tune, least=0)
        accept = self.target_accept
        if accept is not None and not (isinstance(accept, Real) and 0 < accept < 1):
            raise ModelError(f"target_accept is {accept!r}. It must lie between 0 and 1.")

    def keeps(self, terms: int) -> bool:
        """Whether the tree is to have a group, such as `log_likelihood`, of so many terms."""
        size = terms * self.draws * self.chains
        wanted = size <= MOST_POINTWISE if self.log_likelihood is None else self.log_likelihood
        return bool(size and wanted)


@dataclass(frozen=True, kw_only=True)
class Draws:
    """Unconstrained points of shape (chain, draw, coordinates), and how they were made."""

    points: Floats
    statistics: Records
    method: str
    tune: int
    target_accept: float
    modes: int
    evaluations: int  # of the density, by the chains


class Sampler:
    """Making one starts its compilation, which then runs beside whatever comes next."""

    def __init__(self, density: Density, start: Floats) -> None:
        if is_dense(density):  # the compiler has work while the far longer block is traced
            density.objective().get_ready(start)
        self.density, self.start = verified(density.with_jacobian(), start), start
        self._ridges = Ridges(self.density.space, wanted=not is_dense(self.density))
        self._funnels = Funnels(self.density, self._ridges)
        self._context = on_device(self.density.data), self._funnels.off(self.density)
        self._gradients = self._try("nuts", nan_safe=False) is not None
        self._initialise, self._lock = cache(partial(initialise, self.density, start)), Lock()

    @property
    def initialisation(self) -> Initialisation:
        """Found once, though the chains and the search for the MAP may ask from two threads."""
        with self._lock:
            return self._initialise()

    def draw(self, settings: SamplerSettings, rng: np.random.Generator) -> Draws:
        """Warm up and sample. With no `target_accept`, divergences bring shorter steps."""
        initial, draws, chains = self.initialisation, settings.draws, settings.chains
        targets = _TARGETS if settings.target_accept is None else (settings.target_accept,)
        tune = (200 if initial.mode else 400) if settings.tune is None else settings.tune
        pool = ThreadPoolExecutor(min(chains, thread_count()), "ppmle")
        with ExitStack() as stack, counting() as tally:
            stack.callback(pool.shutdown, wait=False, cancel_futures=True)
            advanced = stack.enter_context(stage("Sampling the posterior", tune + draws))
            method, running = self._begin(
                dispersed(self.density, initial, chains, rng), rng, pool, advanced
            )
            first = min(tune // 4, _TO_FIND_RIDGES) if self._ridges.none.size else 0
            if first:
                self._follow_ridges(running, first, targets[0])
            if self._funnels.names and method == "nuts" and tune:
                self._recentre(running, tune // 2, targets[0])
            running.warm_up(tune - first, targets[0])
            for target in targets:
                if target != targets[0]:
                    running.run(100, target, adapting=False)
                last = target == targets[-1] or not tune
                records = {}  # so that two sets of draws are never held
                records = running.run(draws, until_divergence=not last, adapting=False)
                if last or not np.any(records.get("diverging")):
                    break
        points = self._funnels.points(records["position"], running.context[1])
        if running.context[1].on:  # it was the density of the sampler's own coordinates
            values = self.density.objective().value(points.reshape(chains * draws, -1))
            records["lp"] = values.reshape(chains, draws)
        return Draws(
            points=points,
            statistics={name: x for name, x in records.items() if x.ndim == 2},
            method=method,
            tune=tune,
            target_accept=target,
            modes=len(initial.centres),
            evaluations=tally.count,
        )

    def _begin(
        self,
        positions: Floats,
        rng: np.random.Generator,
        pool: ThreadPoolExecutor,
        advanced: Callable[[int], None],
    ) -> tuple[str, Chains]:
        """NUTS where the density has gradients and no boundary nearby; else slice sampling."""
        smooth = self._gradients and not self.initialisation.near_boundary
        choices = [("nuts", False), ("nuts", True)] * smooth + [("slice", False)]
        transition = _EVALUATIONS_A_TRANSITION * evaluation_cost(self.density)
        length = min(affordable(transition, _BLOCK_SHARE), _BLOCK_NUMBERS // positions.size)
        for method, nan_safe in choices:
            if (block := self._try(method, nan_safe=nan_safe)) is None:
                continue
            chains = Chains(
                block=block.result(),
                context=self._context,
                positions=positions,
                cov_factor=self.initialisation.cov_factor,
                step_sizes=np.full(len(positions), 0.5 / positions.shape[1] ** 0.25),
                rng=rng,
                pool=pool,
                advanced=advanced,
                block_length=int(np.clip(length, 1, BLOCK)),
            )
            if np.isfinite(chains.run(1).get("gradient", 0.0)).all():
                break
        return method, chains

    def _follow_ridges(self, chains: Chains, count: int, target_accept: float) -> None:
        """Run for long enough to reach any ridge, and then turn the coordinates along it."""
        chains.warm_up(count, target_accept)
        objective, (data, off) = self.density.objective(), chains.context
        shear, chains.cov_factor = self._ridges.learn(
            objective, chains.positions[0], chains.cov_factor
        )
        chains.positions = self._ridges.positions(chains.positions, shear)
        chains.context = data, off._replace(shear=shear)

    def _recentre(self, chains: Chains, count: int, target_accept: float) -> None:
        """Run in the model's own coordinates for long enough to learn better ones."""
        chains.warm_up(count, target_accept)
        records, cov_factor = chains.run(50), chains.cov_factor
        slopes = records["gradient"]
        gradients = (
            slopes @ np.linalg.inv(cov_factor) if cov_factor.ndim == 2 else slopes / cov_factor
        )
        data, off = chains.context
        recentring, positions = self._funnels.learn(records["position"], gradients, off)
        scales = positions.std(axis=(0, 1))
        chains.context, chains.positions = (data, recentring), positions[:, -1]
        chains.cov_factor = np.diag(scales) if cov_factor.ndim == 2 else scales

    def _try(self, method: str, *, nan_safe: bool) -> Future | None:
        """The compiled block, or None if it needs a derivative that JAX lacks."""
        size, kernel = self.density.space.size, self.density.kernel
        shape = (size, size) if is_dense(self.density) else (size,)
        arrays, structure = jax.tree.flatten(self._context)
        key = method, nan_safe, shape, structure, tuple((x.shape, x.dtype) for x in arrays)
        blocks = kernel.derived.setdefault("sampler", {})
        if key not in blocks:
            tiny = self.density.work.operations + size**2 < _FEW_OPERATIONS
            log_density = partial(self._log_density, nan_safe=nan_safe)
            try:
                blocks[key] = compile_block(
                    method, log_density, self._context, shape, optimised=not tiny
                )
            except NoDerivativeError:
                if method == "slice":
                    raise
                return None
        return blocks[key]

    def _log_density(self, position: jax.Array, context: Any, nan_safe: bool) -> jax.Array:
        point, log_jacobian = self._funnels.place(position, context[1])
        return self.density.kernel.total(point, context[0], nan_safe) + log_jacobian
