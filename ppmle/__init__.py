"""Maximum likelihood for PyMC models, lined up against the posterior and shrinkage."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ppmle.errors import (
    ConvergenceError,
    DataError,
    FitWarning,
    ModelError,
    NotApplicable,
    OutputError,
    PpmleError,
    SamplingWarning,
)

if TYPE_CHECKING:
    from ppmle import shrinkage
    from ppmle.bridge.prepared import Prepared, prepare
    from ppmle.comparison.result import Comparison
    from ppmle.comparison.run import compare
    from ppmle.inference.fit import Fit
    from ppmle.inference.fitting import fit_map, fit_mle
    from ppmle.inference.hypotheses.result import Test
    from ppmle.inference.intervals.bootstrap import Bootstrap
    from ppmle.inference.intervals.profile import Profile, Region
    from ppmle.inference.selection import information_criteria, lr_test
    from ppmle.posterior.run import sample
    from ppmle.study.divergence import fisher_information, kl_divergence
    from ppmle.study.result import Study
    from ppmle.study.run import simulate

# Loaded on first use: PyMC, JAX and ArviZ take seconds to import.
_HOMES = {
    "Bootstrap": "ppmle.inference.intervals.bootstrap",
    "Comparison": "ppmle.comparison.result",
    "Fit": "ppmle.inference.fit",
    "Prepared": "ppmle.bridge.prepared",
    "Profile": "ppmle.inference.intervals.profile",
    "Region": "ppmle.inference.intervals.profile",
    "Study": "ppmle.study.result",
    "Test": "ppmle.inference.hypotheses.result",
    "compare": "ppmle.comparison.run",
    "fisher_information": "ppmle.study.divergence",
    "fit_map": "ppmle.inference.fitting",
    "fit_mle": "ppmle.inference.fitting",
    "information_criteria": "ppmle.inference.selection",
    "kl_divergence": "ppmle.study.divergence",
    "lr_test": "ppmle.inference.selection",
    "prepare": "ppmle.bridge.prepared",
    "sample": "ppmle.posterior.run",
    "shrinkage": "ppmle.shrinkage",
    "simulate": "ppmle.study.run",
}

__all__ = [
    "Bootstrap",
    "Comparison",
    "ConvergenceError",
    "DataError",
    "Fit",
    "FitWarning",
    "ModelError",
    "NotApplicable",
    "OutputError",
    "PpmleError",
    "Prepared",
    "Profile",
    "Region",
    "SamplingWarning",
    "Study",
    "Test",
    "compare",
    "fisher_information",
    "fit_map",
    "fit_mle",
    "information_criteria",
    "kl_divergence",
    "lr_test",
    "prepare",
    "sample",
    "shrinkage",
    "simulate",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ppmle' has no attribute {name!r}")
    module = import_module(_HOMES[name])
    return module if module.__name__ == f"ppmle.{name}" else getattr(module, name)


def __dir__() -> list[str]:
    return __all__
