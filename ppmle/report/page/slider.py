"""A figure with a slider. Every step is drawn beforehand, and the page's script only shows one.

The steps share their axes, so all of them cost one draw. Away from a page, in print, and where
scripts are switched off, it is a still figure of one step.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ppmle.report.page.blocks import Plot

if TYPE_CHECKING:
    from matplotlib.artist import Artist


@dataclass(frozen=True)
class Step:
    """One position of a slider: its value, the numbers beside it, and what is drawn only there."""

    value: str
    readings: Mapping[str, str]
    artists: Sequence["Artist"]


@dataclass(frozen=True)
class Slider(Plot):
    """`label` says what the slider sets. Only the artists of step `start` are left visible."""

    label: str = field(kw_only=True)
    steps: Sequence[Step] = field(kw_only=True)
    start: int = field(kw_only=True, default=0)

    def __post_init__(self) -> None:
        for position, step in enumerate(self.steps):
            for artist in step.artists:
                artist.set_visible(position == self.start)

    @contextmanager
    def every_step(self, key: str) -> Iterator[None]:
        """Shows all the steps at once, under the ids that slider.css and slider.js look for."""
        for position, step in enumerate(self.steps):
            suffix = "-start" * (position == self.start)
            for count, artist in enumerate(step.artists):
                artist.set(visible=True, gid=f"{key}-step-{position}-{count}{suffix}")
        try:
            yield
        finally:
            self.__post_init__()
