"""Maximum likelihood for PyMC models, lined up against the posterior and shrinkage."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ppmle.errors import (
    ConvergenceError,
    DataError,
    FitWarning,
    ModelError,
    PpmleError,
    SamplingWarning,
)

if TYPE_CHECKING:
    from ppmle import shrinkage
    from ppmle.bridge.prepared import Prepared, prepare
    from ppmle.inference.bootstrap import Bootstrap
    from ppmle.inference.comparing import compare
    from ppmle.inference.comparison import Comparison
    from ppmle.inference.curves import Profile, Region
    from ppmle.inference.fit import Fit
    from ppmle.inference.fitting import fit_map, fit_mle
    from ppmle.inference.posterior import sample
    from ppmle.inference.selection import information_criteria, lr_test
    from ppmle.inference.significance import Test
    from ppmle.study.divergence import fisher_information, kl_divergence
    from ppmle.study.run import simulate
    from ppmle.study.study import Study

# Loaded on first use: PyMC, JAX and ArviZ take seconds to import.
_HOMES = {
    "Bootstrap": "ppmle.inference.bootstrap",
    "Comparison": "ppmle.inference.comparison",
    "Fit": "ppmle.inference.fit",
    "Prepared": "ppmle.bridge.prepared",
    "Profile": "ppmle.inference.curves",
    "Region": "ppmle.inference.curves",
    "Study": "ppmle.study.study",
    "Test": "ppmle.inference.significance",
    "compare": "ppmle.inference.comparing",
    "fisher_information": "ppmle.study.divergence",
    "fit_map": "ppmle.inference.fitting",
    "fit_mle": "ppmle.inference.fitting",
    "information_criteria": "ppmle.inference.selection",
    "kl_divergence": "ppmle.study.divergence",
    "lr_test": "ppmle.inference.selection",
    "prepare": "ppmle.bridge.prepared",
    "sample": "ppmle.inference.posterior",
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
