"""Compares a compiled density with PyTensor's own evaluation of the model, on the whole data.

Chunks of rows, rewritten special functions and the translation to JAX are all shortcuts. Where
they change the answer, they are given up: first the chunks, and then JAX.
"""

from dataclasses import replace

import numpy as np
from pytensor.graph.traversal import ancestors

from ppmle.bridge.density.checks import misfit_of_shapes
from ppmle.bridge.density.density import Density
from ppmle.bridge.density.kernel import weighted_sum
from ppmle.bridge.density.rows import Rows
from ppmle.bridge.graph.evaluate import evaluate
from ppmle.errors import ModelError, PpmleError
from ppmle.numerics.objective import Floats

# Relative to the sum of the entries' sizes. JAX's incomplete gamma and beta have about 9 digits.
_TOLERANCE = 1e-7
_SINGLE_PRECISION_TOLERANCE = 1e-5  # PyTensor computes in 32 bits where the model declares them
_QUANTITY_TOLERANCE = 1e-6  # relative to the largest entry of a Deterministic
_OFFSETS = (1e-2, 1e-4, 1e-6)  # from the start, whose zeros would hide whatever they multiply
_UNCHUNKED = (
    "Chunks of rows did not add up to the model's own density, so the data were kept whole."
)


def verified(density: Density, start: Floats, end: Floats | None = None) -> Density:
    """`density` itself if it is right, and otherwise the same density by a more general route.

    `end` is a regular maximum, which is the best place to look. Without one, or if PyTensor can
    give no finite value there, points near the `start` serve.
    """
    rows, start = density.unpenalised.unintegrated(start)
    if density.is_marginal and end is not None:  # the effects are moved off their origin
        end = np.concatenate([end, _beside(start, _OFFSETS[0])[end.size :]])
    if rows.target.program.interpreted or _is_right(rows, start, end):
        return density
    if density.is_marginal or density.is_penalised:
        raise ModelError(
            "JAX's value of this model's density differs from PyTensor's own, and random effects "
            "and Firth's penalty need JAX's derivatives. Use ppmle.sample, which does without "
            "them, or write the model's unusual operations in another way."
        )
    if density.is_chunked:
        whole = replace(density, row_structure=Rows(), ledger=(*density.ledger, _UNCHUNKED))
        if _is_right(whole, start, end):
            return whole
    return density.interpreted("JAX's value of the density differed from PyTensor's")


def reference_terms(density: Density, point: Floats) -> list[np.ndarray]:
    """Each term's entries from the model's own graph, with nothing rewritten or compiled."""
    return evaluate([term.graph for term in density.target.terms], density.bindings(point))


def _is_right(density: Density, start: Floats, end: Floats | None) -> bool:
    undefined = False
    nearby = [_beside(start, offset) for offset in _OFFSETS]
    for point in nearby if end is None else [end, *nearby]:
        theirs = _total(density, point)
        if not np.isfinite(theirs[0]):
            continue
        ours = density.sum_of_terms(point)
        if not np.isfinite(ours):  # far in a tail, JAX may give out a little before SciPy does
            undefined = True
            continue
        return _agree(density, point, ours, *theirs) and _quantities_agree(density, point)
    return not undefined


def _beside(point: Floats, offset: float) -> Floats:
    return point + offset * np.cos(1 + 2.4 * np.arange(point.size))


def _agree(density: Density, point: Floats, ours: float, theirs: float, size: float) -> bool:
    if abs(ours - theirs) <= _TOLERANCE * (1 + size):
        return True
    # The graph as written may be the one that has lost digits, as log(1 - sigmoid(x)) does.
    graphs = ancestors([term.graph for term in density.target.terms])
    single = any(v.owner and getattr(v, "dtype", "") in ("float16", "float32") for v in graphs)
    nearby = [_total(density, point * (1 + k * 1e-10))[0] for k in range(1, 7)]
    noise = np.nan_to_num(np.abs(np.diff([theirs, *nearby], 2)).max(), nan=0.0, posinf=0.0)
    allowed = (_SINGLE_PRECISION_TOLERANCE if single else _TOLERANCE) * (1 + size) + 10 * noise
    if abs(ours - theirs) <= allowed:
        return True
    stabilised = density.interpreted("")
    terms = stabilised.target.evaluate_terms(point, stabilised.data)
    return bool(abs(ours - _weighted(density, terms)[0]) <= allowed)


def _total(density: Density, point: Floats) -> Floats:
    """PyTensor's total, and the sum of its entries' sizes."""
    try:
        return _weighted(density, reference_terms(density, point))
    except PpmleError:
        raise
    except NotImplementedError:  # an op that exists for JAX alone has nothing to answer to
        return np.full(2, np.nan)
    except (ArithmeticError, ValueError) as error:
        if "Runtime broadcasting" in str(error):  # JAX would stretch an array of length one
            raise misfit_of_shapes(error) from error
        return np.full(2, np.nan)  # outside the domain of a factorisation or a user's op


@np.errstate(all="ignore")
def _weighted(density: Density, terms: list[np.ndarray]) -> Floats:
    pairs = zip(terms, density.data.weights, strict=True)
    parts = [[weighted_sum(y, w, np) for y in (np.float64(x), np.abs(x))] for x, w in pairs]
    return np.sum(parts, axis=0, dtype=float)


def _quantities_agree(density: Density, point: Floats) -> bool:
    if not density.target.graphs.model.deterministics:
        return True
    readout = density.target.readouts[0]
    covariates = readout.program.load(density.shared)
    ours = readout.labels.split(readout.values([point[None]], covariates)[0])
    theirs = readout.program(density.space.split(point), covariates)
    with np.errstate(all="ignore"):
        return not any(
            (np.abs(a - b) > _QUANTITY_TOLERANCE * np.abs(np.float64(b)).max(initial=1e-3)).any()
            for a, b in zip(ours.values(), theirs, strict=True)
        )
