"""The errors and warnings that ppmle raises."""


class PpmleError(Exception):
    """Base of every error that names a cause which the user can act on."""


class ModelError(PpmleError, ValueError):
    """The model, or an argument, cannot mean what is asked."""


class DataError(PpmleError, ValueError):
    """The data cannot be read, or cannot have come from the model."""


class ConvergenceError(PpmleError, RuntimeError):
    """A search ended without reaching a maximum or a diagnosis."""


class FitWarning(UserWarning):
    """A fit's status is not "ok", so some of its numbers are withheld."""


class SamplingWarning(UserWarning):
    """Divergences, R-hat or the effective sample size cast doubt on posterior draws."""
