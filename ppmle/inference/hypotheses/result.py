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
    """`reps` data sets were simulated for the p-value. If none were, it is a chi-square's."""

    __test__ = False  # tells pytest that this is no test of its own

    name: str
    hypothesis: str
    statistic: float
    df: int | None  # the number of restrictions
    p_value: float
    mcse: float = 0.0  # of the p-value
    reps: int = 0
    cluster_df: int | None = None  # one less than the number of clusters, if there are any
    notes: tuple[str, ...] = ()
    fit: "Fit | None" = None  # the restarted fit, if the test came upon a higher maximum

    @classmethod
    def from_chi_square(
        cls, name: str, hypothesis: str, statistic: float, df: int, notes: tuple[str, ...] = ()
    ) -> "Test":
        p = float(chi2.sf(statistic, df))
        return cls(
            name=name,
            hypothesis=hypothesis,
            statistic=float(statistic),
            df=df,
            p_value=p,
            notes=notes,
        )

    @classmethod
    def from_clusters(
        cls,
        name: str,
        hypothesis: str,
        statistic: float,
        df: int,
        cluster_df: int,
        notes: tuple[str, ...] = (),
    ) -> "Test":
        """By Hotelling's T-squared, which for one restriction is the square of Student's t."""
        spare = cluster_df - df + 1
        p = float(fdtrc(df, spare, statistic * spare / (df * cluster_df)))
        test = cls.from_chi_square(name, hypothesis, statistic, df, notes)
        return replace(test, p_value=p, cluster_df=cluster_df)

    @property
    def reference(self) -> str:
        """Where the p-value comes from, in words."""
        if self.reps:
            return f"{self.reps:,} simulations"
        if self.cluster_df is None:
            return f"chi-square, {self.df} df"
        return f"{'F' if self.df == 1 else 'Hotelling T²'}, {self.df} and {self.cluster_df} df"

    def to_dict(self) -> dict[str, Any]:
        """Plain values that `json.dumps` accepts."""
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
