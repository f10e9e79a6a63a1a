"""The keywords of `compare`, checked and kept together."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from os import PathLike
from typing import Any, Literal

import pandas as pd
import xarray as xr

from ppmle.arguments import check_choice, critical_z
from ppmle.bridge.prepared import AnyModel
from ppmle.errors import ModelError
from ppmle.inference.fit import Fit
from ppmle.inference.hypotheses.null import Hypothesis
from ppmle.inference.information.clusters import Cluster
from ppmle.inference.solution.names import VarNames
from ppmle.inference.zero_tests import Exponentiate
from ppmle.posterior.sampler import SamplerSettings

type GivenPosterior = xr.DataTree | xr.Dataset | str | PathLike | Literal[False] | None
type Shrink = bool | VarNames | Mapping[Any, Mapping[str, Any]]
type Others = Mapping[str, AnyModel | Fit]
type Keywords = Mapping[str, Any]
type Slopes = str | Sequence[str] | Mapping[str, Keywords] | None
type Contrasts = Sequence[Sequence[Keywords]] | Sequence[Keywords] | None

_SHARED = "ci_prob", "cluster"  # keywords that are the same in every table of a comparison
_LONGEST_VALUE = 120  # letters, in the call that a page prints


@dataclass(frozen=True, kw_only=True, eq=False)
class Options:
    """What is to be compared. `SamplerSettings` and `MonteCarlo` hold the other keywords."""

    posterior: GivenPosterior = None
    prior: str = "declared"
    var_names: VarNames = None
    shrink: Shrink = None
    truth: Mapping[str, Any] | None = None
    ci_prob: float = 0.95
    cluster: Cluster = None
    tests: Sequence[Hypothesis] | Hypothesis = ()
    bootstrap: str | None = None
    penalty: str | None = None
    region: Sequence[str] | None = None
    against: Others | None = None
    slopes: Slopes = None
    contrasts: Contrasts = None
    exponentiate: Exponentiate = False

    def __post_init__(self) -> None:
        critical_z(self.ci_prob)
        questions(self.slopes, self.contrasts)
        check_choice("prior", self.prior, ("declared", "flat"))
        check_choice("bootstrap", self.bootstrap, (None, "parametric", "case"))
        check_choice("penalty", self.penalty, (None, "firth"))
        if not isinstance(self.against, Mapping | None):
            raise ModelError(
                f"against is a {type(self.against).__name__}. Give a dict of models or fits by "
                "name, such as {'no trend': other}."
            )

    @property
    def approximates(self) -> bool:
        """Whether the nested approximation is to stand in for the posterior."""
        return isinstance(self.posterior, str) and self.posterior == "approximate"

    @property
    def hypotheses(self) -> list[Hypothesis]:
        one = isinstance(self.tests, str | Mapping) or callable(self.tests)
        return [self.tests] if one else list(self.tests or ())  # type: ignore[arg-type,list-item]

    @property
    def asks_for_extras(self) -> bool:
        extras = self.hypotheses, self.bootstrap, self.penalty, self.region, self.against
        return any((*extras, self.slopes, self.contrasts)) or self.cluster is not None


@dataclass(frozen=True)
class Question:
    """A call of `Fit.slopes` or `Fit.contrast`."""

    verb: Callable[..., pd.DataFrame]
    arguments: tuple[Any, ...]
    keywords: Keywords

    def __post_init__(self) -> None:
        known = list(inspect.signature(self.verb).parameters)[1 + len(self.arguments) :]
        known = [name for name in known if name not in _SHARED]
        if not isinstance(self.keywords, Mapping) or not set(self.keywords) <= set(known):
            raise ModelError(
                f"The keywords of {self} are {self.keywords!r}. Give a dict with any of "
                f"{', '.join(known)}."
            )

    def __str__(self) -> str:
        if self.verb is Fit.slopes:
            return f"the slope in {self.arguments[0]}"
        return f"the contrast of {self.arguments[0]} with {self.arguments[1]}"


def questions(slopes: Slopes, contrasts: Contrasts) -> list[Question]:
    """From the keywords of `compare`, which are checked."""
    if not isinstance(slopes, Mapping):
        slopes = {name: {} for name in ([slopes] if isinstance(slopes, str) else slopes or ())}
    found = [Question(Fit.slopes, (name,), keywords) for name, keywords in slopes.items()]
    one = isinstance(contrasts, Sequence) and contrasts and isinstance(contrasts[0], Mapping)
    for given in [contrasts] if one or isinstance(contrasts, Mapping) else contrasts or ():
        if not isinstance(given, list | tuple) or len(given) not in (2, 3):
            raise ModelError(
                f"contrasts holds {given!r}. Give pairs of settings, as in "
                "[({'treated': 1}, {'treated': 0})], each with any keywords as a third dict."
            )
        found.append(Question(Fit.contrast, tuple(given[:2]), given[2] if given[2:] else {}))
    return found


def changed_keywords(record: Options | SamplerSettings) -> dict[str, str]:
    """The fields that differ from their defaults, as Python. Bulky ones are "..."."""
    changed = {}
    for keyword in fields(record):
        value = getattr(record, keyword.name)
        text = repr(value) if isinstance(value, str | Real | list | tuple | dict | None) else "..."
        if text != repr(keyword.default) and keyword.name != "progressbar":
            changed[keyword.name] = text if len(text) < _LONGEST_VALUE else "..."
    return changed
