"""Runs chains side by side, with a mass matrix that they learn together during warm-up."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppmle.numerics.mcmc.kernels import BLOCK, UNTUNED, BlockRequest
from ppmle.numerics.objective import Floats, count_evaluations
from ppmle.runtime import stop_if_abandoned

type Records = dict[str, np.ndarray]  # each of shape (chain, draw, ...)

_WINDOWS = (0.1, 0.15, 0.2, 0.3)  # shares of the warm-up; the rest tunes the step size alone


@dataclass(kw_only=True)
class Chains:
    """Where the chains stand. `cov_factor` factors the inverse mass matrix: 1-D if diagonal."""

    block: Callable[[BlockRequest, Any], Any]
    context: Any
    positions: Floats
    cov_factor: Floats
    step_sizes: Floats
    rng: np.random.Generator
    pool: Executor
    advanced: Callable[[int], None]  # told of each block's transitions
    block_length: int = BLOCK  # fewer where transitions are slow, so that Ctrl-C is heard

    def run(
        self,
        count: int,
        target_accept: float = 0.0,
        *,
        until_divergence: bool = False,
        adapting: bool = True,
    ) -> Records:
        """`count` transitions of each chain, tuning its step size if there is a target.

        Offsets and gradients, each as large as the positions, are kept only for `adapting`.
        """
        records: Records = {}
        tunings = np.tile(UNTUNED, (len(self.positions), 1))
        for indices in np.array_split(np.arange(count), -(-count // self.block_length)):
            block = self._block(len(indices), target_accept, tunings)
            for name in block if adapting else (x for x in block if x not in ("u", "gradient")):
                chains, _, *shape = block[name].shape
                if name not in records:
                    records[name] = np.empty((chains, count, *shape), block[name].dtype)
                records[name][:, indices] = block[name]
            if until_divergence and np.any(block.get("diverging")):
                return {name: x[:, : indices[-1] + 1] for name, x in records.items()}
        return records

    def warm_up(self, count: int, target_accept: float) -> None:
        """Learn the mass matrix and the step sizes in `count` transitions."""
        windows = [int(share * count) for share in _WINDOWS] if count >= 50 else []
        for length in windows:
            records = self.run(length, target_accept)
            settled = slice(length // 4, None)
            gradients = records["gradient"][:, settled] if "gradient" in records else None
            self.cov_factor = _adapted(self.cov_factor, records["u"][:, settled], gradients)
        if count:
            self.run(count - sum(windows), target_accept, adapting=False)

    def _block(self, count: int, target_accept: float, tunings: Floats) -> Records:
        """`tunings` has a row for each chain, and is brought up to date."""
        stop_if_abandoned()
        seeds = self.rng.integers(2**64, size=len(self.positions), dtype=np.uint64)

        def one(chain: int) -> tuple[Records, float]:
            step = float(self.step_sizes[chain])
            momenta = np.zeros((BLOCK, self.positions.shape[1]))
            np.random.default_rng(seeds[chain]).standard_normal(out=momenta[:count])
            request = BlockRequest(
                seeds[chain],
                momenta,
                self.positions[chain],
                self.cov_factor,
                count,
                step,
                float(target_accept),
                tunings[chain].copy(),
            )
            records, step, tunings[chain] = self.block(request, self.context)
            return {name: np.asarray(x)[:count] for name, x in records.items()}, float(step)

        parts, steps = zip(*self.pool.map(one, range(len(seeds))), strict=True)
        records = {name: np.stack([part[name] for part in parts]) for name in parts[0]}
        moves = (
            records["u"] @ self.cov_factor.T
            if self.cov_factor.ndim == 2
            else records["u"] * self.cov_factor
        )
        # Each block starts from zero, so offsets are made to run on from the block before.
        records["position"] = self.positions[:, None] + moves
        records["u"] = records["u"] + self._whitened(self.positions)[:, None]
        self.positions, self.step_sizes = records["position"][:, -1].copy(), np.array(steps)
        self.advanced(count)
        count_evaluations(int(records["n_steps"].sum()))
        return records

    def _whitened(self, positions: Floats) -> Floats:
        if self.cov_factor.ndim == 1:
            return positions / self.cov_factor
        return np.linalg.solve(self.cov_factor, positions.T).T


def _adapted(cov_factor: Floats, draws: Floats, gradients: Floats | None) -> Floats:
    """The factor of the inverse mass matrix under which draws and gradients vary alike.

    That is exact for a Gaussian from very few draws, and is what BlackJAX and nutpie call Fisher
    adaptation. Each chain is centred by itself, so that chains in different modes can be pooled.
    """
    x = _centred(draws)
    g = None if gradients is None else _centred(gradients)
    with np.errstate(all="ignore"):
        scales = x.std(axis=0) if g is None else np.sqrt(x.std(axis=0) / g.std(axis=0))
    scales = np.where(np.isfinite(scales) & (scales > 0), scales, 1.0)
    if cov_factor.ndim == 1:
        return cov_factor * scales
    x = x / scales
    ridge = (1e-3 if g is not None else 0.05) + len(cov_factor) / len(x)  # few draws change little
    target = _covariance(x, ridge)
    if g is not None:
        if not np.isfinite(g).all():
            return cov_factor
        precision = _covariance(g * scales, ridge)
        half, inverse_half = _power(precision, 0.5), _power(precision, -0.5)
        target = inverse_half @ _power(half @ target @ half, 0.5) @ inverse_half
    return (cov_factor * scales) @ _power(target, 0.5)


def _centred(values: Floats) -> Floats:
    return (values - values.mean(axis=1, keepdims=True)).reshape(-1, values.shape[-1])


def _covariance(centred: Floats, ridge: float) -> Floats:
    return (centred.T @ centred / len(centred) + ridge * np.eye(centred.shape[1])) / (1 + ridge)


def _power(matrix: Floats, exponent: float) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 1e-14 * values[-1]) ** exponent) @ vectors.T
