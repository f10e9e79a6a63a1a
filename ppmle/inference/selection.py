"""Comparisons between fits to the same data: likelihood ratios and information criteria."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from ppmle.arguments import DEFAULT_SEED, MonteCarlo, Seed, check_choice, stream
from ppmle.bridge.effects.marginal import MarginalDensity
from ppmle.bridge.simulation.censoring import with_limits
from ppmle.errors import DataError, ModelError, NotApplicable
from ppmle.inference.fit import Fit
from ppmle.inference.hypotheses.result import Test, asymptotic_test
from ppmle.inference.hypotheses.simulated import simulated_lr_test
from ppmle.inference.resampling.refit import has_higher_maxima, refit
from ppmle.inference.resampling.replicates import (
    Replicates,
    likelihood_positions,
    map_replicates,
    simulated_batches,
    why_no_sampler,
)
from ppmle.inference.solution.budget import affordable, search_cost
from ppmle.numerics.objective import Floats
from ppmle.numerics.tolerances import LR_NOISE
from ppmle.progress import progress

_NAME = "Likelihood-ratio test"
_FEW_PILOTS, _SEARCH_SHARE = 5, 0.25  # that are searched from many starts, and their budget
_PILOTS = 24  # half of all data sets reach a boundary, so this many cannot all miss it


def information_criteria(fits: Mapping[str, Fit] | Sequence[Fit]) -> pd.DataFrame:
    """AIC and BIC of fits to the same data, with the lowest AIC first.

    Parameters
    ----------
    fits : dict or list of Fit
        Maximum-likelihood fits, by name.

    Returns
    -------
    pandas.DataFrame
        `loglik`, `n_params`, `aic`, `bic`, their differences from the lowest, `status`, and
        Akaike's `weight`: each model's share of exp(-AIC / 2).

    References
    ----------
    Akaike (1974), "A new look at the statistical model identification", IEEE Trans. AC 19.
    Schwarz (1978), "Estimating the dimension of a model", Annals of Statistics 6.

    Examples
    --------
    >>> import pymc as pm, ppmle
    >>> with pm.Model():
    ...     mu = pm.Normal("mu")
    ...     _ = pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=[0.5, 1.5, 0.0, 2.0])
    ...     fits = {"zero": ppmle.fit_mle(fixed={"mu": 0}), "free": ppmle.fit_mle()}
    >>> ppmle.information_criteria(fits)["delta_aic"].round(2).to_dict()
    {'free': 0.0, 'zero': 1.82}
    """
    if not isinstance(fits, Mapping):
        given = fits if isinstance(fits, Sequence) else [fits]
        fits = {f"fit {i + 1}": fit for i, fit in enumerate(given)}
    if not fits:
        raise ModelError("fits is empty. Give a dict of fits by name.")
    _check_comparable(fits)
    names = ("loglik", "n_params", "aic", "bic", "status")
    rows = [{name: getattr(fit, name) for name in names} for fit in fits.values()]
    table = pd.DataFrame(rows, index=pd.Index(list(fits), name="model", tupleize_cols=False))
    for criterion in ("aic", "bic"):
        table[f"delta_{criterion}"] = table[criterion] - table[criterion].min()
    table["weight"] = np.exp(-table["delta_aic"] / 2) / np.exp(-table["delta_aic"] / 2).sum()
    order = ["loglik", "n_params", "aic", "delta_aic", "weight", "bic", "delta_bic", "status"]
    return table[order].sort_values("aic", kind="stable")


@progress("Testing")
def lr_test(
    first: Fit,
    second: Fit,
    *,
    simulate: bool | None = None,
    reps: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Test:
    """Test the fit with fewer parameters against the other, of which it is a special case.

    Both are refitted to a few data sets drawn from the smaller. If that shows it to lie on the
    larger's boundary, or to leave a parameter without meaning, the p-value is simulated.

    Parameters
    ----------
    first, second : Fit
        Maximum-likelihood fits to the same data, in either order.
    simulate : bool, optional
        True simulates the p-value regardless, and False reads it from the chi-square.
    reps : int, optional
        Simulated data sets. By default it stops once the answer is clear, and at 2,000, or at
        199 where each needs a search from many starts.
    random_seed : int or numpy.random.Generator, optional
    progressbar : bool

    Returns
    -------
    Test

    References
    ----------
    Wilks (1938), Annals of Mathematical Statistics 9.
    McLachlan (1987), "On bootstrapping the likelihood ratio test statistic for the number of
    components in a normal mixture", Applied Statistics 36.

    Examples
    --------
    >>> import pymc as pm, ppmle
    >>> with pm.Model():
    ...     mu = pm.Normal("mu")
    ...     _ = pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=[0.5, 1.5, 0.0, 2.0])
    ...     test = ppmle.lr_test(ppmle.fit_mle(fixed={"mu": 0}), ppmle.fit_mle())
    >>> round(test.statistic, 2), test.df
    (3.82, 1)
    """
    check_choice("simulate", simulate, (None, True, False))
    monte_carlo = MonteCarlo.of(reps, random_seed, progressbar)
    _check_comparable({"the first fit": first, "the second fit": second})
    small, large = sorted((first, second), key=lambda fit: fit.n_params)
    df, statistic = large.n_params - small.n_params, 2 * (large.loglik - small.loglik)
    if not df or statistic < -LR_NOISE:
        raise _not_nested(
            f"one has {small.n_params} parameters and log-likelihood {small.loglik:.6g}, the other "
            f"{large.n_params} and {large.loglik:.6g}"
        )
    text = f"the smaller model ({small.n_params} against {large.n_params} parameters)"
    statistic, reason = max(statistic, 0.0), None
    asymptotic = partial(asymptotic_test, _NAME, text, statistic, df)
    if simulate is None:
        why = why_no_sampler(small.solution.density, small.solution.point)
        if why := why or why_no_sampler(large.solution.density, large.solution.point):
            if small.status.is_smooth_interior and large.status.is_smooth_interior:
                note = "That the smaller model is nested, and off the boundary, is not checked."
                return asymptotic((f"{note} {why}",))
            raise NotApplicable(
                f"A fit is not regular, so the p-value has to be simulated. {why} "
                "simulate=False reads it from the chi-square regardless."
            )
        reason = _irregularity(small, large)
    if not simulate and reason is None:
        return asymptotic()
    test = asymptotic((f"The p-value is simulated because {reason}.",) if reason else ())
    return simulated_lr_test(
        test,
        small.solution,
        large.solution,
        monte_carlo,
        may_lose_parameters=df > 1,
        as_seen_by_full=partial(_as_seen_by, large),
    )


def _irregularity(small: Fit, large: Fit) -> str | None:
    """Why the ratio is no chi-square, judged from both models' fits to data from the smaller."""
    own_ridges = large.solution.maxima.null_directions.any(axis=1).sum()

    def pilot(batch: Replicates) -> tuple[Floats, np.ndarray]:
        held, best = refit(small.solution, batch), refit(large.solution, _as_seen_by(large, batch))
        odd = ~best.found | best.recession.any(axis=1) | best.nonsmooth.any(axis=1)
        odd |= best.null_directions.any(axis=1).sum(axis=1) > own_ridges
        return np.where(odd, 0.0, 2 * (best.value - held.value)), odd

    def draw(count: int) -> Iterator[Replicates]:
        return simulated_batches(
            small.solution.density, small.solution.point, count, stream(DEFAULT_SEED)
        )

    gains, odd = map_replicates(pilot, draw(_PILOTS))
    if np.mean(gains < -LR_NOISE) > 0.25:
        raise _not_nested("the larger fits worse than the smaller on data that the smaller draws")
    for fit in (small, large):
        if not fit.status.is_smooth_interior:
            return f"one fit's status is {fit.status!r}"
    if odd.sum() >= 2:
        return "the smaller model lies on a boundary or a ridge of the larger"
    # A parameter without meaning, such as a frequency or a spare component's mean, can have a
    # regular maximum anywhere. Data that the larger model fits well need not show that.
    solution, few = large.solution, affordable(search_cost(large.solution.density), _SEARCH_SHARE)
    count = _PILOTS if solution.search.other_maxima else int(np.clip(few, 1, _FEW_PILOTS))
    batch = _as_seen_by(large, next(draw(count)))
    if has_higher_maxima(batch, solution.start, solution.fixed, refit(solution, batch).value):
        return "the larger model's maximum has no one place in data that the smaller draws"
    return None


def _as_seen_by(fit: Fit, batch: Replicates) -> Replicates:
    """The same responses, with this fit's predictors."""
    own = next(
        simulated_batches(fit.solution.density, fit.solution.point, 1, np.random.default_rng(0))
    )
    order = _matching(fit.solution.density.data.responses, batch.density.data.responses)
    assert order is not None
    responses = tuple(
        batch.data.responses[i].reshape(batch.count, *like.shape[1:]).astype(like.dtype)
        for i, like in zip(order, own.data.responses, strict=True)
    )
    data = with_limits(own.density, own.data._replace(responses=responses), own.batched)
    return Replicates(own.density, batch.count, *data)


def _matching(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> list[int] | None:
    """For each of our responses the place of an equal one, if they all pair off."""
    order: list[int] = []
    for y in ours:
        equal = (i for i, z in enumerate(theirs) if np.array_equal(np.ravel(y), np.ravel(z)))
        order += [i for i in equal if i not in order][:1]
    return order if len(order) == len(ours) == len(theirs) else None


def _check_comparable(fits: Mapping[str, Fit]) -> None:
    for name, fit in fits.items():
        if not isinstance(fit, Fit):
            raise ModelError(f"{name} is a {type(fit).__name__}. Pass what ppmle.fit_mle returns.")
        if fit.method != "MLE" or fit.penalty or not np.isfinite(fit.loglik):
            seen = "is penalised" if fit.penalty else "is a MAP" if fit.method == "MAP" else ""
            raise NotApplicable(
                f"{name} {seen or 'has an unbounded likelihood'}, and only maximised likelihoods "
                "can be compared. Use fit_mle, or fit.test for a penalised fit."
            )
    (base_name, base), *others = fits.items()
    for name, fit in others:
        if difference := _difference(base, fit):
            raise DataError(
                f"{base_name} and {name} are not fits to the same data: {difference}. Their "
                "likelihoods cannot be compared. Fit both to the same rows and the same response."
            )
        if (base.reml or fit.reml) and not _same_coefficients(base, fit):
            seen = "have different coefficients" if base.reml == fit.reml else "are not both REML"
            raise NotApplicable(
                f"{base_name} and {name} {seen}, and restricted likelihoods can be compared only "
                "between REML fits with the same coefficients. Fit both without reml."
            )


def _same_coefficients(*fits: Fit) -> bool:
    densities = [fit.solution.density for fit in fits]
    a, b = (x.coefficients if isinstance(x, MarginalDensity) else None for x in densities)
    return a is not None and b is not None and a.match(b)


def _difference(a: Fit, b: Fit) -> str | None:
    if a.n_obs != b.n_obs and not np.isnan(a.n_obs + b.n_obs):
        return f"they have {a.n_obs:,} and {b.n_obs:,} observations"
    ours, theirs = a.solution.density.data.responses, b.solution.density.data.responses
    if not ours or not theirs:  # a Potential does not say which of its inputs is the response
        return None
    order = _matching(ours, theirs)
    if order is None:
        return "their observed values differ"
    if any(x.dtype.kind != theirs[i].dtype.kind for x, i in zip(ours, order, strict=True)):
        return "one gives the values probabilities and the other densities"
    return "their weights differ" if _matching(_weights(a), _weights(b)) is None else None


def _weights(fit: Fit) -> list[np.ndarray]:
    """Those of the likelihood's terms, where they are not all one."""
    density = fit.solution.density
    weights = (density.data.weights[i] for i in likelihood_positions(density))
    return [w.ravel() for w in weights if w is not None and (w != 1).any()]


def _not_nested(evidence: str) -> NotApplicable:
    return NotApplicable(
        f"Neither model is a special case of the other: {evidence}. Compare them with "
        "ppmle.information_criteria, or refit the larger from the smaller's estimates."
    )
