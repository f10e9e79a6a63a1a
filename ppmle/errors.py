"""The errors and warnings that ppmle raises."""


class PpmleError(Exception):
    """Base of every error that names a cause which the user can act on."""


class ModelError(PpmleError, ValueError):
    """The model, or an argument, cannot mean what is asked."""


class NotApplicable(ModelError):
    """A method that was rightly asked for does not apply to this model or this fit.

    A comparison leaves such a part out, with the reason. Any other error stops it.
    """


class DataError(PpmleError, ValueError):
    """The data cannot be read, or cannot have come from the model."""


class ConvergenceError(PpmleError, RuntimeError):
    """A search ended without reaching a maximum or a diagnosis."""


class OutputError(PpmleError, OSError):
    """An output file cannot be written."""


class FitWarning(UserWarning):
    """A fit's status is not "ok", so some of its numbers are withheld."""


class SamplingWarning(UserWarning):
    """Divergences, R-hat or the effective sample size cast doubt on posterior draws."""
