"""Small questions about a PyTensor graph that many of its readers ask."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from pytensor import scalar
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise

COMPARISONS = (scalar.LT, scalar.LE, scalar.GT, scalar.GE)


def is_float(variable: Variable) -> bool:
    """Whether it is an array of floats, and so can carry a derivative."""
    return str(getattr(variable.type, "dtype", "")).startswith("float")


def scalar_op(variable: Variable) -> object:
    """The elementwise operation that made the variable, if one did.

    Reductions have a `scalar_op` too, so that attribute alone would take `x.prod()` for a scaling.
    """
    op = variable.owner and variable.owner.op
    return op.scalar_op if isinstance(op, Elemwise) else None


def downstream(sources: Iterable[Variable], outputs: Sequence[Variable]) -> set[Variable]:
    """The `sources`, and all that depends on them on the way to the `outputs`."""
    found = set(sources)
    for node in toposort(outputs):
        if not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def users_in(outputs: Sequence[Variable]) -> dict[Variable, list[Apply]]:
    """For each variable, the nodes that take it as an input."""
    users: dict[Variable, list[Apply]] = defaultdict(list)
    for node in toposort(outputs):
        for variable in node.inputs:
            users[variable].append(node)
    return users
