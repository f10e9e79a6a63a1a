"""What large-sample theory predicts: where the MLE settles, and its covariance."""

from dataclasses import dataclass

import numpy as np

from ppmle.arguments import stream
from ppmle.errors import ModelError, NotApplicable
from ppmle.inference.information.expected import expected_information
from ppmle.inference.resampling.refit import Truth
from ppmle.inference.solution.constraints import Fixed
from ppmle.inference.solution.solve import search_other_data
from ppmle.numerics.linalg import inverse_factor
from ppmle.numerics.objective import Floats, Pooled
from ppmle.numerics.optimise.local import maximise
from ppmle.study.setup.design import Design
from ppmle.study.setup.plan import largest_batch

_POOLED_SETS, _POOLED_ROWS = 4000, 2e7  # the pseudo-true value rests on whichever is less


@dataclass(frozen=True)
class NormalLimit:
    """A factor of the MLE's large-sample covariance at `n` rows, on the unconstrained scale."""

    n: int
    cov_factor: Floats | None
    error: float = 0.0  # relative, of an sd
    reason: str = ""  # why there is none

    def covariance(self, slopes: Floats, n: int) -> Floats:
        """That of quantities with these slopes, at another sample size."""
        if self.cov_factor is None:
            return np.full((len(slopes), len(slopes)), np.nan)
        factor = slopes @ self.cov_factor
        return factor @ factor.T * self.n / n


def information_limit(design: Design, truth: Truth, fixed: Fixed) -> NormalLimit:
    """The inverse of Fisher's information in the model's own data: the Cramer-Rao bound."""
    density, n = design.density, design.own_n
    if truth.on_boundary:
        return NormalLimit(n, None, reason="The true value lies on the edge of its support.")
    held = fixed.constrain(density, density.objective(), truth.point[None])
    axes = np.eye(truth.point.size)[None]
    basis = held.objective.tangent(truth.point[None], axes)[0][:, held.free[0]]
    try:
        information = expected_information(density, truth.point, basis=basis)
    except NotApplicable as refusal:
        return NormalLimit(n, None, reason=str(refusal))
    if np.isnan(factor := inverse_factor(information.value)).any():
        return NormalLimit(n, None, reason="Fisher's information is singular at the true value.")
    error = float((np.diag(information.error) / np.diag(information.value)).max() / 2)
    return NormalLimit(n, basis @ factor, error)


def pseudo_truth(
    design: Design, fixed: Fixed, start: Floats, reps: int, seed: int
) -> tuple[Truth, Floats, NormalLimit]:
    """The value nearest in KL divergence to a wrong model's data, its error, and the sandwich.

    It is the mean of the MLEs of several blocks, each of many data sets pooled.
    """
    sets = max(reps, min(_POOLED_SETS, int(_POOLED_ROWS / design.entries)), 100)
    blocks = -(-sets // largest_batch(design))
    count, size = -(-sets // blocks), design.density.space.size
    point, points, inverses, scores = start, [], [], []
    for block in range(blocks):
        objective = design.draw(count, stream(seed, 0, block)).objective
        if not block:
            first = search_other_data(design.density, Pooled(objective, 1), start, fixed).best
            point = np.where(first.recession[0] != 0, start, first.point[0])
        held = fixed.constrain(design.density, Pooled(objective, count), point[None])
        pooled = maximise(held.objective, held.starts, held.free, tolerance=1e-6)
        at_a_limit = pooled.recession.any() or pooled.null_directions.any()
        if at_a_limit or not np.isfinite(pooled.supremum[0]):
            raise ModelError(
                "The fitted model has no pseudo-true value inside its support: on data from "
                "data_from its likelihood is zero, or highest at an edge or along a ridge. Check "
                "that it allows the values that data_from draws."
            )
        point = pooled.point[0]
        points.append(point)
        factor = pooled.cov_factor[0] * (1 if pooled.regular[0] else np.nan)
        inverses.append(count * factor @ factor.T)
        axes = np.broadcast_to(np.eye(size), (count, size, size))
        scores.append(objective.derivatives(np.tile(point, (count, 1)), axes)[1])

    point = fixed.constrain(design.density, objective, np.mean(points, 0)[None]).starts[0]
    values, slopes = (x[0] for x in design.density.quantities.slopes(point[None]))
    truth, score = Truth(point, np.array(values), point), np.concatenate(scores)
    cov_factor = np.mean(inverses, axis=0) @ np.linalg.qr(score, mode="r").T / np.sqrt(len(score))
    if not np.isfinite(cov_factor).all():
        reason = "The fitted likelihood has a kink or a jump at the pseudo-true value."
        spread = np.std(np.array(points) @ slopes.T, axis=0) / np.sqrt(blocks)
        return truth, spread, NormalLimit(design.n, None, reason=reason)
    error = np.linalg.norm(slopes @ cov_factor, axis=1) / np.sqrt(len(score))
    return truth, error, NormalLimit(design.n, cov_factor, (2 * len(score)) ** -0.5)
