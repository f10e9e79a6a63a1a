"""Further likelihood inference that a comparison or the command line is asked for."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import chi2

from ppmle.arguments import MonteCarlo
from ppmle.errors import DataError, FitWarning, ModelError, PpmleError
from ppmle.inference.fit import Fit
from ppmle.inference.fitting import fit_mle
from ppmle.inference.hypotheses.result import Test
from ppmle.inference.information.covariance import CovarianceType
from ppmle.inference.information.firth import is_customary
from ppmle.inference.intervals.bootstrap import Bootstrap
from ppmle.inference.intervals.limits import profile_at
from ppmle.inference.intervals.profile import Region
from ppmle.inference.selection import information_criteria, lr_test
from ppmle.inference.solution.status import Status
from ppmle.numerics.objective import Indices

TEST_METHODS = ("lr", "wald", "score")


@dataclass(frozen=True, kw_only=True)
class Request:
    """The keywords of `compare` that ask for more of the likelihood."""

    cluster: Any = None
    tests: Sequence[Any] = ()
    bootstrap: str | None = None
    penalty: str | None = None
    region: Sequence[str] | None = None
    against: Mapping[str, Any] = field(default_factory=dict)
    reps: int | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Supplements:
    """The answers. What was refused is in the comparison's `omitted`."""

    tests: tuple[Test, ...] = ()
    bootstrap: Bootstrap | None = None
    firth: Fit | None = None
    region: Region | None = None
    criteria: pd.DataFrame | None = None

    def tables(self, ci_prob: float) -> dict[str, pd.DataFrame]:
        """The bootstrap's summary and the information criteria, if they were asked for."""
        tables = {"bootstrap": self.bootstrap.summary(ci_prob=ci_prob)} if self.bootstrap else {}
        return tables | ({} if self.criteria is None else {"criteria": self.criteria})


def attempt[T](omitted: dict[str, str], what: str, work: Callable[[], T]) -> T | None:
    """The result, or None with the reason noted. Bad data stop everything."""
    try:
        return work()
    except DataError:
        raise
    except PpmleError as error:
        omitted[what] = str(error)
        return None


def supplement(
    fit: Fit,
    request: Request,
    omitted: dict[str, str],
    ci_prob: float,
    monte_carlo: MonteCarlo,
) -> Supplements:
    """A name or a cluster that cannot be meant raises; a method that does not apply is omitted."""
    if request.cluster is not None:
        CovarianceType.of(fit.density, None, request.cluster)
    tests = [
        t
        for h in request.tests
        for t in hypothesis_tests(fit, h, monte_carlo, omitted, cluster=request.cluster)
    ]
    region = None if request.region is None else fit.profile(request.region, ci_prob=ci_prob)
    if region is not None and not isinstance(region, Region):
        raise ModelError(f"region is {request.region!r}. It must name two entries.")
    criteria = None
    if request.against:
        criteria, ratios = against_others(fit, request.against, monte_carlo, omitted)
        tests += ratios
    drawn = firth = None
    if request.bootstrap:
        cluster = request.cluster if request.bootstrap == "case" else None
        drawn = attempt(
            omitted,
            "bootstrap",
            lambda: fit.bootstrap(request.bootstrap, cluster=cluster, **monte_carlo.keywords),
        )
    separated = fit.status == Status.NO_FINITE_MAXIMUM and not fit.solution.maxima.unbounded[0]
    if request.penalty or (separated and attempt({}, "", lambda: is_customary(fit.density))):
        noted = omitted if request.penalty else {}
        firth = attempt(noted, "Firth's estimates", lambda: fit_mle(fit.prepared, penalty="firth"))
    return Supplements(
        tests=tuple(tests), bootstrap=drawn, firth=firth, region=region, criteria=criteria
    )


def hypothesis_tests(
    fit: Fit,
    hypothesis: Any,
    monte_carlo: MonteCarlo,
    omitted: dict[str, str],
    *,
    kind: str | None = None,
    cluster: Any = None,
) -> list[Test]:
    """The likelihood-ratio, Wald and score tests, as far as each applies. Raises if none does."""
    refused: dict[str, str] = {}
    results = [
        attempt(
            refused,
            method,
            partial(
                fit.test,
                hypothesis,
                method=method,
                kind=kind,
                cluster=cluster,
                **monte_carlo.keywords,
            ),
        )
        for method in TEST_METHODS
    ]
    if not any(results):
        raise ModelError(refused["lr" if cluster is None and kind is None else "wald"])
    names = {"lr": "likelihood-ratio", "wald": "Wald", "score": "score"}
    omitted |= {f"the {names[m]} test of {hypothesis}": reason for m, reason in refused.items()}
    return [test for test in results if test is not None]


def against_others(
    fit: Fit, others: Mapping[str, Any], monte_carlo: MonteCarlo, omitted: dict[str, str]
) -> tuple[pd.DataFrame, list[Test]]:
    """AIC and BIC beside other models' or fits', and a likelihood-ratio test against each."""
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        fits = {name: x if isinstance(x, Fit) else fit_mle(x) for name, x in others.items()}
    criteria = information_criteria({"this model": fit} | fits)
    tests = []
    for name, other in fits.items():
        what = f"the likelihood-ratio test against {name}"
        if test := attempt(omitted, what, partial(lr_test, fit, other, **monte_carlo.keywords)):
            note = f"Against {name}. It is valid only if one model is a special case of the other."
            tests.append(replace(test, notes=(note, *test.notes)))
    return criteria, tests


def standard_errors(
    fit: Fit, kinds: Sequence[str], cluster: Any
) -> tuple[pd.DataFrame, dict[str, str]]:
    """A column for each kind that exists, by entry of the quantities, and why others do not."""
    refused: dict[str, str] = {}
    wanted = {kind: (kind, None) for kind in kinds}
    wanted |= {} if cluster is None else {"clustered": ("sandwich", cluster)}
    found = {
        name: attempt(
            refused, name, partial(fit.cache.covariance, CovarianceType.of(fit.density, *x))
        )
        for name, x in wanted.items()
    }
    columns = {name: x.errors(fit.solution) for name, x in found.items() if x is not None}
    return pd.DataFrame(columns), refused


def zero_tests(fit: Fit, entries: Indices) -> pd.DataFrame:
    """Wald and likelihood-ratio tests of zero, for those entries that are unbounded parameters."""
    solution, labels, graphs = (
        fit.solution,
        fit.density.quantities.labels,
        fit.density.target.graphs,
    )
    unbounded = [rv.name for rv in fit.density.space.variables if graphs.transforms[rv] is None]
    entries = entries[
        np.isin(np.array(labels.owners)[entries], unbounded) & (fit.status == Status.OK)
    ]
    z = solution.estimate[entries] / solution.se[entries]
    zeros = np.zeros((len(entries), 1))
    ratio = profile_at(solution, entries[:, None], zeros, False) if entries.size else z
    columns = {"z": z, "p_wald": chi2.sf(z**2, 1), "lr": ratio, "p_lr": chi2.sf(ratio, 1)}
    table = pd.DataFrame(columns, pd.Index([labels.entries[i] for i in entries], name="parameter"))
    return table[np.isfinite(z)]


def tests_table(tests: Sequence[Test]) -> pd.DataFrame:
    """A row for each test. `reps` is 0 where the p-value is a chi-square's."""
    columns = ["hypothesis", "name", "statistic", "df", "p_value", "mcse", "reps"]
    table = pd.DataFrame([[getattr(test, k) for k in columns] for test in tests], columns=columns)
    return table.rename(columns={"name": "test"}).astype({"df": float})
