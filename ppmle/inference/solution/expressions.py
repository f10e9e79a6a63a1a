"""Arithmetic on a fit's quantities, written as text. It is parsed, and never run as Python."""

import ast
import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ppmle.bridge.model.labels import Labels
from ppmle.errors import ModelError
from ppmle.formatting import listed

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "sqrt": np.sqrt,
    "logit": lambda p: np.log(p / (1 - p)),
    "invlogit": lambda x: (1 + np.tanh(x / 2)) / 2,
    "sum": lambda x: x.sum(axis=-1, keepdims=True),
    "mean": lambda x: x.mean(axis=-1, keepdims=True),
}


class Expression:
    """Numbers, names of variables or entries, + - * / ** and a few functions.

    An array takes part entry by entry. An equation stands for its left side minus its right, and
    `a = b = c` for two such differences.
    """

    def __init__(self, text: str, labels: Labels, argument: str) -> None:
        self._text, self._argument, self._labels = text, argument, labels
        self._entries: dict[str, np.ndarray] = {}
        plain = _name_pattern(labels).sub(self._placeholder, text).replace("^", "**")
        try:
            sides = [ast.parse(side.strip(), mode="eval").body for side in re.split("==?", plain)]
        except (SyntaxError, ValueError, RecursionError):
            raise self._refusal("is not arithmetic or an equation") from None
        self._sides, self.is_equation = sides, len(sides) > 1
        try:
            with np.errstate(all="ignore"):
                self.size = self(np.ones(labels.size)).size
        except ModelError:
            raise
        except ValueError:
            raise self._refusal("combines arrays of different sizes") from None
        if not self._entries:
            raise self._refusal("names no parameter")

    def __call__(self, quantities: np.ndarray) -> np.ndarray:
        sides = [self._value(side, quantities) for side in self._sides]
        if not self.is_equation:
            return sides[0]
        return np.concatenate([side - sides[-1] for side in sides[:-1]], axis=-1)

    @property
    def variables(self) -> list[str]:
        """Those that take part whole."""
        places = {(s.start, s.stop - s.start): name for name, s in self._labels.slices.items()}
        return [places[key] for x in self._entries.values() if (key := (x[0], x.size)) in places]

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the arrays in it, unless it adds them up."""
        shapes = {self._labels.shapes[name] for name in self.variables}
        own = {shape for shape in shapes if np.prod(shape) == self.size > 1}
        if len(own) > 1:
            raise self._refusal("combines arrays of different shapes")
        return own.pop() if own else () if self.size == 1 else (self.size,)

    def plain(self) -> tuple[np.ndarray, float] | None:
        """The entries and their value, if this only sets a name equal to a number, or to zero."""
        first, *rest = self._sides
        named = any(isinstance(node, ast.Name) for side in rest for node in ast.walk(side))
        if named or len(rest) > 1 or not isinstance(first, ast.Name):
            return None
        value = self._value(rest[0], np.empty(0)).item() if rest else 0.0
        return self._entries[first.id], value

    def _placeholder(self, match: re.Match[str]) -> str:
        name = f"_quantity_{len(self._entries)}"
        self._entries[name] = self._labels.find(match[0], argument=self._argument)
        return name

    def _value(self, node: ast.expr, quantities: np.ndarray) -> np.ndarray:
        match node:
            case ast.Constant(value=int() | float() as number):
                return np.full((*quantities.shape[:-1], 1), float(number))
            case ast.Name(id=name) if name in self._entries:
                return quantities[..., self._entries[name]]
            case ast.Name(id=name) | ast.Subscript(value=ast.Name(id=name)):
                return self._labels.find(name, argument=self._argument)  # raises, with a hint
            case ast.UnaryOp(op=op, operand=x) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self._value(x, quantities))
            case ast.BinOp(left=x, op=op, right=y) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self._value(x, quantities), self._value(y, quantities))
            case ast.Call(func=ast.Name(id=name), args=[x], keywords=[]) if name in _FUNCTIONS:
                return _FUNCTIONS[name](self._value(x, quantities))
        raise self._refusal("has more than arithmetic in it")

    def _refusal(self, problem: str) -> ModelError:
        return ModelError(
            f"{self._argument} {self._text!r} {problem}. Use the model's names, numbers, "
            f"+ - * / ** and the functions {listed(_FUNCTIONS)}, as in 'beta[0] = 2 * beta[1]'."
        )


class Function:
    """A user's function of a dict of arrays, over any number of points.

    Raises `KeyError` for a variable that the labels lack.
    """

    def __init__(
        self, function: Callable[..., Any], labels: Labels, example: np.ndarray, what: str
    ) -> None:
        self._function, self._labels = function, labels
        arrays = _Watched(labels.split(example))
        value = np.asarray(function(arrays))
        if value.dtype.kind != "f" or not value.size:
            raise ModelError(
                f"{what} returned {value!r}. It must return numbers: for a hypothesis, those that "
                "are zero when it holds, so write a - b, not a == b."
            )
        self.shape, self.size, self.variables = value.shape, value.size, arrays.read

    def __call__(self, quantities: np.ndarray) -> np.ndarray:
        points = quantities.reshape(-1, self._labels.size)
        rows = [np.ravel(np.asarray(self._function(self._labels.split(x)))) for x in points]
        return np.reshape(rows, (*quantities.shape[:-1], self.size))


class _Watched(dict[str, np.ndarray]):
    """Notes which variables are read."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        super().__init__(arrays)
        self.read: list[str] = []

    def __getitem__(self, name: str) -> np.ndarray:
        self.read.append(name)
        return super().__getitem__(name)


def _name_pattern(labels: Labels) -> re.Pattern[str]:
    """A variable, with any index. Coords may hold anything, so those with brackets are listed."""
    awkward = [
        f"{name}[{value}]"
        for name, dims in labels.dims.items()
        if len(dims) == 1 and not isinstance(values := labels.coords[dims[0]], range)
        for value in values
        if "]" in str(value)
    ]
    whole, names = (
        "|".join(map(re.escape, sorted(x, key=len, reverse=True))) for x in (awkward, labels.shapes)
    )
    return re.compile(rf"(?<![\w.])(?:{whole or '(?!)'}|(?:{names})(?![\w(])(?:\[[^\]]*\])?)")
