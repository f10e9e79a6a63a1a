"""Makes the states of cumulative sums and loops the latent variables, in place of their steps.

Each state depends on all the steps before it, which makes their Hessian dense, while that of the
states is banded. Each change is checked against the graph that it replaces.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.scan.op import Scan
from pytensor.tensor.extra_ops import CumOp

from ppmle.bridge.effects.rewrites.change_of_variables import Change, Changed
from ppmle.bridge.effects.rewrites.loops import unrolled
from ppmle.bridge.effects.rewrites.running_sums import centred_sum
from ppmle.bridge.effects.rewrites.summands import Example
from ppmle.numerics.objective import Floats


def centre(
    graphs: Sequence[Variable],
    terms: int,
    latents: Mapping[Variable, Floats],
    others: Mapping[Variable, Any],
) -> Changed:
    """Rewrite the recursions that the first `terms` of the graphs need, and all uses of them.

    `latents` and `others` have starting values for the graphs' inputs. Each round takes the
    recursions that do not feed one another.
    """
    result = Changed(list(graphs), {}, dict(latents))
    while True:
        change = Change(Example({**others, **result.starts}, latents))
        _rewrite(result.graphs[:terms], change)
        if not change.outputs:
            return result
        change.closed = True
        _rewrite(result.graphs[terms:], change)
        if not change.is_right(others):
            return result
        result = change.applied(result)


def _rewrite(graphs: Sequence[Variable], change: Change) -> None:
    for node in dict.fromkeys(x.owner for x in change.example.live_ancestors(graphs) if x.owner):
        loops, sums = (
            isinstance(node.op, Scan),
            isinstance(node.op, CumOp) and node.op.mode == "add",
        )
        if (loops or sums) and change.outputs.keys().isdisjoint(ancestors(node.outputs)):
            change.outputs |= (unrolled if loops else centred_sum)(node, change)
