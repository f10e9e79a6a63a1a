"""The symbolic pieces of a model: its terms, transforms and initial point."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from types import MethodType
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.distributions.transforms import _default_transform
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, graph_inputs
from scipy.sparse import issparse

from ppmle.bridge.graph.evaluate import evaluate
from ppmle.errors import NotApplicable
from ppmle.runtime import chunk_threads

_PIECE = 2**24  # bytes that one thread copies at a time
_ALIGNMENT = 64  # bytes. JAX copies an array that starts anywhere else, at every call


class Graphs:
    """Graphs over unconstrained parameters and symbolic responses. The model is only read."""

    def __init__(self, model: pm.Model) -> None:
        self.model = model = as_it_stands(model)
        # These differ only in `SummedGraphs`.
        self.whole = self  # the graphs of the model as it was declared
        self.latents: tuple[Variable, ...] = ()  # the discrete variables that are summed out
        self.latent_groups: dict[str, np.ndarray] = {}  # by observed variable, each entry's group
        self.why_not_summed = ""
        self.transforms = {rv: _transform(model, rv) for rv in model.free_RVs}
        self.values = {rv: model.rvs_to_values[rv] for rv in model.free_RVs}
        self.observations = {rv: plain(model.rvs_to_values[rv]) for rv in model.observed_RVs}
        everything = model.basic_RVs + model.deterministics + model.potentials
        _refuse_random_likelihoods(everything + list(self.observations.values()))
        origins = graph_inputs(everything + list(self.observations.values()))
        arrays = [v for v in origins if hasattr(v.type, "ndim")]
        self.shared = [v for v in arrays if isinstance(v, SharedVariable)]
        self.constants = {v for v in arrays if isinstance(v, Constant)}
        self._copies: dict[Variable, Any] | None = None
        shapes = [np.shape(x) for x in evaluate(list(self.observations.values()))]
        lengths = [shape[0] for shape in shapes if shape]
        # The length that counts as "rows": data with an axis this long are taken to follow them.
        self.rows = max(lengths) if lengths else None
        self.responses = {
            rv: pt.TensorType(
                self.observations[rv].dtype,
                [None if i == 0 and 1 < n == self.rows else n for i, n in enumerate(shape)],
            )(rv.name)
            for rv, shape in zip(model.observed_RVs, shapes, strict=True)
        }
        self.inputs = {rv: plain(value).type(value.name) for rv, value in self.values.items()}

    @property
    def shares_latents(self) -> bool:
        """Whether several observed values depend on one entry of a summed-out variable."""
        groups = np.concatenate([np.empty(0), *self.latent_groups.values()], axis=None)
        return np.unique(groups).size < groups.size

    def snapshot(self) -> dict[Variable, Any]:
        """The data as they are now. PyMC copies a `pm.Data`, but only points to a plain array."""
        shared = {variable: variable.get_value(borrow=True) for variable in self.shared}
        if self._copies is None:
            self._copies = {v: _copied(v.data) for v in self.constants if v.type.ndim}
        return shared | self._copies

    def was_edited(self) -> bool:
        """Whether a plain array was changed in place. PyMC has folded some into these graphs."""
        return not all(_same(v.data, copy) for v, copy in (self._copies or {}).items())

    @cached_property
    def log_densities(self) -> dict[Variable, Variable]:
        """Each variable's elementwise log-density given its parents, with no Jacobian."""
        rvs = self.model.basic_RVs
        try:
            terms = transformed_conditional_logp(
                rvs,
                rvs_to_values=self._bound(self.responses),
                rvs_to_transforms=self.transforms,
                jacobian=False,
            )
        except (NotImplementedError, RuntimeError, ValueError) as error:
            raise NotApplicable(f"PyMC cannot derive this model's log-density: {error}") from error
        return dict(zip(rvs, map(plain, terms), strict=True))

    def declared(
        self,
        expressions: Sequence[Variable],
        *,
        on_data: bool = False,
        unwrapped: Collection[str] = (),
    ) -> list[Variable]:
        """The expressions with each random variable replaced by its value.

        The angles named in `unwrapped` are not brought back between -pi and pi.
        """
        transforms = {rv: x for rv, x in self.transforms.items() if rv.name not in unwrapped}
        values = self._bound(self.observations if on_data else self.responses)
        replaced = replace_rvs_by_values(
            list(expressions), rvs_to_values=values, rvs_to_transforms=transforms
        )
        return [plain(expression) for expression in replaced]

    def log_jacobian(self, rvs: Sequence[Variable]) -> Variable:
        """What the density of these variables gains on the unconstrained scale."""
        values = self._bound({})
        terms = [
            transform.log_jac_det(values[rv], *rv.owner.inputs).sum()
            for rv in rvs
            if (transform := self.transforms[rv]) is not None
        ]
        return sum(self.declared(terms), pt.constant(0.0, dtype="float64"))

    def initial_point(
        self, initvals: Mapping[Variable, Any], shared: Mapping[Variable, Any] | None = None
    ) -> dict[Variable, np.ndarray]:
        """PyMC's own starting values, on the unconstrained scale."""
        expressions = self._initial_graph(initvals) if initvals else self._default_initial_graph
        values = evaluate(expressions, shared, rng=np.random.default_rng(0))
        return {rv: np.asarray(x, float) for rv, x in zip(self.values, values, strict=True)}

    def at_start(
        self, expressions: Sequence[Variable], shared: Mapping[Variable, Any] | None = None
    ) -> list[np.ndarray]:
        """The values of declared expressions at the initial point."""
        start = {
            self.inputs[rv]: x if rv.dtype.startswith("float") else x.astype(rv.dtype)
            for rv, x in self.initial_point({}, shared).items()
        }
        return [np.asarray(x) for x in evaluate(expressions, {**(shared or {}), **start})]

    @cached_property
    def _default_initial_graph(self) -> list[Variable]:
        return self._initial_graph({})

    @cached_property
    def _strategies(self) -> dict[Variable, Any]:
        """Where it has no support point, PyMC draws from the prior, and warns unless asked to."""
        declared = self.model.rvs_to_initial_values
        unset = (rv for rv in self.model.free_RVs if declared.get(rv) is None)
        drawn = {rv: "prior" for rv in unset if not _has_support_point(rv)}
        return {rv: declared.get(rv) for rv in self.model.free_RVs} | drawn

    def _initial_graph(self, initvals: Mapping[Variable, Any]) -> list[Variable]:
        expressions = make_initial_point_expression(
            free_rvs=self.model.free_RVs,
            rvs_to_transforms=self.transforms,
            initval_strategies={**self._strategies, **initvals},
            return_transformed=True,
        )
        return [plain(expression) for expression in expressions]

    def _bound(self, responses: Mapping[Variable, Variable]) -> dict[Variable, Variable]:
        """Plain arrays standing for the variables, with dims where `pymc.dims` expects them."""
        bound = {}
        for rv, array in {**self.inputs, **responses}.items():
            like = self.model.rvs_to_values[rv].type
            labelled = not isinstance(like, pt.TensorType)
            bound[rv] = like.filter_variable(array) if labelled else array
        return bound


def plain(variable: Variable) -> Variable:
    """The variable as an ordinary tensor, if it is one of `pymc.dims`."""
    if isinstance(variable.type, pt.TensorType):
        return variable
    return rewrite_graph(variable.values, include=("lower_xtensor",), clone=True)


def as_it_stands(model: pm.Model) -> pm.Model:
    """The same variables in a model of their own, which later declarations do not reach."""
    frozen = object.__new__(type(model))
    for name, value in model.__getstate__().items():
        if isinstance(value, list | dict):
            value = list(value) if isinstance(value, list) else dict(value)
        elif isinstance(value, MethodType):
            value = MethodType(value.__func__, frozen)
        vars(frozen)[name] = value
    return frozen


def _copied(array: Any) -> Any:
    """A copy. That of large data is made on all cores, since fresh memory is slow to touch."""
    if issparse(array) or array.nbytes < _PIECE:
        return array.copy()
    room = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    room = room[-room.ctypes.data % _ALIGNMENT :][: array.nbytes]
    copy, pieces = room.view(array.dtype).reshape(array.shape), array.nbytes // _PIECE
    list(chunk_threads().map(np.copyto, *(np.array_split(x, pieces) for x in (copy, array))))
    return copy


def _same(array: Any, copy: Any) -> bool:
    if issparse(array):
        array, copy = array.data, copy.data
    return np.array_equal(array, copy) or np.array_equal(array, copy, equal_nan=True)


def _has_support_point(rv: Variable) -> bool:
    try:
        support_point(rv)
    except NotImplementedError:
        return False
    return True


def _refuse_random_likelihoods(variables: Sequence[Variable]) -> None:
    """Evaluated once, such a likelihood would give the fit of one arbitrary draw."""
    kinds = " ".join({type(v.owner.op).__name__ for v in ancestors(variables) if v.owner})
    if "Minibatch" in kinds:
        raise NotApplicable("The model uses pm.Minibatch, which is random. Give it the whole data.")
    if "Simulator" in kinds:
        raise NotApplicable("The model uses pm.Simulator, which has no likelihood to evaluate.")


def _transform(model: pm.Model, rv: Variable) -> Any:
    """The declared transform or, where the user switched it off, the one that keeps the support."""
    transform = model.rvs_to_transforms.get(rv)
    if transform is None and isinstance(rv.type, pt.TensorType):
        default = _default_transform(rv.owner.op, rv)
        if default is not None and default.forward(rv, *rv.owner.inputs).type == rv.type:
            return default
    return transform


def seen_entries(graphs: Graphs, name: str) -> np.ndarray | None:
    """PyMC splits a variable at its gaps: true where its array had a value. None if it has none."""
    model, stem = graphs.model, name.removesuffix("_observed")
    if f"{stem}_unobserved" not in model.named_vars:
        return None
    parts = {model[name]: np.array(1), model[f"{stem}_unobserved"]: np.array(0)}
    return np.asarray(evaluate([model[stem]], parts)[0]) == 1
