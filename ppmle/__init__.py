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

# Loaded on first use: PyMC, JAX and ArviZ take seconds to import.
_HOMES = {
    "shrinkage": "ppmle.shrinkage",
}

__all__ = [
    "ConvergenceError",
    "DataError",
    "FitWarning",
    "ModelError",
    "PpmleError",
    "SamplingWarning",
    "shrinkage",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ppmle' has no attribute {name!r}")
    module = import_module(_HOMES[name])
    return module if module.__name__ == f"ppmle.{name}" else getattr(module, name)


def __dir__() -> list[str]:
    return __all__
