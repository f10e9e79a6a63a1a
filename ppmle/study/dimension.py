"""A demonstration that the classical theory needs p to stay fixed as n grows."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pymc as pm

from ppmle.arguments import Seed, check_count, critical_z, settle_seed, stream
from ppmle.errors import ModelError
from ppmle.files import check_writable
from ppmle.formatting import format_percent as percent
from ppmle.inference.solution.status import Status
from ppmle.numerics.objective import Floats
from ppmle.progress import methods_show_progress, progress
from ppmle.study.dispatch import Workers
from ppmle.study.result import Study
from ppmle.study.run import simulate
from ppmle.study.summaries.measures import mean, share

if TYPE_CHECKING:
    from matplotlib.figure import Figure

GROWING, FIXED = "p grows with n", "p fixed"
_SIGNAL = 5.0  # the variance of the linear predictor, whatever p is


@methods_show_progress
@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class HighDimensional:
    """Logistic regressions whose p grows with n, beside the same with p held at its first value."""

    ratio: float
    studies: dict[tuple[str, int], Study]  # by regime and n
    eigenvalues: Floats  # of the largest design's sample covariance, whose true ones are all 1
    random_seed: int
    planned: int  # replicates in all
    interrupted: bool

    def summary(self) -> pd.DataFrame:
        """For each regime and n, with Monte Carlo errors:

        `inflation`, the slope of the estimates on the true coefficients; `sd_over_se`, the real
        spread over the reported one where the truth is zero; and the Wald coverage of the rest.
        """
        rows = [_measures(study) for study in self.studies.values()]
        return pd.DataFrame(rows, pd.MultiIndex.from_tuples(self.studies, names=["regime", "n"]))

    @property
    def verdict(self) -> str:
        """What happens at the largest n of each regime, and whether the study was cut short."""
        table, said = self.summary(), []
        if self.interrupted:
            done = sum(x.failures().to_numpy().sum() for x in set(self.studies.values()))
            said.append(
                f"Interrupted after {done:,} of {self.planned:,} replicates, so this is only a "
                "part of the study."
            )
        for regime in dict.fromkeys(regime for regime, _ in self.studies):
            n, row = table.loc[regime].index[-1], table.loc[regime].iloc[-1]
            held = f"p/n held at {self.ratio:g}" if regime == GROWING else f"p held at {row['p']:g}"
            outcome = (
                f"the MLE is {row['inflation']:.2f} times the truth and 95% Wald intervals of the "
                f"non-zero coefficients cover {percent(row['coverage_wald'])}"
            )
            outcome = outcome if row["failed"] < 1 else "no replicate has a regular MLE"
            said.append(f"With {held}, at n = {n:,} {outcome}.")
        return " ".join(said)

    def plot(self) -> "Figure":
        """Inflation and coverage against n, in both regimes."""
        from ppmle.report.study.dimension import captioned_trend

        return captioned_trend(self)

    def save(self, path: str | Path) -> Path:
        """Write the page (.html)."""
        from ppmle.report.page.html import save_html
        from ppmle.report.study.dimension import dimension_page

        return save_html(dimension_page(self), check_writable(path, suffixes=[".html"]))

    def __repr__(self) -> str:
        return f"{self.verdict}\n{self.summary().filter(regex='(?<!_mcse)$').round(3)}"


@progress("Running the studies")
def high_dimensional(
    *,
    ratio: float = 0.2,
    n: int | Iterable[int] = (200, 400, 800),
    reps: int = 40,
    executor: Workers = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> HighDimensional:
    """Study logistic regression with `ratio * n` independent normal predictors at each n.

    A quarter of the coefficients are non-zero, of one size and alternating sign.

    Parameters
    ----------
    ratio : float
        p / n, between 0 and 0.3.
    n : int or list of int
    reps : int
        Data sets of each shape.
    executor, random_seed, progressbar
        As for `ppmle.simulate`.

    Returns
    -------
    HighDimensional
        With `verdict`, `summary()`, `plot()` and `save()`.

    References
    ----------
    Sur and Candes (2019), "A modern maximum-likelihood theory for high-dimensional logistic
    regression", PNAS 116.

    Examples
    --------
    >>> from ppmle.study.dimension import high_dimensional
    >>> demo = high_dimensional(n=100, reps=20, random_seed=1)
    >>> bool((demo.summary()["inflation"] > 1.2).all())
    True
    """
    if not isinstance(ratio, Real) or not 0 < ratio < 0.3:
        raise ModelError(
            f"ratio is {ratio!r}. It must lie between 0 and 0.3: beyond that the data are usually "
            "separated, and there is no MLE."
        )
    asked = n if isinstance(n, Iterable) else [n]
    sizes = sorted({check_count("n", size, int(np.ceil(4 / ratio))) for size in asked})
    if not sizes:
        raise ModelError("n is empty. Give at least one sample size, as in n=[200, 400].")
    seed, first = settle_seed(random_seed), round(ratio * sizes[0])
    shapes = {(GROWING, size): (size, round(ratio * size)) for size in sizes}
    shapes |= {(FIXED, size): (size, first) for size in sizes}
    done: dict[tuple[int, int], Study] = {}
    try:
        for shape in dict.fromkeys(shapes.values()):
            done[shape] = simulate(
                _logit(_predictors(shape, seed)),
                truth={"beta": _coefficients(shape[1])},
                reps=reps,
                lr_tests=0,
                executor=executor,
                random_seed=seed,
                progressbar=progressbar,
            )
            if done[shape].interrupted:
                break
    except KeyboardInterrupt:
        if not done:
            raise
    largest = _predictors(shapes[GROWING, sizes[-1]], seed)
    studies = {key: done[shape] for key, shape in shapes.items() if shape in done}
    return HighDimensional(
        ratio=ratio,
        studies=studies,
        eigenvalues=np.linalg.eigvalsh(largest.T @ largest / len(largest)),
        random_seed=seed,
        planned=reps * len(set(shapes.values())),
        interrupted=len(studies) < len(shapes) or any(x.interrupted for x in done.values()),
    )


def _predictors(shape: tuple[int, int], seed: int) -> Floats:
    return stream(seed, 0, *shape).standard_normal(shape)


def _coefficients(p: int) -> Floats:
    signs = np.r_[(-1.0) ** np.arange(p // 4), np.zeros(p - p // 4)]
    return signs * np.sqrt(_SIGNAL / (p // 4))


def _logit(predictors: Floats) -> pm.Model:
    with pm.Model(model=None) as model:
        beta = pm.Normal("beta", shape=predictors.shape[1])
        pm.Bernoulli("y", logit_p=predictors @ beta, observed=np.arange(len(predictors)) % 2)
    return model


def _measures(study: Study) -> dict[str, float]:
    """Each replicate gives one number, since its coefficients' errors are not independent."""
    status, truth = study.status.values[0], study.truth.to_numpy()
    ran, null = status != Status.NOT_RUN, truth == 0
    estimate, se = (study.replicates[name].values[0, ran] for name in ("estimate", "se"))
    ok, z = status[ran] == Status.OK, (estimate - truth) / se
    variance, error = mean((z[ok][:, null] ** 2).mean(axis=1))
    measured = {
        "inflation": mean(estimate[ok] @ truth / (truth @ truth)),
        "sd_over_se": (variance**0.5, error / (2 * variance**0.5)),
        "coverage_wald": mean((np.abs(z[:, ~null]) <= critical_z(0.95)).mean(axis=1)),
        "failed": share(~ok),
    }
    values = {name: value for name, (value, _) in measured.items()}
    return {"p": truth.size} | values | {f"{k}_mcse": x for k, (_, x) in measured.items()}
