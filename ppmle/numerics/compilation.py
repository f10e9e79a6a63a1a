"""Compiles JAX functions so that equal programs share their machine code.

`jax.jit` keeps code for each function object, so a model built again on other data would compile
again, and pin a few hundred memory maps for as long as its fit is kept. Here code is looked up by
the text of the lowered program, in a store of bounded size.
"""

import hashlib
import re
import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from ppmle.errors import PpmleError
from ppmle.numerics import program_store
from ppmle.progress import stage
from ppmle.runtime import float64_on_every_thread, jax_settings

# JAX has no class for this error, and words it differently for each operation.
_NO_DERIVATIVE = re.compile(r"differentia|derivative|gradient|autodiff|\bJVP\b", re.IGNORECASE)
_LEVEL = "xla_backend_optimization_level"
# Each of that library's kernels queues tasks for XLA's threads. While all of those are busy in long
# loops, as with a sampler's chains, none is taken off the queue, and it grows by gigabytes.
_WITHOUT_YNNPACK: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": ""}
# A sum in stages is several kernels to compile. Only a long one needs that to keep its digits.
_SUMS_IN_STAGES = "tree_reduction_rewriter"
_LOOPS_OVER_CORES = "cpu-parallel-task-assigner"
MANY_CALLS, SOME_CALLS = 10_000, 400  # about how often a program will run
_FEW_OPERATIONS = 5e8  # over all calls: optimising would take longer than it saves
_A_TRANSCENDENTAL = 12  # operations
_LONG_AXIS = 4096  # wide vectors run such an axis 40% faster. A short one they only unroll, slowly


class NoDerivativeError(Exception):
    """A function asks for a derivative that JAX does not have, as of a Python callback."""


@contextmanager
def missing_derivatives_named() -> Iterator[None]:
    """Raise `NoDerivativeError` for JAX's ways of saying so, and let any other error pass."""
    try:
        yield
    except (NotImplementedError, TypeError, ValueError) as error:
        if _NO_DERIVATIVE.search(str(error)) and not isinstance(error, PpmleError):
            raise NoDerivativeError(str(error).splitlines()[0]) from error
        raise


class _Lowering(NamedTuple):
    key: str
    outputs: Any  # the tree structure of the results
    calls_back: bool


class Compiled:
    """Like `jax.jit(function)`, for positional arguments that are trees of arrays.

    A program is not optimised, which compiles sooner, if `calls` is zero or it has little
    arithmetic in all the calls that are expected of it. `one_core` is for calls that fill the cores
    side by side.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        calls: int = MANY_CALLS,
        one_core: bool = False,
    ) -> None:
        self._function, self._calls = function, calls
        self._one_core = one_core
        self._lowerings: dict[Any, _Lowering] = {}
        # Programs that are being compiled, so that a call meanwhile traces nothing.
        self._awaiting: dict[Any, jax.stages.Lowered] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Compiled, calls=self._calls, one_core=self._one_core), (self._function,)

    def __call__(self, *arguments: Any) -> Any:
        arrays, structure = jax.tree.flatten(arguments)
        if any(isinstance(x, jax.core.Tracer) for x in arrays):
            return self._function(*arguments)
        with jax_settings():
            lowering, build = self._find(arrays, structure)
            if lowering.calls_back:
                float64_on_every_thread()
            code = program_store.in_memory(lowering.key) or _awaited(build)
            return jax.tree.unflatten(lowering.outputs, code(*arrays))

    def compile_aside(self, *arguments: Any) -> Future:
        """Trace now, so that errors are raised here, and compile on another thread."""
        with jax_settings():
            build = self._find(*jax.tree.flatten(arguments))[1]

        def compile() -> "Compiled":
            build()
            return self

        return _on_a_thread(compile)

    def _find(self, arrays: list[Any], structure: Any) -> tuple[_Lowering, Callable[[], Any]]:
        """The program for these arguments, and a function that gives its machine code."""
        types = ((x.shape, x.dtype) if hasattr(x, "shape") else type(x) for x in arrays)
        signature = structure, *types
        known = self._lowerings.get(signature)
        if known is not None and (code := program_store.in_memory(known.key)) is not None:
            return known, lambda: code
        if known is None or (lowered := self._awaiting.get(signature)) is None:
            lowering, lowered = self._lower(arrays, structure)
            known = self._lowerings.setdefault(signature, lowering)
            self._awaiting[signature] = lowered

        def obtain() -> Any:
            build = partial(_compile, lowered, self._calls, self._one_core)
            try:
                return program_store.obtain(known.key, build, on_disk=not known.calls_back)
            finally:
                self._awaiting.pop(signature, None)

        return known, obtain

    def _lower(self, arrays: list[Any], structure: Any) -> tuple[_Lowering, jax.stages.Lowered]:
        outputs = []

        def program(*flat: Any) -> list[Any]:
            results, shape = jax.tree.flatten(self._function(*jax.tree.unflatten(structure, flat)))
            outputs.append(shape)
            return results

        with missing_derivatives_named():
            # Unused arguments are kept, or equal texts could take different ones.
            lowered = jax.jit(program, keep_unused=True).lower(*arrays)  # noqa: TID251
        text = lowered.as_text()
        # The text does not say which Python function a callback runs.
        calls_back = "_callback" in text
        digest = hashlib.sha256(secrets.token_bytes() if calls_back else text.encode())
        digest.update(f"{self._calls} calls, {self._one_core}".encode())
        # Large constants are not in the text. They travel with the code, under no public name.
        for constant in lowered._lowering.const_args:
            digest.update(np.ascontiguousarray(constant))
        return _Lowering(digest.hexdigest(), outputs[0], calls_back), lowered


def _compile(lowered: jax.stages.Lowered, calls: int, one_core: bool) -> jax.stages.Compiled:
    """With as much effort as the program's size repays. No clock and no history has a say."""
    text, shapes = lowered.as_text(), [x.shape for x in jax.tree.leaves(lowered.args_info)]
    long = any(length >= _LONG_AXIS for shape in shapes for length in shape)
    skipped = [_SUMS_IN_STAGES] * (not long) + [_LOOPS_OVER_CORES] * one_core
    options: dict[str, Any] = {"xla_disable_hlo_passes": ",".join(skipped)} if skipped else {}
    if loops := "stablehlo.while" in text:
        options |= _WITHOUT_YNNPACK
    if long and calls:
        return lowered.compile(options | {"xla_cpu_prefer_vector_width": 512})
    operations = np.inf  # XLA cannot count those of a loop or of LAPACK
    if not (loops or "stablehlo.custom_call" in text):
        counts = lowered.cost_analysis() or {}
        operations = counts.get("flops", 0) + _A_TRANSCENDENTAL * counts.get("transcendentals", 0)
    return lowered.compile(options | {_LEVEL: int(calls and calls * operations >= _FEW_OPERATIONS)})


def _awaited[T](build: Callable[[], T]) -> T:
    """The compiler does not hear Ctrl-C, so it runs on a thread of its own while this one waits."""
    with stage("Compiling"):
        return _on_a_thread(build).result()


def _on_a_thread[T](build: Callable[[], T]) -> Future[T]:
    def run() -> T:
        with jax_settings():
            return build()

    compiler = ThreadPoolExecutor(1, "ppmle")
    future = compiler.submit(run)
    compiler.shutdown(wait=False)
    return future


def on_device[T](arrays: T) -> T:
    """A tree of arrays handed to JAX once, for the many calls that will read it."""
    with jax_settings():
        return jax.device_put(arrays)  # noqa: TID251


def result_shapes(function: Callable[..., Any], *arguments: Any) -> Any:
    """The shapes and types of a function's results, from a trace that computes nothing."""
    with jax_settings():
        return jax.eval_shape(function, *arguments)
