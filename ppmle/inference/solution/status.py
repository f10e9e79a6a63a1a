"""What became of a fit and of each quantity in it, and the words that users see for each."""

from enum import IntEnum, StrEnum


class Status(StrEnum):
    """What kind of maximum a search found. Each member equals, and prints as, its string.

    Saved studies store positions in this list, so its order is part of their format.
    """

    OK = "ok"
    BOUNDARY = "boundary"
    NONREGULAR = "nonregular"
    NO_FINITE_MAXIMUM = "no_finite_maximum"
    NOT_IDENTIFIED = "not_identified"
    NOT_CONVERGED = "not_converged"  # of a replicate; a fit raises ConvergenceError instead
    NOT_RUN = "not_run"  # of a replicate in a study that was interrupted

    def __repr__(self) -> str:
        return repr(self.value)

    @property
    def is_smooth_interior(self) -> bool:
        """Whether the usual large-sample theory applies to whatever the data identify."""
        return self in (Status.OK, Status.NOT_IDENTIFIED)

    @property
    def words(self) -> str:
        """What follows "the replicates are"."""
        return {
            Status.BOUNDARY: "on the boundary",
            Status.NONREGULAR: "at a jump or a kink",
            Status.NO_FINITE_MAXIMUM: "without a finite maximum",
        }.get(self, self.replace("_", " "))


class State(IntEnum):
    """What became of one quantity."""

    REGULAR = 0
    NONREGULAR_SE = 1  # smooth itself, but its spread depends on one that is not
    NONSMOOTH = 2  # at a jump, a kink or a flat top
    BOUNDARY = 3
    INFINITE = 4
    UNDETERMINED = 5

    @property
    def note(self) -> str:
        """Why a table has no standard error for it."""
        return {
            State.REGULAR: "",
            State.NONREGULAR_SE: "depends on a non-regular parameter",
            State.NONSMOOTH: "non-regular",
            State.BOUNDARY: "on the boundary",
            State.INFINITE: "no finite maximum",
            State.UNDETERMINED: "not identified",
        }[self]
