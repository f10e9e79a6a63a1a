"""Where each variable's entries lie in a flat vector, and what users call them."""

import itertools
import reprlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ppmle.errors import ModelError
from ppmle.formatting import listed, unknown_name


@dataclass(frozen=True)
class Labels:
    """Names, shapes, dims and coords of variables laid end to end."""

    shapes: Mapping[str, tuple[int, ...]]
    dims: Mapping[str, tuple[str, ...]]
    coords: Mapping[str, Sequence[Any]]

    @classmethod
    def of(cls, model: pm.Model, shapes: Mapping[str, tuple[int, ...]]) -> "Labels":
        """The model's dims where they fit the shapes, and ArviZ's default names elsewhere."""
        dims = {}
        coords: dict[str, Any] = {}
        for name, shape in shapes.items():
            declared = model.named_vars_to_dims.get(name) or ()
            chosen: list[str] = []
            for axis, length in enumerate(shape):
                dim = declared[axis] if len(declared) == len(shape) else None
                values = model.coords.get(dim)
                if values is None or len(values) != length:
                    values = range(length)
                if dim is None or dim in chosen or len(coords.get(dim, values)) != length:
                    dim = f"{name}_dim_{axis}"
                coords[dim] = values
                chosen.append(dim)
            dims[name] = tuple(chosen)
        return cls(dict(shapes), dims, coords)

    @cached_property
    def slices(self) -> dict[str, slice]:
        """Each variable's place in the flat vector."""
        ends = np.cumsum([0, *(int(np.prod(shape)) for shape in self.shapes.values())]).tolist()
        return dict(zip(self.shapes, map(slice, ends, ends[1:]), strict=True))

    @property
    def size(self) -> int:
        """The length of the flat vector."""
        return max((place.stop for place in self.slices.values()), default=0)

    @cached_property
    def entries(self) -> list[str]:
        """A label for each entry, such as `sigma` or `beta[age]`."""
        return [
            _entry(name, index)
            for name, dims in self.dims.items()
            for index in itertools.product(*(_distinct(self.coords[dim]) for dim in dims))
        ]

    @cached_property
    def owners(self) -> list[str]:
        """The variable that each entry belongs to."""
        return [name for name, s in self.slices.items() for _ in range(s.stop - s.start)]

    def find(self, names: str | Iterable[str], *, argument: str = "var_names") -> np.ndarray:
        """Positions of variables or entries.

        An entry goes by its coords, or by position along axes whose coords are not whole numbers.
        """
        positions: list[int] = []
        for name in [names] if isinstance(names, str) else names:
            if name in self.slices:
                positions += range(self.slices[name].start, self.slices[name].stop)
            elif (key := str(name).replace(", ", ",")) in self._positions:
                positions.append(self._positions[key])
            else:
                stem = str(name).partition("[")[0]
                known = self.entries[self.slices[stem]] if stem in self.slices else [*self.shapes]
                raise unknown_name(argument, name, known, "parameter")
        return np.array(positions, int)

    def equations(self, entries: np.ndarray, values: np.ndarray, digits: int = 6) -> str:
        """Entries with their values for a message, as in "a = 1 and b[x] = 2"."""
        pairs = zip(entries, values, strict=True)
        return listed(f"{self.entries[i]} = {x:.{digits}g}" for i, x in pairs)

    def flatten(
        self,
        values: object,
        argument: str,
        *,
        skip: Collection[str] = (),
        finite: bool = True,
        broadcast: bool = True,
    ) -> np.ndarray:
        """The flat vector of a user's values by name, with NaN for the entries that they omit.

        Parameters
        ----------
        values : mapping or None
            Numbers for variables or entries. They are broadcast, and a Series, DataFrame or
            DataArray is matched with the coords by label.
        argument : str
            What messages call `values`.
        skip : collection of str
            Names to pass over, where they are not among these variables.
        finite : bool
            Whether to refuse NaN and infinity.
        broadcast : bool
            Whether fewer numbers than a variable has entries may stand for all of them.
        """
        flat = np.full(self.size, np.nan)
        for name, value in by_name(values, argument, self.entries[0]).items():
            if name in skip and name not in self.shapes:
                continue
            entries, shape = self.find(name, argument=argument), self.shapes.get(name, ())
            value = self._in_order(name, value, argument)
            try:
                numbers = np.asarray(value, float)
                if not broadcast or entries.size == 1:
                    numbers = numbers.reshape(shape)
                flat[entries] = np.broadcast_to(numbers, shape).ravel()
                sound = not finite or bool(np.isfinite(numbers).all())
            except (TypeError, ValueError):
                sound = False
            if not sound:
                raise ModelError(
                    f"{argument} gives {reprlib.repr(value)} for {name}, which needs "
                    f"{'finite ' * finite}numbers of shape {shape}."
                )
        return flat

    def _in_order(self, name: str, value: object, argument: str) -> object:
        """A labelled array as a plain one, with its axes and labels in the variable's order."""
        dims = self.dims.get(name, ())
        if isinstance(value, xr.DataArray):
            if set(value.dims) <= set(dims):
                absent = [dim for dim in dims if dim not in value.dims]
                value = value.reset_coords(drop=True).expand_dims(absent).transpose(*dims)
            indexes = [value.indexes.get(dim) for dim in value.dims]
        elif isinstance(value, pd.Series | pd.DataFrame):
            indexes = value.axes
        else:
            return value
        array = np.asarray(value)
        # Axes pair up from the last, as they do in broadcasting.
        for axis in range(-min(array.ndim, len(dims)), 0):
            if indexes[axis] is not None:
                where = f"{argument} gives {name} by label, and along {dims[axis]}"
                array = array.take(_matched(indexes[axis], self.coords[dims[axis]], where), axis)
        return array

    def split(self, values: Any) -> dict[str, Any]:
        """Arrays by name, from values whose last axis is the flat vector."""
        return {
            name: values[..., place].reshape(values.shape[:-1] + self.shapes[name])
            for name, place in self.slices.items()
        }

    def dataset(self, values: np.ndarray, leading: Sequence[str] = ()) -> xr.Dataset:
        """Label values whose last axis is the flat vector and whose others are `leading`."""
        return self.labelled(self.split(values), leading)

    def labelled(self, arrays: Mapping[str, np.ndarray], leading: Sequence[str]) -> xr.Dataset:
        """Likewise for values that are split by name already."""
        variables = {name: ((*leading, *self.dims[name]), x) for name, x in arrays.items()}
        return xr.Dataset(variables, self._coordinates)

    @cached_property
    def _coordinates(self) -> xr.Coordinates:
        indexes = {
            dim: np.arange(len(x)) if isinstance(x, range) else _index(x)
            for dim, x in self.coords.items()
        }
        return xr.Coordinates(indexes)

    @cached_property
    def _positions(self) -> dict[str, int]:
        positions = {}
        for name, dims in self.dims.items():
            # Where coords are whole numbers, a position could be taken for one of them.
            axes = [self.coords[dim] for dim in dims]
            axes = [_distinct(x) if any(map(_is_whole, x)) else range(len(x)) for x in axes]
            for i, index in enumerate(itertools.product(*axes), self.slices[name].start):
                positions[_entry(name, index)] = i
        positions |= {label: i for i, label in enumerate(self.entries)}
        return {label.replace(", ", ","): i for label, i in positions.items()}


def by_name(values: object, argument: str, example: str) -> dict[str, Any]:
    """A user's mapping, with any PyMC variable among its keys replaced by its name."""
    if values is None:
        return {}
    if not isinstance(values, Mapping | pd.Series):
        raise ModelError(
            f"{argument} is a {type(values).__name__}. Give a dict of values by name, such as "
            f"{{{example!r}: 1.0}}."
        )
    return {str(getattr(key, "name", key)): value for key, value in values.items()}


def _matched(index: pd.Index, coords: Sequence[Any], where: str) -> list[int]:
    """For each coord, its position in `index`. Without labels on both sides, the order stays."""
    # By their text, which is how a file or a MultiIndex hands the same labels back.
    given, own = (_distinct(pd.Index(_index(list(x)))) for x in (index, coords))
    if set(given) == set(own):
        return pd.Index(given).get_indexer(own).tolist()
    if isinstance(coords, range) or given == _distinct(range(len(own))):
        return list(range(len(given)))
    missing, extra = [x for x in own if x not in given], [x for x in given if x not in own]
    problem = f"it lacks {listed(missing)}" if missing else f"the model has no {listed(extra)}"
    raise ModelError(
        f"{where} {problem}. Give the model's own labels, or name single entries, or pass a plain "
        "array to match by position."
    )


def _distinct(coords: Iterable[Any]) -> list[str]:
    """Coords as text. Any that repeat are numbered, as in `a (1)` and `a (2)`."""
    texts = [str(x) for x in coords]
    counts, seen = Counter(texts), Counter[str]()
    for i, text in enumerate(texts):
        if counts[text] > 1:
            seen[text] += 1
            texts[i] = f"{text} ({seen[text]})"
    return texts


def _is_whole(coord: object) -> bool:
    return str(coord).removesuffix(".0").isdecimal()


def _entry(name: str, index: Sequence[Any]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name


def _index(values: Sequence[Any]) -> list[Any]:
    """Tuples, as a MultiIndex gives, would be read as a second dimension."""
    return [" ".join(map(str, x)) if isinstance(x, tuple) else x for x in values]
