"""Takes all the steps of a Scan at once, with its states as the latent variables.

Each state that the loop carries needs a noise of its own, which it then determines. A loop that
carries none, as PyMC derives for the density of a series, is simply vectorised.
"""

from typing import NamedTuple

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors
from pytensor.scan.utils import ScanArgs
from pytensor.tensor.subtensor import IncSubtensor

from ppmle.bridge.effects.rewrites.change_of_variables import Change, replaced
from ppmle.bridge.effects.rewrites.linear_parts import Part, latent_of, linear_parts, product

_PURPOSE = "loop"


class _State(NamedTuple):
    """One value that a loop carries from step to step."""

    buffer: Variable  # sets the values before the first step
    taps: list[int]  # how far back each of its lags looks, as a negative number
    lags: list[Variable]  # inside the loop
    step: Variable  # likewise
    history: Variable  # the loop's output, which begins with those first values


def unrolled(node: Apply, change: Change) -> dict[Variable, Variable]:
    """New graphs for the node's outputs, or none."""
    loop, example = ScanArgs.from_node(node, clone=True), change.example
    if (states := _states(loop)) is None:
        return {}
    count, lags = int(example(loop.n_steps)), {}
    for state in states:
        for x in state.lags:
            lags[x] = pt.tensor(dtype=x.dtype, shape=(None, *x.type.shape))
            example.values[lags[x]] = example(state.history)[-count:]  # for its shape
    given = dict(zip(loop.inner_in_non_seqs, loop.outer_in_non_seqs, strict=True)) | lags
    given |= {x: y[:count] for x, y in zip(loop.inner_in_seqs, loop.outer_in_seqs, strict=True)}
    results = vectorize_graph([*(state.step for state in states), *loop.inner_out_nit_sot], given)
    if (noises := _noises(dict(enumerate(results[: len(states)])), change)) is None:
        return {}

    outputs, lagged = {}, {}
    for k, (noise, _) in noises.items():
        state, values = states[k], product(noise.factors_along(0)[0], change.new(noise.array))
        history = outputs[state.history] = pt.concatenate([state.buffer.owner.inputs[1], values])
        for x, tap in zip(state.lags, state.taps, strict=True):
            lagged[lags[x]] = history[tap - min(state.taps) :][:count]
    for k, (noise, rest) in noises.items():
        scale, varying = noise.factors_along(0)
        mean = sum((part.value for part in rest), pt.zeros(())) / product(scale)
        value, *varying = replaced([change.new(noise.array) - mean, *varying], lagged)
        start = example(states[k].history)[-count:] / example(product(scale))
        change.substitute(noise.array, _PURPOSE, value, varying, start)
    for old, new in zip(
        loop.outer_out_nit_sot, replaced(results[len(states) :], lagged), strict=True
    ):
        outputs[old] = new if new.ndim == old.ndim else pt.broadcast_to(new, example.shape(old))
    return outputs


def _states(loop: ScanArgs) -> list[_State] | None:
    """None for a loop that stops on a condition, draws at random, or is a gradient's."""
    fields = (
        [*loop.outer_in_mit_sot, *loop.outer_in_sit_sot],
        [*loop.mit_sot_in_slices, *([-1] for _ in loop.inner_in_sit_sot)],
        [*loop.inner_in_mit_sot, *([x] for x in loop.inner_in_sit_sot)],
        [*loop.inner_out_mit_sot, *loop.inner_out_sit_sot],
        [*loop.outer_out_mit_sot, *loop.outer_out_sit_sot],
    )
    states = [_State(*row) for row in zip(*fields, strict=True)]
    needed = ancestors([*(state.step for state in states), *loop.inner_out_nit_sot])
    if loop.as_while or loop.inner_in_mit_mot or not set(loop.inner_in_shared).isdisjoint(needed):
        return None
    set_up = all(x.buffer.owner and isinstance(x.buffer.owner.op, IncSubtensor) for x in states)
    return states if set_up else None


def _noises(
    steps: dict[int, Variable], change: Change
) -> dict[int, tuple[Part, list[Part]]] | None:
    """Each state's own noise and the rest of its step. Those with the fewest noises come first."""
    example, found, used = change.example, {}, set[tuple[Variable, bytes]]()
    parts = {k: linear_parts(step, example) for k, step in steps.items()}
    views = {k: [x for x in parts[k] if latent_of(x.array, example) is not None] for k in steps}
    for k in sorted(steps, key=lambda k: len(views[k])):
        for part in views[k]:
            z, places = change.places(part.array)
            fits = places.shape == example.shape(steps[k]) and change.allows(part.array, _PURPOSE)
            if fits and (place := (z, places.tobytes())) not in used:
                found[k] = part, [x for x in parts[k] if x is not part]
                used.add(place)
                break
    return found if len(found) == len(steps) else None
