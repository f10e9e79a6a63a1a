"""The budget, as the study imports it."""

from ppmle.inference.solution.budget import FEW_SECONDS, MULTISTART, refit_cost

__all__ = ["FEW_SECONDS", "MULTISTART", "refit_cost"]
