"""The independent observations of a likelihood: what is resampled, and what has its own score."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from ppmle.bridge.density.density import Density
from ppmle.bridge.density.target import LIKELIHOOD_KINDS
from ppmle.errors import NotApplicable
from ppmle.numerics.objective import Floats


@dataclass(frozen=True)
class Units:
    """Which of a kernel's terms hold the observations. Their entries are laid end to end."""

    positions: tuple[int, ...]
    paired: bool  # the terms describe the same observations, so they are added instead

    @classmethod
    def of(cls, density: Density, purpose: str = "This") -> "Units":
        """Refuses, on behalf of `purpose`, a likelihood that does not divide into observations."""
        if reason := density.observations.inseparable:
            advice = (
                "Use a method that rests on the model alone, such as the parametric bootstrap."
                if density.is_marginal
                else "Write the likelihood with one term for each observation (for a series, each "
                "value given those before it), or use a method that rests on the model alone."
            )
            raise NotApplicable(
                f"{purpose} needs each observation's own term of the likelihood, but {reason}. "
                + advice
            )
        positions = likelihood_positions(density)
        first, *others = (density.data.weights[i] for i in positions)
        alike = all(np.array_equal(first, other) for other in others)
        return cls(positions, density.observations.paired and alike)

    def gather(self, terms: list[Any], arrays: Any = jnp) -> Any:
        """One entry for each observation."""
        parts = [arrays.ravel(terms[i]) for i in self.positions]
        return sum(parts[1:], parts[0]) if self.paired else arrays.concatenate(parts)

    def spread(self, values: Any, shapes: Any, arrays: Any = np) -> Any:
        """Something given for each term, such as its weights, as an entry for each observation."""
        parts = [
            arrays.broadcast_to(1.0 if values[i] is None else values[i], shapes[i]).ravel()
            for i in self.positions[: 1 if self.paired else None]
        ]
        return arrays.concatenate(parts)

    def weights(self, density: Density) -> Floats:
        return self.spread(density.data.weights, density.term_shapes)

    def scatter(self, values: Floats, shapes: Any) -> dict[int, Floats]:
        """The reverse of `spread`, for a batch of rows of values."""
        parts, start = {}, 0
        for i in self.positions:
            size = int(np.prod(shapes[i]))
            parts[i] = values[:, start : start + size].reshape(len(values), *shapes[i])
            start += 0 if self.paired else size
        return parts


def likelihood_positions(density: Density) -> tuple[int, ...]:
    """The places of the likelihood's terms among all of a density's."""
    return tuple(i for i, term in enumerate(density.target.terms) if term.kind in LIKELIHOOD_KINDS)
