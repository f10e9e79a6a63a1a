"""What a comparison leaves out, and why."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto

from ppmle.errors import ConvergenceError, NotApplicable


class Rung(StrEnum):
    """The four accounts of the uncertainty, from the roughest, by the one name that each has."""

    NORMAL = "MLE's normal approximation"
    GAUSSIAN = "Gaussian at the mode"
    NESTED = "nested approximation"
    POSTERIOR = "posterior"

    @property
    def label(self) -> str:
        """As a legend or a heading has it."""
        return self[0].upper() + self[1:]


class Part(StrEnum):
    """The methods that are lined up, as `Comparison.omitted` names them."""

    MLE = "MLE"
    MAP = "MAP"
    LAPLACE = Rung.GAUSSIAN
    NESTED = Rung.NESTED
    POSTERIOR = Rung.POSTERIOR


class Topic(Enum):
    """What an omission is about, which decides where a page mentions it."""

    ESTIMATES = auto()
    DATA = auto()
    CHECKS = auto()
    LADDER = auto()
    PROFILES = auto()
    TESTS = auto()
    STANDARD_ERRORS = auto()
    EFFECTS = auto()
    MARGINAL_EFFECTS = auto()
    SHRINKAGE = auto()
    STUDY = auto()
    PREDICTIVE = auto()
    LOO = auto()
    PRIORS = auto()


@dataclass
class Omissions:
    """The reason for each thing that is left out, by its name in words."""

    reasons: dict[str, str] = field(default_factory=dict)
    topics: dict[str, Topic] = field(default_factory=dict)

    def note(self, topic: Topic, what: str, reason: str) -> None:
        self.reasons[str(what)], self.topics[str(what)] = reason, topic

    def attempt[T](self, topic: Topic, what: str, work: Callable[[], T]) -> T | None:
        """The result, or None where the method does not apply or its search fails.

        A mistake in an argument or in the data is not caught.
        """
        try:
            return work()
        except (NotApplicable, ConvergenceError) as error:
            self.note(topic, what, str(error))
            return None

    def on(self, topic: Topic) -> dict[str, str]:
        return {what: why for what, why in self.reasons.items() if self.topics[what] is topic}


def if_applicable[T](work: Callable[[], T]) -> T | None:
    """For something that nobody asked for, and that needs no word if it is absent."""
    return Omissions().attempt(Topic.ESTIMATES, "", work)


def ignores_clusters(subject: str) -> str:
    """The reason for leaving out a method that has no clustered form."""
    return f"{subject} would treat the observations as independent, and they are clustered."
