"""What a study asks of each simulated data set, and the record of the answers."""

from dataclasses import dataclass

import numpy as np

from ppmle.bridge.density.density import Density
from ppmle.inference.information.scores import sandwich_roots
from ppmle.inference.resampling.likelihood_ratio import Truth, lr_at_truth, monotone_coordinates
from ppmle.inference.resampling.replicates import Replicates
from ppmle.inference.solution.constraints import Fixed
from ppmle.inference.solution.estimates import statuses
from ppmle.inference.solution.status import Status
from ppmle.numerics.batch import Batch
from ppmle.numerics.objective import Flags, Floats, Indices

STATUSES = tuple(Status)
_EXACT_FIT = 1e-6  # a sandwich this far below the model's SE had no residual to go on


@dataclass
class Outcome(Batch):
    """For each data set, a row of the studied entries."""

    status: np.ndarray  # positions in STATUSES
    estimate: Floats
    se: Floats
    sandwich_se: Floats
    lr: Floats  # the likelihood-ratio statistic of the true value
    rival: Floats  # (data sets, rivals, entries)


@dataclass(frozen=True, kw_only=True)
class Specification:
    """What is asked of each data set."""

    truth: Truth
    fixed: Fixed
    entries: Indices  # of the density's quantities
    varying: Flags  # for each, false if it is held or constant
    tested: Indices  # for each, the entry whose likelihood ratio it shares, or -1 for no test

    @classmethod
    def of(
        cls, density: Density, truth: Truth, fixed: Fixed, entries: Indices, most_tests: int
    ) -> "Specification":
        """Entries that determine each other, as sigma and sigma**2 do, share one test."""
        points = fixed.constrain(density, density.objective(), truth.surroundings).starts
        with np.errstate(all="ignore"):
            values, slopes = density.quantities.slopes(points)
        varying = np.nan_to_num(slopes).any(axis=(0, 2)) & ~density.quantities.constant(points)
        varying[fixed.entries] = False
        coordinates = monotone_coordinates(density, truth, fixed)
        first: dict[object, int] = {}
        tested = np.full(len(entries), -1)
        for position in np.flatnonzero(varying[entries]):
            entry = entries[position]
            twins = tuple(f"{x:.9e}" for x in values[:, entry])
            key = coordinates[entry] if coordinates[entry] >= 0 else twins
            if key in first or len(first) < most_tests:
                tested[position] = first.setdefault(key, entry)
        return cls(
            truth=truth, fixed=fixed, entries=entries, varying=varying[entries], tested=tested
        )

    @property
    def tests(self) -> Indices:
        """The entries that each need a restricted fit."""
        return np.unique(self.tested[self.tested >= 0])

    def answer(self, batch: Replicates, multistart: bool) -> tuple[Outcome, Floats]:
        """The outcome without rivals, and a factor of each data set's declared covariance."""
        density, entries, some = batch.density, self.entries, self.tested >= 0
        maxima, estimates, ratios = lr_at_truth(
            batch, self.truth, self.fixed, self.tests[:, None], multistart=multistart
        )
        lr = np.full((batch.count, len(entries)), np.nan)
        lr[:, some] = ratios[:, np.searchsorted(self.tests, self.tested[some])]
        sandwich = np.full(estimates.se.shape, np.nan)
        if density.observations.dependence is None:
            factors = sandwich_roots(
                density, maxima.point, maxima.cov_factor, batch.data, batch.batched
            )
            sandwich = np.linalg.norm(estimates.slopes @ factors, axis=2)
            sandwich[sandwich < _EXACT_FIT * estimates.se] = np.nan
        names = statuses(maxima, estimates, density.parameters)
        outcome = Outcome(
            status=(names[:, None] == STATUSES).argmax(axis=1).astype(np.int8),
            estimate=estimates.estimate[:, entries],
            se=estimates.se[:, entries],
            sandwich_se=sandwich[:, entries],
            lr=lr,
            rival=np.empty((batch.count, 0, len(entries))),
        )
        return outcome, estimates.slopes[:, entries] @ maxima.cov_factor
