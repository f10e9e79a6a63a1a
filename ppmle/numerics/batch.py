"""Records whose fields are arrays over one leading batch axis."""

from dataclasses import dataclass, fields
from typing import Self

from ppmle.numerics.objective import Flags, Indices


@dataclass
class Batch:
    """Indexing a record reads or writes the same items of all its fields."""

    def __getitem__(self, items: Indices | Flags | slice) -> Self:
        return type(self)(**{f.name: getattr(self, f.name)[items] for f in fields(self)})

    def __setitem__(self, items: Indices | Flags | slice, other: Self) -> None:
        for field in fields(self):
            getattr(self, field.name)[items] = getattr(other, field.name)

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))
