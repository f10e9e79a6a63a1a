"""The next term of Laplace's expansion, which says how far the first is out.

With a Gaussian draw d, and the cubic and quartic terms C(d) and Q(d) of the log-density about its
mode, that term is E[Q] + Var[C] / 2 (Shun and McCullagh 1995). The variance is taken from the
gradient of C, whose square is a sum over the variables, so a large model needs few draws.
"""

from dataclasses import dataclass

import numpy as np

from ppmle.numerics.latent.laplace import Laplace, Sensitivity
from ppmle.numerics.latent.mode import Mode, Newton
from ppmle.numerics.latent.programs import Bound
from ppmle.numerics.objective import Floats

_SCALE = 0.2  # of the draws: small enough to leave the higher terms out


@dataclass(frozen=True, eq=False)
class SecondOrder(Laplace):
    """From `draws` antithetic pairs, at least two, which are the same at every call."""

    draws: int
    seed: int

    def _volumes(
        self, bound: Bound, newton: Newton, mode: Mode, weights: Floats | None
    ) -> tuple[Floats, Sensitivity | None]:
        rng, factor, count = np.random.default_rng(self.seed), newton.factor, self.draws
        by_part = self.structure.variables.sum
        (quartic, squares), total = np.zeros((2, *mode.found.shape)), np.zeros(mode.z.shape)
        for _ in range(count):
            standard = np.tile(rng.standard_normal(mode.z.shape[1]), (len(mode.z), 1))
            draw = _SCALE * factor.draw(standard)
            ahead, behind = bound.expand(mode.z + draw), bound.expand(mode.z - draw)
            even = (ahead.entries + behind.entries) / 2 - mode.expansion.entries
            along = by_part(draw * (ahead.gradient - behind.gradient)) / 4
            quartic += (along - self.structure.entries.sum(even)) / _SCALE**4 / count
            slope = ((ahead.gradient + behind.gradient) / 2 - mode.expansion.gradient) / _SCALE**2
            squares += by_part(slope * factor.solve(slope))
            total += slope
        # C is a linear part, whose slope is the mean one, plus a third-order Hermite polynomial.
        linear = (by_part(total * factor.solve(total)) - squares) / (count * (count - 1))
        variance = linear + (squares / count - linear) / 3
        return self.log_volumes(newton) + quartic + variance / 2, None
