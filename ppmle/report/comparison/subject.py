"""What a report is about, and the few things that all its sections need."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from ppmle.comparison.result import Comparison
from ppmle.errors import PpmleError
from ppmle.numerics.objective import Indices
from ppmle.report.page.blocks import Block, Omitted, Paragraph

if TYPE_CHECKING:
    from ppmle.model_file import ModelFile


@dataclass(frozen=True, kw_only=True, eq=False)
class Subject:
    """A comparison, and where its model and data came from if that is known."""

    comparison: Comparison
    title: str | None = None
    file: "ModelFile | None" = None
    data: pd.DataFrame | None = None
    data_name: str | None = None  # None for the file's own example
    command: str = ""
    study: bool = True

    @property
    def level(self) -> str:
        return f"{100 * self.comparison.ci_prob:g}%"

    def rows(self, most: int) -> Indices:
        """The rows of the summary that matter most."""
        return self.comparison.rows(None, most)

    def selection(self, most: int, what: str, *, briefly: bool = False) -> list[Block]:
        """A sentence that says so, if `most` rows are not all."""
        total = len(self.rows(len(self.comparison.lineup.index)))
        how = (
            ": those on which the methods differ most, then those furthest from zero, with at "
            "least one of each variable"
        )
        text = f"{what} {most} of the {total:,} quantities{'' if briefly else how}."
        return [Paragraph(text)] if total > most else []


def or_omitted(what: str, make: Callable[[], Block]) -> Block:
    """The block, or the reason why there is none."""
    try:
        return make()
    except PpmleError as error:
        return Omitted(what, str(error))
