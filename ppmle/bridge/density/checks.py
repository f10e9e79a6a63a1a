"""Finds what is wrong with a model's data, and says where."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from pytensor import scalar
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.shape import Shape, Shape_i

from ppmle.bridge.density.density import Density
from ppmle.bridge.density.target import Term
from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.graph.indexing import READS, UPDATES
from ppmle.bridge.graph.nodes import scalar_op
from ppmle.bridge.graph.support import elementwise_conditions
from ppmle.bridge.model.families import prior_name
from ppmle.bridge.model.filled_cells import filled_from
from ppmle.bridge.model.graphs import Graphs
from ppmle.errors import DataError, ModelError, PpmleError
from ppmle.numerics.objective import Floats

_ABOUT_SHAPES = re.compile("shape|broadcast|dimension", re.IGNORECASE)


def check_responses(graphs: Graphs, responses: Sequence[np.ndarray]) -> None:
    """Refuse observed data that are empty, not finite, or were cut down to whole numbers."""
    for rv, values in zip(graphs.responses, responses, strict=True):
        if values.size == 0 and not any(x.size for x in responses):
            name = rv.name.removesuffix("_observed")
            raise DataError(f"{name} has no observed values, so there is nothing to fit.")
        source = graphs.observations[rv]
        if source.owner is not None and len(source.owner.inputs) == 1:
            values = np.asarray(evaluate(source.owner.inputs)[0])  # before a cast to integers
        if (place := _first(~np.isfinite(values))) is not None:
            raise DataError(
                f"{rv.name} has the value {values[place]} in {_row(place)}. Observed values must "
                "be finite. To mark one as missing, pass NaN in a plain array, not in pm.Data."
            )
        was_cast = values.dtype.kind == "f" and not rv.dtype.startswith("float")
        if was_cast and (place := _first(values % 1 != 0)) is not None:
            raise DataError(
                f"{rv.name} has the value {values[place]} in {_row(place)}, but its "
                f"{prior_name(rv)} distribution takes whole numbers only."
            )


def impossible_data(density: Density, point: Floats) -> DataError | ModelError:
    """Why the density is not finite at `point`, the best that a search could find."""
    target, rng = density.target, np.random.default_rng(0)
    points = [point, *(point + rng.standard_normal(point.size) for _ in range(3))]
    trials = [target.evaluate_terms(x, density.data) for x in points]
    for position, term in enumerate(target.terms):
        weight = density.data.weights[position]
        bad = np.all([~np.isfinite(trial[position]) for trial in trials], axis=0)
        if (place := _first(bad if weight is None else bad & (weight > 0))) is None:
            continue
        if error := _failed_check(density, term, point):
            return error
        if term.kind == "observed":
            rv = target.graphs.model[term.name]
            value = density.data.responses[position][place]
            seen = f"the value {value} in {_row(place)}" if place else "values"
            return DataError(
                f"{term.name} has {seen}, which its {prior_name(rv)} distribution cannot produce "
                "at any parameter value that was tried. Correct the data, choose a distribution "
                "whose support includes it, or pass initvals at which it is possible."
            )
        where = f" in {_row(place)}" if place else ""
        return ModelError(
            f"The term {term.name} is {np.asarray(trials[0][position])[place]}{where} at every "
            "parameter value that was tried. Check its data, or pass initvals that suit them."
        )
    return ModelError("The likelihood is zero at every point that was tried. Pass initvals.")


def check_predictors(density: Density) -> None:
    """Refuse NaN and infinite predictors, even where a comparison or a sigmoid would hide them.

    Infinite limits are fine: those of censoring and truncation, and any in a user's own density.
    So are a placeholder that is replaced before it is used, and the log of an exposure of zero.
    """
    sources = zip(density.target.program.sources, density.data.covariates, strict=True)
    suspects = [
        s
        for s, covariate in sources
        if covariate.dtype.kind == "f" and not np.isfinite(covariate.sum())
    ]
    for term in density.target.terms if suspects else ():
        filled = _filled(density, term, suspects)
        complete = [x for x, values in filled.items() if np.isfinite(values).all()]
        graph = set(ancestors([term.graph], blockers=complete))
        observed = term.kind == "observed"
        limits = limit_arrays(density, density.target.graphs.model[term.name]) if observed else None
        for origin in _origins([source for source in suspects if source in graph]):
            values = np.asarray(evaluate([origin], density.shared)[0], float)
            for x, later in filled.items():  # blame a cell that is left empty
                if later.shape == values.shape and origin in ancestors([x]):
                    values = later
            if _is_log_offset(origin, term.graph):
                values = np.where(np.isneginf(values), 0.0, values)
            values = np.atleast_1d(np.squeeze(values))  # PyMC may have added axes to broadcast
            may_be_infinite = (
                limits is None or origin in limits or _is_folded(density, limits, values)
            )
            if place := _first(np.isnan(values) if may_be_infinite else ~np.isfinite(values)):
                what = f"The predictor {origin.name}" if origin.name else "A predictor"
                raise DataError(
                    f"{what} of {term.name} has the value {values[place]} in {_row(place)}. "
                    "Correct it or remove that row."
                )


def _is_folded(density: Density, limits: list[Variable], values: np.ndarray) -> bool:
    """Whether the values are what PyMC has made of limits such as `switch(event, inf, time)`."""
    finite = np.isfinite(values)
    return any(
        values.size == 1 or (x.shape == values.shape and np.array_equal(x[finite], values[finite]))
        for x in density.values_of(limits)
    )


def _is_log_offset(array: Variable, term: Variable) -> bool:
    """Whether the array is only ever added to something of which the exponential is taken."""
    sums, used = {array}, False
    for node in toposort([term]):
        if sums.isdisjoint(node.inputs) or isinstance(node.op, Shape | Shape_i):
            continue
        op = scalar_op(node.outputs[0])
        if (
            isinstance(op, scalar.Add | scalar.Cast)
            or isinstance(node.op, DimShuffle | READS | UPDATES)
            or (isinstance(op, scalar.Sub) and node.inputs[1] not in sums)
        ):
            sums.update(node.outputs)
        elif isinstance(op, scalar.Exp):
            used = True
        else:
            return False
    return used


def check_indices(density: Density) -> None:
    """Refuse a code that is out of range, before any work is done on what JAX would make of it."""
    if lookups := density.target.lookups:
        try:
            evaluate(lookups, density.bindings(density.start()))
        except (np.linalg.LinAlgError, NotImplementedError):
            return  # an impossible start, or an op that exists for JAX alone


@contextmanager
def shape_errors_named() -> Iterator[None]:
    """Turns the complaints of NumPy, PyTensor and JAX about shapes into a `DataError`."""
    try:
        yield
    except (AssertionError, TypeError, ValueError) as error:
        if isinstance(error, PpmleError) or not _ABOUT_SHAPES.search(str(error)):
            raise
        raise misfit_of_shapes(error) from error


def misfit_of_shapes(complaint: Exception) -> DataError:
    """The error for arrays that cannot be combined."""
    return DataError(
        "The shapes of the model's data do not fit together. After pm.set_data, every array with "
        f"a row for each observation needs the new length. ({str(complaint).splitlines()[0]})"
    )


def _filled(density: Density, term: Term, data: list[Variable]) -> dict[Variable, np.ndarray]:
    """The arrays that are made by replacing some cells of these data, with example values."""
    if not (arrays := filled_from(data, term.graph)):
        return {}
    given = density.bindings(density.start())
    return dict(zip(arrays, map(np.asarray, evaluate(arrays, given)), strict=True))


def limit_arrays(density: Density, rv: Variable) -> list[Variable] | None:
    """The arrays that bound an observed variable, or None if any of its data might."""
    model = density.target.graphs.model
    bounds = []
    for variable in ancestors([rv], blockers=model.free_RVs):
        kind = type(variable.owner.op).__name__ if variable.owner else ""
        if "CustomDist" in kind:
            return None
        if "Censored" in kind or "Truncated" in kind:
            bounds += variable.owner.inputs[-2:]
    return _origins(bounds)


def _origins(variables: list[Variable]) -> list[Variable]:
    """The user's own arrays that these are computed from."""
    return [v for v in ancestors(variables) if v.owner is None and getattr(v.type, "ndim", 0) > 0]


def _failed_check(density: Density, term: Term, point: Floats) -> DataError | None:
    """A condition on the distribution's parameters that fails, such as `sigma > 0`."""
    given = density.bindings(point)
    for variable in ancestors([term.graph]):
        if variable.owner is None or not isinstance(variable.owner.op, CheckAndRaise):
            continue
        conditions = [c for x in variable.owner.inputs[1:] for c in elementwise_conditions(x)]
        for holds in evaluate(conditions, given):
            if (place := _first(~np.asarray(holds, bool))) is not None:
                where = f" in {_row(place)}" if np.size(holds) > 1 else ""
                return DataError(
                    f"The distribution of {term.name} needs {variable.owner.op.msg}, which fails"
                    f"{where} at every parameter value that was tried. Check the data that enter "
                    "it, or pass initvals at which it holds."
                )
    return None


def _first(flags: np.ndarray) -> tuple[int, ...] | None:
    if not np.any(flags):
        return None
    return tuple(int(i) for i in np.unravel_index(np.argmax(flags), np.shape(flags)))


def _row(place: tuple[int, ...]) -> str:
    if not place:
        return "its only entry"
    column = f", column {', '.join(map(str, place[1:]))}" if len(place) > 1 else ""
    return f"row {place[0]}{column} (counting from 0)"
