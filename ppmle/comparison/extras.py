"""Further likelihood inference that a comparison or the command line is asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pandas as pd

from ppmle.arguments import MonteCarlo, muted
from ppmle.comparison.omissions import Omissions, Topic, if_applicable, ignores_clusters
from ppmle.comparison.options import Options, Others, Question, questions
from ppmle.errors import ModelError, NotApplicable
from ppmle.inference.fit import Fit
from ppmle.inference.fitting import fit_mle
from ppmle.inference.hypotheses.information_matrix import information_matrix_test
from ppmle.inference.hypotheses.null import Hypothesis
from ppmle.inference.hypotheses.result import Test
from ppmle.inference.hypotheses.simulated import Stopping
from ppmle.inference.information.covariance import CovarianceType
from ppmle.inference.information.firth import is_customary
from ppmle.inference.intervals.bootstrap import Bootstrap
from ppmle.inference.intervals.modified_root import rstar_cost
from ppmle.inference.intervals.profile import Region
from ppmle.inference.selection import information_criteria, lr_test
from ppmle.inference.solution.budget import affordable_refits
from ppmle.inference.solution.status import Status

_TEST_NAMES = {"lr": "likelihood-ratio", "wald": "Wald", "score": "score", "rstar": "r*"}
_EFFECT_COLUMNS = ["estimate", "se", "lower", "upper", "p_value"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Extras:
    """The answers. What was refused is in the comparison's `omitted`."""

    tests: tuple[Test, ...] = ()
    criteria: pd.DataFrame | None = None
    region: Region | None = None
    bootstrap: Bootstrap | None = None
    bootstrap_summary: pd.DataFrame | None = None
    firth: Fit | None = None
    marginal_effects: pd.DataFrame = field(default_factory=pd.DataFrame)

    def tables(self) -> dict[str, pd.DataFrame]:
        """The bootstrap's summary and the information criteria, where there are any."""
        tables = {"bootstrap": self.bootstrap_summary, "criteria": self.criteria}
        return {name: table for name, table in tables.items() if table is not None}

    def better_fit(self, fit: Fit) -> Fit | None:
        """A higher maximum that a test or the region came upon."""
        found = [x.fit for x in (*self.tests, self.region) if x and x.fit and x.fit is not fit]
        return max(found, key=lambda better: better.loglik, default=None)


@dataclass(frozen=True)
class Inquiry:
    """Asks things of one fit, all with one covariance type and one Monte Carlo setting."""

    fit: Fit
    covariance_type: CovarianceType
    monte_carlo: MonteCarlo
    omissions: Omissions

    def extras(self, options: Options, initvals: Mapping[str, Any] | None) -> Extras:
        """A name that cannot be meant raises. A method that does not apply is omitted."""
        tests = [test for hypothesis in options.hypotheses for test in self.tests(hypothesis)]
        criteria, ratios = self.against(options.against or {})
        region = options.region and self.omissions.attempt(
            Topic.TESTS, "the joint region", partial(self._region, options)
        )
        resampled = options.bootstrap and self.omissions.attempt(
            Topic.TESTS, "bootstrap", partial(self._bootstrap, options)
        )
        bootstrap, summary = resampled or (None, None)
        asked = questions(options.slopes, options.contrasts)
        return Extras(
            tests=(*tests, *ratios),
            criteria=criteria,
            region=region or None,
            bootstrap=bootstrap,
            bootstrap_summary=summary,
            firth=self._firth(options.penalty is not None, initvals),
            marginal_effects=self.marginal_effects(asked, options.ci_prob),
        )

    def marginal_effects(self, asked: Sequence[Question], ci_prob: float) -> pd.DataFrame:
        """A row for each average slope or contrast, with what it is an effect on."""
        shared, tables = {"ci_prob": ci_prob, "cluster": self.covariance_type.clusters}, []
        for question in asked:
            work = partial(
                question.verb, self.fit, *question.arguments, **question.keywords, **shared
            )
            if (
                table := self.omissions.attempt(Topic.MARGINAL_EFFECTS, str(question), work)
            ) is not None:
                tables.append(_labelled(table, "slope in " * (question.verb is Fit.slopes)))
        table = pd.concat(tables) if tables else pd.DataFrame(columns=_EFFECT_COLUMNS)
        repeats = zip(table.index, table.groupby(level=0).cumcount(), strict=True)
        return table.set_axis(
            pd.Index([f"{x} ({k + 1})" if k else x for x, k in repeats], name="effect")
        )

    def tests(self, hypothesis: Hypothesis) -> list[Test]:
        """The likelihood-ratio, Wald, score and r* tests, as far as each applies."""
        kind, clusters = self.covariance_type.kind, self.covariance_type.clusters
        tests: list[Test] = []
        for method, name in _TEST_NAMES.items():
            what = f"the {name} test of {hypothesis}"
            if method == "lr" and clusters is not None:
                self.omissions.note(Topic.TESTS, what, ignores_clusters("It"))
                continue
            if method == "rstar" and not self._suits_rstar(tests):
                continue
            test = partial(self.fit.test, hypothesis, method=method, kind=kind, cluster=clusters)
            with muted():  # the test's own notes and `.fit` say the same
                found = self.omissions.attempt(
                    Topic.TESTS, what, partial(test, **self.monte_carlo.keywords)
                )
            tests += [found] if found else []
        return tests

    def _suits_rstar(self, tests: list[Test]) -> bool:
        """It refines a chi-square likelihood-ratio test of one restriction, where it is cheap."""
        density = self.fit.solution.density
        plain = [x for x in tests if x.name.startswith("Likelihood") and x.df == 1 and not x.reps]
        return (
            bool(plain)
            and not self.fit.penalty
            and affordable_refits(density) > rstar_cost(density)
        )

    def model_test(self, stopping: Stopping) -> Test:
        """The information-matrix test."""
        self._require_independence()
        return information_matrix_test(self.fit.solution, self.monte_carlo, stopping)

    def residual_checks(self) -> pd.DataFrame:
        """The checks of fit. They set their own number of refits, unless none is allowed."""
        if self.covariance_type.clusters is not None:
            raise NotApplicable(ignores_clusters("Their p-values"))
        reps = 0 if self.monte_carlo.reps == 0 else None
        return self.fit.check(reps=reps, random_seed=self.monte_carlo.seed)

    def against(self, others: Others) -> tuple[pd.DataFrame | None, list[Test]]:
        """AIC and BIC beside other models' or fits', and a likelihood-ratio test against each."""
        if not others:
            return None, []
        if self.covariance_type.clusters is not None:
            reason = ignores_clusters("AIC, BIC and the likelihood ratio")
            advice = "Test the larger model's extra parameters instead."
            self.omissions.note(Topic.TESTS, "the other models", f"{reason} {advice}")
            return None, []
        with muted():  # the table gives each fit's status
            fits = {
                name: x if isinstance(x, Fit) else fit_mle(x, reml=self.fit.reml)
                for name, x in others.items()
            }
        criteria, tests = information_criteria({"this model": self.fit} | fits), []
        for name, other in fits.items():
            what = f"the likelihood-ratio test against {name}"
            ratio = partial(lr_test, self.fit, other, **self.monte_carlo.keywords)
            if test := self.omissions.attempt(Topic.TESTS, what, ratio):
                note = (
                    f"Against {name}. It is valid only if one model is a special case of the other."
                )
                tests.append(replace(test, notes=(note, *test.notes)))
        return criteria, tests

    def _require_independence(self) -> None:
        if self.covariance_type.clusters is not None:
            raise NotApplicable(ignores_clusters("It"))

    def _region(self, options: Options) -> Region:
        self._require_independence()
        names, how = options.region or (), self.monte_carlo
        region = self.fit.profile(
            names, ci_prob=options.ci_prob, reps=how.count(), random_seed=how.seed
        )
        if not isinstance(region, Region):
            raise ModelError(f"region is {names!r}. It must name two entries.")
        return region

    def _bootstrap(self, options: Options) -> tuple[Bootstrap, pd.DataFrame]:
        clusters = self.covariance_type.clusters
        drawn = self.fit.bootstrap(options.bootstrap, cluster=clusters, **self.monte_carlo.keywords)
        return drawn, drawn.summary(ci_prob=options.ci_prob)

    def _firth(self, asked: bool, initvals: Mapping[str, Any] | None) -> Fit | None:
        """It comes unasked under separation, where it is the customary remedy."""
        fit, solution = self.fit, self.fit.solution
        firth = partial(fit_mle, fit.prepared, initvals=initvals, penalty="firth")
        if asked:
            return self.omissions.attempt(Topic.TESTS, "Firth's estimates", firth)
        separated = fit.status == Status.NO_FINITE_MAXIMUM and not solution.maxima.unbounded[0]
        if separated and if_applicable(partial(is_customary, solution.density, solution.start)):
            return if_applicable(firth)
        return None


def tabulate_tests(tests: Sequence[Test]) -> pd.DataFrame:
    """A row for each test. `reps` is 0 where the p-value is not simulated."""
    columns = ["hypothesis", "name", "statistic", "df", "p_value", "mcse", "reps", "reference"]
    table = pd.DataFrame([[getattr(test, k) for k in columns] for test in tests], columns=columns)
    return table.rename(columns={"name": "test"}).astype({"df": float})


def _labelled(table: pd.DataFrame, prefix: str) -> pd.DataFrame:
    """One line of text for each row of average effects, in place of the levels of its index."""
    labels = []
    for first, *others in table.index.to_frame().astype(str).itertuples(index=False):
        where = [f"{name}={x}" for name, x in zip(table.index.names[1:], others, strict=True)]
        labels.append(", ".join([prefix + first, *where]))
    described = {"of": table.attrs["quantity"], "method": table.attrs["method"]}
    return table[_EFFECT_COLUMNS].assign(**described, note=table.get("note", "")).set_axis(labels)
