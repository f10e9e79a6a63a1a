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
    from ppmle.inference.fit import Fit
    from ppmle.inference.fitting import fit_map, fit_mle

# Loaded on first use: PyMC, JAX and ArviZ take seconds to import.
_HOMES = {
    "Fit": "ppmle.inference.fit",
    "Prepared": "ppmle.bridge.prepared",
    "fit_map": "ppmle.inference.fitting",
    "fit_mle": "ppmle.inference.fitting",
    "prepare": "ppmle.bridge.prepared",
    "shrinkage": "ppmle.shrinkage",
}

__all__ = [
    "ConvergenceError",
    "DataError",
    "Fit",
    "FitWarning",
    "ModelError",
    "PpmleError",
    "Prepared",
    "SamplingWarning",
    "fit_map",
    "fit_mle",
    "prepare",
    "shrinkage",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ppmle' has no attribute {name!r}")
    module = import_module(_HOMES[name])
    return module if module.__name__ == f"ppmle.{name}" else getattr(module, name)


def __dir__() -> list[str]:
    return __all__
