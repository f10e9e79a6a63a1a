"""Where the parameters lie in a small sample, for a prediction interval.

A Gaussian around the MLE takes a scale too small and too well known, so that a 95% interval from a
line through ten points covers 90%. Averaging over the likelihood itself, taken as a density on the
unconstrained scale, gives Student's interval in a normal regression (Severini, Mukerjee and Ghosh
2002, Biometrika 89, 952-957). Its mean and covariance are found here by importance sampling.
"""

import numpy as np
from scipy.special import chdtri, ndtr, softmax

from ppmle.bridge.effects.marginal import MarginalDensity
from ppmle.inference.information.covariance import regular_basis
from ppmle.inference.solution.solve import Solution
from ppmle.numerics.normal_rules import sobol_rule
from ppmle.numerics.objective import Floats

_ENOUGH_ROWS = 200  # for each parameter; the limits would then move by a quarter of a percent
_MOST_PARAMETERS = 50  # beyond this the points are too few to give a covariance
_POINTS, _MOST_ROUNDS = 4096, 8
_LEAST_DF = 4  # of the t proposal, whose tails must be longer than the likelihood's
_LEAST_EFFICIENCY = 0.15  # weights that stay below this show a plateau or a ridge, with no mean


@np.errstate(all="ignore")
def likelihood_moments(solution: Solution) -> tuple[Floats, Floats] | None:
    """The mean's offset from the estimate, and a factor of the covariance. None if not needed.

    Nor is there any with random effects, where the likelihood stays level as a spread vanishes.
    """
    density, basis = solution.density, regular_basis(solution)
    density = density.unrestricted if isinstance(density, MarginalDensity) else density
    size, count = basis.shape[1], density.observations.count or 0
    if density.is_marginal or density.is_penalised or not solution.maxima.regular[0]:
        return None
    if not 0 < size <= _MOST_PARAMETERS or not size < count < _ENOUGH_ROWS * size:
        return None
    objective = solution.constrain(density.objective(), solution.point[None]).objective
    normal, df = sobol_rule(size + 1, _POINTS).nodes, _LEAST_DF + size
    standard = normal[:, 1:] / np.sqrt(chdtri(df, ndtr(normal[:, :1])) / df)
    log_proposal = -(df + size) / 2 * np.log1p(np.vecdot(standard, standard) / df)
    mean, root, settled = np.zeros(size), np.eye(size), 0
    for _ in range(_MOST_ROUNDS):
        moves = mean + standard @ root.T
        heights = objective.value(solution.point + moves @ basis.T)
        log_ratios = np.where(np.isfinite(heights), heights, -np.inf) - log_proposal
        # While a few points have all the weight, the proposal moves only part of the way.
        tempered = (softmax(log_ratios / 2**k) for k in range(6))
        usable = ((k, x) for k, x in enumerate(tempered) if x @ x * _POINTS < 1 / _LEAST_EFFICIENCY)
        halvings, weights = next(usable, (0, None))
        if weights is None:
            return None
        mean = weights @ moves
        root = np.linalg.cholesky((moves - mean).T * weights @ (moves - mean))
        if (settled := (settled + 1) * (not halvings)) == 2:
            return basis @ mean, basis @ root
    return None
