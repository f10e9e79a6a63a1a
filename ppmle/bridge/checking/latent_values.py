"""One draw of a model's latent variables, given its parameters and the data.

If the model is right, the data and this draw are together a draw from the model. So, unlike
residuals at the effects' modes, those at the draw are independent and have their nominal spread
(Waagepetersen 2006, Scandinavian Journal of Statistics 33, 721-731).
"""

from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from ppmle.bridge.density.density import Density
from ppmle.bridge.discrete.conditional import draw_latents
from ppmle.bridge.effects.marginal import MarginalDensity
from ppmle.bridge.graph.evaluate import evaluate
from ppmle.errors import NotApplicable
from ppmle.numerics.objective import Floats

type Given = dict[Variable, Any]

_PAIRS = 8  # of antithetic directions, along which the effects' skew is measured
_STEP = 0.01  # of a draw, for third derivatives by differences


def with_latents(density: Density, point: Floats, rng: np.random.Generator) -> Given:
    """Values for all the inputs of the declared model, with any latent variables drawn."""
    density = density.unrestricted if isinstance(density, MarginalDensity) else density
    graphs, effects = density.target.graphs, {}
    if isinstance(density, MarginalDensity):
        joint, declared = density.joint, density.target.joint.declared_inputs
        drawn = _draw_effects(density, point, rng)[: joint.space.size - point.size]
        density, point = joint, np.concatenate([point, drawn])
        values = evaluate(list(declared.values()), joint.bindings(point))
        effects = {graphs.inputs[rv]: x for rv, x in zip(declared, values, strict=True)}
    if effects and graphs.latents:
        raise NotApplicable(
            "Residuals need one joint draw of the random effects and the discrete latent "
            "variables, and ppmle draws only one kind or the other."
        )
    latents = draw_latents(density, point[None, None], rng)
    discrete = {graphs.whole.inputs[rv]: np.asarray(x[0, 0]) for rv, x in latents.items()}
    return density.bindings(point) | effects | discrete


@np.errstate(all="ignore")
def _draw_effects(density: MarginalDensity, point: Floats, rng: np.random.Generator) -> Floats:
    """From Laplace's Gaussian, moved from the mode to the mean by the third derivatives.

    The mode is a little off in each group, and a sum over many groups would show that.
    """
    objective = density.objective()
    mode = objective.mode(point)
    if not mode.found.all():
        raise NotApplicable("The random effects have no conditional mode at this fit.")
    factor = objective.workspaces.solver(objective.integral.structure, objective.width).factor
    expand = objective.bind(np.tile(point, (objective.width, 1))).expand
    bends = []
    for _ in range(-(-_PAIRS // objective.width)):
        step = _STEP * factor.draw(rng.standard_normal(mode.z.shape))
        both = expand(mode.z + step).gradient + expand(mode.z - step).gradient
        bends.append(factor.solve(both - 2 * mode.expansion.gradient) / (2 * _STEP**2))
    shift = np.nan_to_num(np.mean(bends, axis=(0, 1)))
    return (mode.z + mode.step + factor.draw(rng.standard_normal(mode.z.shape)))[0] + shift
