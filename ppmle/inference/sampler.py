"""Draws points from a posterior density: where the chains start, and which transition they use."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np

from ppmle.bridge.density import Density
from ppmle.bridge.funnels import Funnels, hyper_scales
from ppmle.bridge.kernel import Kernel
from ppmle.errors import ConvergenceError
from ppmle.inference.solution import Solution, solve
from ppmle.numerics.chains import Chains, Records
from ppmle.numerics.newton import newton
from ppmle.numerics.objective import Floats
from ppmle.numerics.rough import axis_scales
from ppmle.numerics.transitions import compile_block
from ppmle.progress import progress

_MOST_DENSE = 300  # coordinates; beyond this a dense frame costs more than most densities
_MOST_SLICED = 30  # beyond this, gradients are worth more than a clean treatment of walls
_MOST_EXPLORED = 50
_LEAST_MASS = 0.01  # of a mode that is given a chain, relative to the largest
_TARGETS = (0.8, 0.95, 0.99)

_compiled: WeakKeyDictionary[Kernel, dict[Any, Future]] = WeakKeyDictionary()


@dataclass(frozen=True, kw_only=True)
class Outset:
    """Where the chains start from, and the frame that they start in."""

    centres: Floats  # a row for each mode that matters
    root: Floats
    mode: Solution | None = None  # the regular mode whose Laplace fit the frame is, if there is one
    walled: bool = False


@dataclass(frozen=True, kw_only=True)
class Draws:
    """Unconstrained points of shape (chain, draw, coordinates), and how they were made."""

    points: Floats
    statistics: Records
    method: str
    tune: int
    target_accept: float
    modes: int


class Sampler:
    """Making one starts its compilation, which then runs beside whatever comes next."""

    def __init__(self, density: Density, start: Floats) -> None:
        self.density, self.start = density.with_jacobian(), start
        self._funnels = Funnels(self.density)
        self._context = jax.device_put(self.density.data), self._funnels.off(self.density)
        size = density.space.size
        data = sum(np.size(x) for x in jax.tree.leaves(density.data))
        self._dense = size <= _MOST_DENSE or (size <= 1000 and size**2 <= data)
        self._gradients = self._try("nuts", guarded=False) is not None

    @cached_property
    def outset(self) -> Outset:
        """The Laplace fit where that is regular, and otherwise a fair point with rough scales."""
        with np.errstate(all="ignore"):
            return self._find_outset()

    def draw(
        self,
        *,
        draws: int,
        chains: int,
        tune: int | None,
        target_accept: float | None,
        rng: np.random.Generator,
        progressbar: bool,
    ) -> Draws:
        """Warm up and sample. With no `target_accept`, divergences bring shorter steps."""
        outset, targets = self.outset, _TARGETS if target_accept is None else (target_accept,)
        tune = (200 if outset.mode else 400) if tune is None else tune
        workers = min(chains, os.cpu_count() or 1)
        with (
            progress("Sampling the posterior", tune + draws, progressbar) as advanced,
            ThreadPoolExecutor(workers) as pool,
        ):
            method, running = self._begin(self._dispersed(chains, rng), rng, pool, advanced)
            if self._funnels.names and method == "nuts" and tune:
                self._recentre(running, tune // 2, targets[0])
            running.warm_up(tune, targets[0])
            for target in targets:
                if target != targets[0]:
                    running.run(100, target)
                last = target == targets[-1] or not tune
                records = running.run(draws, until_divergence=not last)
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
            modes=len(outset.centres),
        )

    def _find_outset(self) -> Outset:
        density, objective, start = self.density, self.density.objective(), self.start
        if not np.isfinite(objective.value(start[None])[0]):
            start = solve(density, start, explore=False).point  # or raises, naming the data
        if not self._dense:
            slope = np.abs(objective.ascent(start[None])[1][0])
            return Outset(centres=start[None], root=1 / np.sqrt(np.maximum(slope, 1.0)))
        held = hyper_scales(density)
        nudged = start + 1e-2 * np.cos(np.arange(start.size))  # a symmetric start can be a saddle
        start = nudged if np.isfinite(objective.value(nudged[None])[0]) else start
        climb = newton(objective, start[None], ~held[None], tolerance=1e-6, max_steps=100)
        point, peaked = climb.point[0], climb.concave[0] and climb.settled[0]
        if peaked and not held.any() and (mode := self._regular_mode(point)):
            sides = 3 * np.concatenate([mode.root.T, -mode.root.T])
            walled = self._meets_wall(mode.point + sides)
            return Outset(centres=_weighty_modes(mode), root=mode.root, mode=mode, walled=walled)
        if peaked and held.any():
            root = np.hstack([climb.root[0], 0.3 * np.diag(held)])
            return Outset(centres=point[None], root=np.linalg.qr(root.T, mode="r").T)
        scales = axis_scales(objective, climb.point, climb.value)[0]
        if scales.min() < 1e-9 * (1 + np.abs(point).max()):  # deep in a spike, where no mass is
            point = start
            scales = axis_scales(objective, start[None], objective.value(start[None]))[0]
        walled = self._meets_wall(point + np.concatenate([np.diag(scales), -np.diag(scales)]))
        return Outset(centres=point[None], root=np.diag(scales), walled=walled)

    def _regular_mode(self, near: Floats) -> Solution | None:
        try:
            mode = solve(self.density, near, explore=near.size <= _MOST_EXPLORED)
        except ConvergenceError:
            return None
        return mode if mode.status == "ok" else None

    def _meets_wall(self, points: Floats) -> bool:
        few = points.shape[1] <= _MOST_SLICED
        return few and bool(np.isneginf(self.density.objective().value(points)).any())

    def _dispersed(self, chains: int, rng: np.random.Generator) -> Floats:
        """Starts twice as spread as the frame, drawn in wherever the density is negligible."""
        root, objective = self.outset.root, self.density.objective()
        centres = self.outset.centres[np.arange(chains) % len(self.outset.centres)]
        noise = rng.standard_normal(centres.shape)
        offsets = 2 * noise @ root.T if root.ndim == 2 else noise * root
        floor = objective.value(centres) - 10 * (len(root) + 5)
        for _ in range(60):
            poor = ~(objective.value(centres + offsets) > floor)
            if not poor.any():
                break
            offsets[poor] *= -0.6
        return centres + np.where(poor[:, None], 0.0, offsets)

    def _begin(
        self,
        positions: Floats,
        rng: np.random.Generator,
        pool: ThreadPoolExecutor,
        advanced: Callable[[int], None],
    ) -> tuple[str, Chains]:
        """NUTS where the density has gradients and no wall nearby, and slice sampling otherwise."""
        smooth = self._gradients and not self.outset.walled
        choices = [("nuts", False), ("nuts", True)] * smooth + [("slice", False)]
        for method, guarded in choices:
            if (block := self._try(method, guarded=guarded)) is None:
                continue
            chains = Chains(
                block=block.result(),
                context=self._context,
                positions=positions,
                root=self.outset.root,
                step_sizes=np.full(len(positions), 0.5 / positions.shape[1] ** 0.25),
                rng=rng,
                pool=pool,
                advanced=advanced,
            )
            if np.isfinite(chains.run(1).get("gradient", 0.0)).all():
                break
        return method, chains

    def _recentre(self, chains: Chains, count: int, target_accept: float) -> None:
        """Run in the model's own coordinates for long enough to learn better ones."""
        chains.warm_up(count, target_accept)
        records, root = chains.run(50), chains.root
        slopes = records["gradient"]
        gradients = slopes @ np.linalg.inv(root) if root.ndim == 2 else slopes / root
        data, off = self._context
        recentring, positions = self._funnels.learn(records["position"], gradients, off)
        scales = positions.std(axis=(0, 1))
        chains.context, chains.positions = (data, recentring), positions[:, -1]
        chains.root = np.diag(scales) if root.ndim == 2 else scales

    def _try(self, method: str, *, guarded: bool) -> Future | None:
        """The compiled block, or None if it needs a derivative that JAX lacks."""
        size, kernel = self.density.space.size, self.density.kernel
        shape = (size, size) if self._dense else (size,)
        leaves, structure = jax.tree.flatten(self._context)
        key = method, guarded, shape, structure, tuple((x.shape, x.dtype) for x in leaves)
        blocks = _compiled.setdefault(kernel, {})
        if key not in blocks:
            log_density = partial(self._log_density, guarded=guarded)
            try:
                blocks[key] = compile_block(method, log_density, self._context, shape)
            except (NotImplementedError, ValueError):  # how JAX says that it has no derivative
                if method == "slice":
                    raise
                return None
        return blocks[key]

    def _log_density(self, position: jax.Array, context: Any, guarded: bool) -> jax.Array:
        point, log_jacobian = self._funnels.place(position, context[1])
        return self.density.kernel.total(point, context[0], guarded) + log_jacobian


def _weighty_modes(mode: Solution) -> Floats:
    """The modes whose Laplace fits hold a share of the mass worth a chain, largest first."""
    peaks = [mode.maxima, *(rival for rival in mode.search.rivals if rival.regular[0])]
    masses = np.array([m.value[0] + np.linalg.slogdet(m.root[0])[1] for m in peaks])
    order = np.argsort(-masses)
    return np.array(
        [peaks[i].point[0] for i in order if masses[i] > masses.max() + np.log(_LEAST_MASS)]
    )
