"""The outcome of a test, with its p-value from a chi-square or from simulation."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from scipy.special import fdtrc
from scipy.stats import chi2

from ppmle.formatting import format_number, format_p, json_ready
from ppmle.pickling import portable

if TYPE_CHECKING:
    from ppmle.inference.fit import Fit


@portable
@dataclass(frozen=True, kw_only=True, repr=False)
class Test:
    """The outcome of `Fit.test`, `Fit.information_matrix_test` or `lr_test`.

    Attributes
    ----------
    name, hypothesis : str
    statistic, p_value : float
    df : int or None
        The number of restrictions. None for r*, which is standard normal.
    mcse : float
        The Monte Carlo error of the p-value.
    reps : int
        The data sets that were simulated for the p-value. 0 if it is a chi-square's or an F's.
    cluster_df : float or None
        With clusters, the degrees of freedom of their covariance (Satterthwaite's).
    notes : tuple of str
        How the test was made, and why.
    fit : Fit or None
        The restarted fit, if the test came upon a higher maximum.

    Examples
    --------
    >>> import pymc as pm, ppmle
    >>> with pm.Model():
    ...     _ = pm.Normal("y", pm.Normal("mu"), 1, observed=[0.5, 1.5, 0.0, 2.0])
    ...     test = ppmle.fit_mle().test("mu = 0")
    >>> round(test.statistic, 3), round(test.p_value, 3), test.reference
    (4.0, 0.046, 'chi-square, 1 df')
    """

    __test__ = False  # tells pytest that this is no test of its own

    name: str
    hypothesis: str
    statistic: float
    df: int | None
    p_value: float
    mcse: float = 0.0
    reps: int = 0
    cluster_df: float | None = None
    notes: tuple[str, ...] = ()
    fit: "Fit | None" = None

    @property
    def reference(self) -> str:
        """Where the p-value comes from, in words."""
        if self.reps:
            return f"{self.reps:,} simulations"
        if self.df is None:
            return "standard normal"
        if self.cluster_df is None:
            return f"chi-square, {self.df} df"
        law = "F" if self.df == 1 else "Hotelling T²"
        return f"{law}, {self.df} and {round(self.cluster_df, 1):,g} df"

    def to_dict(self) -> dict[str, Any]:
        """Plain values that `json.dumps` accepts.

        Returns
        -------
        dict
        """
        return json_ready({k: v for k, v in vars(self).items() if k != "fit"})

    def __repr__(self) -> str:
        statistic, p = format_number(self.statistic), format_p(self.p_value)
        p = f"p < {p[1:]}" if p.startswith("<") else f"p = {p}"
        if self.reps:
            error = format_number(self.mcse, digits=2)
            outcome = f"{statistic}, {p} (simulated from {self.reps:,} data sets, error {error})"
        else:
            outcome = f"{statistic}, {p} ({self.reference})"
        return "\n".join([f"{self.name} of {self.hypothesis}: statistic {outcome}", *self.notes])


def asymptotic_test(
    name: str,
    hypothesis: str,
    statistic: float,
    df: int,
    notes: tuple[str, ...] = (),
    cluster_df: float | None = None,
) -> Test:
    """By the chi-square or, with clusters, by Hotelling's T-squared."""
    p = float(chi2.sf(statistic, df))
    test = Test(
        name=name, hypothesis=hypothesis, statistic=float(statistic), df=df, p_value=p, notes=notes
    )
    if cluster_df is None:
        return test
    spare = cluster_df - df + 1
    p = float(fdtrc(df, spare, statistic * spare / (df * cluster_df)))
    return replace(test, p_value=p, cluster_df=cluster_df)
