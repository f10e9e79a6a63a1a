"""White's information-matrix test, with its p-value simulated from the fitted model."""

import numpy as np

from ppmle.arguments import CHECK_REPS, MonteCarlo
from ppmle.errors import NotApplicable
from ppmle.inference.hypotheses.result import Test
from ppmle.inference.hypotheses.simulated import Stopping, simulated_test
from ppmle.inference.information.scores import score_products
from ppmle.inference.resampling.refit import refit
from ppmle.inference.resampling.replicates import Replicates, Units
from ppmle.inference.solution.budget import refit_cost
from ppmle.inference.solution.solve import Solution
from ppmle.inference.solution.status import Status
from ppmle.numerics.objective import Floats


def information_matrix_test(
    solution: Solution, monte_carlo: MonteCarlo, stopping: Stopping | None = None
) -> Test:
    """If the model is right, the variance of the score equals the observed information.

    The statistic is the sum of squared logarithms of the ratios between the two, along their
    common axes. It does not depend on how the parameters are declared.
    """
    density = solution.density
    Units.of(density, "The information-matrix test")
    if not solution.status.is_smooth_interior or density.is_penalised:
        seen = "is penalised" if solution.status == Status.OK else f"has status {solution.status!r}"
        raise NotApplicable(
            f"The information-matrix test needs a regular MLE, and this fit {seen}."
        )
    rank = int(solution.cov_factor.any(axis=0).sum())

    def ratios(products: Floats) -> np.ndarray:
        return np.linalg.eigvalsh(np.nan_to_num(products))[:, ::-1][:, :rank]

    def replicated(batch: Replicates) -> Floats:
        maxima = refit(solution, batch)
        alike = maxima.found & (maxima.cov_factor.any(axis=1).sum(axis=1) == rank)
        alike &= ~maxima.recession.any(axis=1)
        factors = np.where(alike[:, None, None], maxima.cov_factor, np.nan)
        products = score_products(density, maxima.point, factors, batch)
        # The test is refused for data whose fit is not regular, and so it is for such replicates.
        return _size(ratios(products[np.isfinite(products).all(axis=(1, 2))]))

    own = ratios(score_products(density, solution.maxima.point, solution.maxima.cov_factor))
    if not rank or own.max() < 1e-8:
        raise NotApplicable(
            "Every observation's score is zero, because the model fits each one exactly. The "
            "information-matrix test needs more observations than parameters."
        )
    if np.allclose(own, 1, rtol=0, atol=1e-7):
        raise NotApplicable(
            "The model can match the outcomes' whole distribution, as a single probability can. "
            "The information matrices then agree on any data, and there is nothing to test."
        )
    low, high = np.sqrt(np.maximum([own.min(), own.max()], 0))
    note = (
        "Over all combinations of the parameters, sandwich standard errors are "
        f"{low:.2f} to {high:.2f} times the model's own."
    )
    test = Test(
        name="Information-matrix test",
        hypothesis="the model",
        statistic=float(_size(own)[0]),
        df=None,
        p_value=np.nan,
        notes=(note,),
    )
    stopping = stopping or Stopping.of(monte_carlo, CHECK_REPS, refit_cost(density))
    return simulated_test(test, solution, replicated, monte_carlo, stopping=stopping)


def _size(ratios: Floats) -> Floats:
    # A parameter that fits its only observation exactly has a ratio of zero, in every replicate.
    return (np.log(np.maximum(ratios, 1e-6)) ** 2).sum(axis=1)
