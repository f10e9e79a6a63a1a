"""Several estimators on the same estimates, scored in one loss."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ppmle.arguments import check_choice, critical_z
from ppmle.errors import ModelError, PpmleError
from ppmle.formatting import json_ready
from ppmle.progress import methods_show_progress, progress
from ppmle.shrinkage.bayes.estimator import empirical_bayes
from ppmle.shrinkage.bayes.posterior import EmpiricalBayes
from ppmle.shrinkage.estimators.stein import james_stein, ridge
from ppmle.shrinkage.estimators.threshold import hard_threshold, soft_threshold
from ppmle.shrinkage.paths import LinearPath, ShrinkagePath, ThresholdPath
from ppmle.shrinkage.problem import Problem, read_problem
from ppmle.shrinkage.result import Shrinkage
from ppmle.shrinkage.verdict import LEAST_GAIN, recommendation, verdict_sentences

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

LABELS = {
    "james_stein": "James-Stein",
    "empirical_bayes": "Empirical Bayes",
    "point_normal": "Point-normal Bayes",
    "scale_mixture": "Adaptive shrinkage",
    "npmle": "NPMLE Bayes",
    "soft_threshold": "Soft threshold",
    "hard_threshold": "Hard threshold",
    "ridge": "Ridge",
}
_FEWEST_FOR_NPMLE, _MOST_FOR_MIXTURES = 50, 100_000


@methods_show_progress
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ShrinkageComparison:
    """Several estimators on the same estimates, as `shrinkage.compare` returns them.

    Attributes
    ----------
    results : mapping of str to Shrinkage
        Each method's own result.
    truth : ndarray or None
        The true means, flat.
    omitted : mapping of str to str
        The reason of each method that refused.
    ci_prob : float
        The probability of the empirical Bayes intervals.
    target : "mean", float or array_like
        What James-Stein, ridge and the normal prior shrink towards.

    Examples
    --------
    >>> from ppmle import shrinkage
    >>> found = shrinkage.compare([3.0, -1.0, 2.0, 4.0, 0.0], 1.0, methods="james_stein")
    >>> found.results["james_stein"].method
    'Positive-part James-Stein'
    """

    results: Mapping[str, Shrinkage]
    truth: np.ndarray | None = None  # flat
    omitted: Mapping[str, str]
    ci_prob: float = 0.95
    target: Any = "mean"

    @property
    def problem(self) -> Problem:
        return next(iter(self.results.values())).problem

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        """Each method's flat estimates, the normal prior's intervals and the mixture's lfsr."""
        columns = {}
        for key, result in self.results.items():
            columns[key] = result.values
            if key == "empirical_bayes" and isinstance(result, EmpiricalBayes):
                lower, upper = result.interval(ci_prob=self.ci_prob)
                columns |= {f"{key}_lower": np.ravel(lower), f"{key}_upper": np.ravel(upper)}
            if key == "scale_mixture" and isinstance(result, EmpiricalBayes):
                columns[f"{key}_lfsr"] = np.ravel(result.lfsr)
        return columns

    def summary(self) -> "pd.DataFrame":
        """Tabulate every method's estimates.

        Returns
        -------
        DataFrame
            A row for each entry: `y`, `se`, each method's estimate, and `truth` if it is known.

        Examples
        --------
        >>> from ppmle import shrinkage
        >>> found = shrinkage.compare([3.0, -1.0, 2.0, 4.0, 0.0], 1.0, methods="james_stein")
        >>> found.summary().columns.tolist()
        ['y', 'se', 'james_stein']
        """
        import pandas as pd

        problem = self.problem
        known = {} if self.truth is None else {"truth": self.truth}
        columns = {"y": problem.y, "se": problem.noise.se} | self.columns | known
        return pd.DataFrame(columns, problem.labels.index(), copy=True)

    def risks(self) -> "pd.DataFrame":
        """Tabulate the risks in total squared error, whatever loss a guarantee is for.

        Returns
        -------
        DataFrame
            A row for each method, the MLE first: `sure`, and `loss` if the truth is known.

        Examples
        --------
        >>> from ppmle import shrinkage
        >>> found = shrinkage.compare([3.0, -1.0, 2.0, 4.0, 0.0], 1.0, methods="james_stein")
        >>> found.risks()["sure"].round(2).to_dict()
        {'mle': 5.0, 'james_stein': 4.77}
        """
        import pandas as pd

        problem = self.problem
        sure = [problem.noise.mle_risk("squared"), *(x.squared_sure for x in self.results.values())]
        table = pd.DataFrame({"sure": sure}, pd.Index(["mle", *self.results], name="method"))
        if self.truth is not None:
            estimates = [problem.y, *(x.values for x in self.results.values())]
            table["loss"] = [np.sum((x - self.truth) ** 2) for x in estimates]
        return table

    def label(self, key: str) -> str:
        """A method's name as tables and figures show it.

        Parameters
        ----------
        key : str
            A key of `results`, or "mle".

        Returns
        -------
        str

        Examples
        --------
        >>> from ppmle import shrinkage
        >>> found = shrinkage.compare([3.0, -1.0, 2.0, 4.0, 0.0], 1.0, methods="james_stein")
        >>> found.label("james_stein")
        'James-Stein'
        """
        return "MLE" if key == "mle" else LABELS.get(key, key)

    @cached_property
    def best_rule(self) -> str:
        """The key in `results` with the least SURE: the first of equals, or if none has a SURE."""
        sure = self.risks()["sure"].drop("mle")
        return str(sure.fillna(np.inf).idxmin())

    @cached_property
    def recommended(self) -> str:
        """`best_rule`, or "mle" if that is not estimated to save 2% of the MLE's risk."""
        sure = self.risks()["sure"]
        return self.best_rule if sure[self.best_rule] <= (1 - LEAST_GAIN) * sure["mle"] else "mle"

    @property
    def recommendation(self) -> str:
        """Which estimates to use, and why, in one sentence."""
        return recommendation(self)

    @cached_property
    def paths(self) -> dict[str, ShrinkagePath]:
        """The families "linear" and "threshold", that nearer to `best_rule` first.

        The `table` of each has SURE, and with the truth the true risk, at every amount.
        """
        paths = {
            "linear": LinearPath(self.problem, self.truth, self.target),
            "threshold": ThresholdPath(self.problem, self.truth),
        }
        to_zero = self.best_rule.endswith(("threshold", "point_normal", "scale_mixture"))
        return dict(reversed(paths.items())) if to_zero else paths

    @cached_property
    def verdict(self) -> str:
        """The recommendation, what the best rule does, and what that is known to gain."""
        return " ".join(verdict_sentences(self))

    def plot(self) -> "Figure":
        """Draw a line from each raw estimate to its shrunken value, by `best_rule`.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> from ppmle import shrinkage
        >>> found = shrinkage.compare([3.0, -1.0, 2.0, 4.0, 0.0], 1.0, methods="james_stein")
        >>> figure = found.plot()
        """
        from ppmle.report.shrinkage.figures import lines

        return lines(self).figure

    def plot_rules(self) -> "Figure":
        """Draw each method's estimate against the raw one.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> from ppmle import shrinkage
        >>> found = shrinkage.compare([3.0, -1.0, 2.0, 4.0, 0.0], 1.0, methods="james_stein")
        >>> figure = found.plot_rules()
        """
        from ppmle.report.shrinkage.figures import rules

        return rules(self).figure

    def to_dict(self, *, entries: bool = True) -> dict[str, Any]:
        """Plain values for `json.dumps`.

        Parameters
        ----------
        entries : bool
            Include a record for each entry.

        Returns
        -------
        dict

        Examples
        --------
        >>> from ppmle import shrinkage
        >>> found = shrinkage.compare([3.0, -1.0, 2.0, 4.0, 0.0], 1.0, methods="james_stein")
        >>> list(found.to_dict(entries=False))
        ['verdict', 'recommended', 'loss', 'methods', 'paths', 'omitted', 'ci_prob']
        """
        methods = self.risks().to_dict("index")
        for key, result in self.results.items():
            methods[key] |= {
                "name": result.method,
                "tuning": {k: x for k, x in result.tuning.items() if not np.ndim(x)},
                "guarantee": result.guarantee,
                "guarantee_loss": result.guarantee and result.loss,
                "sure_withheld": result.sure_withheld,
                "findings": result.findings,
            }
        paths = {key: x.table.reset_index().to_dict("records") for key, x in self.paths.items()}
        values: dict[str, Any] = {"verdict": self.verdict, "recommended": self.recommended}
        values |= {"loss": "squared", "methods": methods, "paths": paths}
        values |= {"omitted": dict(self.omitted), "ci_prob": self.ci_prob}
        if entries:
            table = self.summary()
            table.insert(0, "name", self.problem.labels.names(np.arange(len(table))))
            values["estimates"] = table.to_dict("records")
        return json_ready(values)

    def save(self, path: str | PathLike, *, title: str | None = None) -> Path:
        """Write a page, or a table of the estimates.

        Parameters
        ----------
        path : str or Path
            Ending in .html for one self-contained page, or .csv, .md or .tex for the estimates.
        title : str, optional
            The page's title.

        Returns
        -------
        Path

        Examples
        --------
        >>> from ppmle import shrinkage
        >>> found = shrinkage.compare([3.0, -1.0, 2.0, 4.0, 0.0], 1.0, methods="james_stein")
        >>> path = found.save("estimates.csv")
        """
        from ppmle.report.shrinkage.page import save

        return save(self, Path(path), title)

    def __repr__(self) -> str:
        from ppmle.report.page.text import as_text
        from ppmle.report.shrinkage.tables import shrinkage_blocks

        return as_text(shrinkage_blocks(self))

    def _repr_html_(self) -> str:
        from ppmle.report.page.text import as_html
        from ppmle.report.shrinkage.tables import shrinkage_blocks

        return as_html(shrinkage_blocks(self))


@progress("Shrinking")
def compare(
    y: ArrayLike,
    se: ArrayLike | None = None,
    *,
    cov: ArrayLike | None = None,
    methods: str | Iterable[str] | None = None,
    target: Any = None,
    threshold: Any = None,
    truth: ArrayLike | None = None,
    ci_prob: float = 0.95,
) -> ShrinkageComparison:
    """Shrink estimates in several ways, and line up the results and their risks.

    Parameters
    ----------
    y : array_like, Series, DataFrame or DataArray
        The estimates. Labelled arguments are matched to them by label.
    se : float or array_like, optional
        Their standard errors: one for all, or one for each entry.
    cov : array_like, optional
        Their covariance matrix, in place of `se`.
    methods : str or iterable of str, optional
        Of "james_stein", "empirical_bayes", "point_normal", "scale_mixture", "npmle",
        "soft_threshold", "hard_threshold" and "ridge". By default, all but ridge and the scale
        mixture that suit these estimates.
    target : "mean", float or array_like, optional
        For James-Stein, ridge and the normal prior, as in `james_stein`: the mean by default. The
        thresholds and the point-normal prior shrink towards zero.
    threshold : float, array_like or str, optional
        For both thresholds, in place of their own defaults.
    truth : array_like, optional
        The true means, for each method's realised loss.
    ci_prob : float
        The intervals' probability.

    Returns
    -------
    ShrinkageComparison

    Examples
    --------
    >>> from ppmle import shrinkage
    >>> list(shrinkage.compare([3.0, -1.0, 2.0, 4.0, 0.0], 1.0).results)
    ['james_stein', 'empirical_bayes', 'point_normal', 'soft_threshold', 'hard_threshold']
    """
    critical_z(ci_prob)
    target = "mean" if target is None else target
    problem = read_problem(y, se, cov)
    known = problem.true_values(truth)
    keys = _defaults(problem) if methods is None else _chosen(methods)
    estimators, results, omitted = _estimators(target, threshold), {}, {}
    for key in keys:
        try:
            results[key] = estimators[key](y, se, cov=cov)
        except PpmleError as error:
            # Neither bad input, which the first method meets, nor a bad option is a refusal.
            set_by_hand = threshold is not None and key.endswith("threshold")
            if methods is not None or not results or set_by_hand:
                raise
            omitted[LABELS[key]] = str(error)
    return ShrinkageComparison(
        results=results, truth=known, omitted=omitted, ci_prob=ci_prob, target=target
    )


def _defaults(problem: Problem) -> list[str]:
    p = problem.y.size
    mixtures = problem.noise.cov is None and p <= _MOST_FOR_MIXTURES
    unsuited = {"ridge": True, "scale_mixture": True, "point_normal": not mixtures}
    unsuited["npmle"] = not mixtures or p < _FEWEST_FOR_NPMLE
    return [key for key in LABELS if not unsuited.get(key)]


def _chosen(methods: str | Iterable[str]) -> list[str]:
    keys = [methods] if isinstance(methods, str) else list(methods)
    if not keys:
        raise ModelError("methods is empty. Name one, such as 'james_stein', or leave it out.")
    for key in keys:
        check_choice("Each method", key, tuple(LABELS))
    return list(dict.fromkeys(keys))


def _estimators(target: Any, threshold: Any) -> dict[str, Callable[..., Shrinkage]]:
    cut = {} if threshold is None else {"threshold": threshold}
    # Only the soft threshold can be tuned by SURE.
    fixed = {} if isinstance(threshold, str) and threshold == "sure" else cut
    return {
        "james_stein": partial(james_stein, target=target),
        "empirical_bayes": partial(empirical_bayes, target=target),
        "point_normal": partial(empirical_bayes, prior="point_normal"),
        "scale_mixture": partial(empirical_bayes, prior="scale_mixture"),
        "npmle": partial(empirical_bayes, prior="npmle"),
        "soft_threshold": partial(soft_threshold, **cut),
        "hard_threshold": partial(hard_threshold, **fixed),
        "ridge": partial(ridge, target=target),
    }
