"""Where each variable's entries lie in a flat vector, and what users call them."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from ppmle.naming import unknown_name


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
        return dict(
            zip(self.shapes, itertools.starmap(slice, itertools.pairwise(ends)), strict=True)
        )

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
            for index in itertools.product(*(self.coords[dim] for dim in dims))
        ]

    @cached_property
    def owners(self) -> list[str]:
        """The variable that each entry belongs to."""
        return [name for name, s in self.slices.items() for _ in range(s.stop - s.start)]

    def find(self, names: str | Iterable[str], *, argument: str = "var_names") -> np.ndarray:
        """Positions of variables or entries. An entry goes by its coords, or else by position."""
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

    def split(self, values: Any) -> dict[str, Any]:
        """Arrays by name, from values whose last axis is the flat vector."""
        return {
            name: values[..., place].reshape(values.shape[:-1] + self.shapes[name])
            for name, place in self.slices.items()
        }

    def dataset(self, values: np.ndarray, leading: Sequence[str] = ()) -> xr.Dataset:
        """Label values whose last axis is the flat vector and whose others are `leading`."""
        arrays = {name: ((*leading, *self.dims[name]), x) for name, x in self.split(values).items()}
        return xr.Dataset(arrays, self._coordinates)

    @cached_property
    def _coordinates(self) -> xr.Coordinates:
        indexes = {
            dim: np.arange(len(x)) if isinstance(x, range) else _index(x)
            for dim, x in self.coords.items()
        }
        return xr.Coordinates(indexes)

    @cached_property
    def _positions(self) -> dict[str, int]:
        by_position = [
            _entry(name, index)
            for name, shape in self.shapes.items()
            for index in np.ndindex(shape)
        ]
        return {
            label.replace(", ", ","): position
            for labels in (by_position, self.entries)
            for position, label in enumerate(labels)
        }


def _entry(name: str, index: Sequence[Any]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name


def _index(values: Sequence[Any]) -> list[Any]:
    """Tuples, as a MultiIndex gives, would be read as a second dimension."""
    return [" ".join(map(str, x)) if isinstance(x, tuple) else x for x in values]
