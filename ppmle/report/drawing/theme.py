"""One colour and marker for each method, and the look of every figure."""

import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import matplotlib.style
from cycler import cycler

INK = "#1c2430"
MUTED = "#5a6472"
RULE = "#e3e7ec"

# Okabe and Ito's palette, extended from Paul Tol's. So many hues cannot all be told apart by every
# reader, so those that share a figure are the furthest apart, and each has its own marker too.
_METHODS = {
    "mle": ("#0072B2", "o"),
    "map": ("#E69F00", "D"),
    "laplace": ("#009E73", "^"),
    "nested approximation": ("#332288", "v"),
    "posterior": ("#D55E00", "s"),
    "profile": ("#332288", "v"),
    "rstar": ("#EE8866", "d"),
    "wald": ("#56B4E9", "<"),
    "sandwich": ("#882255", ">"),
    "bootstrap": ("#999933", "p"),
    "james stein": ("#CC79A7", "P"),
    "empirical bayes": ("#663300", "h"),
    "point normal bayes": ("#999933", "*"),
    "adaptive shrinkage": ("#882255", ">"),
    "npmle bayes": ("#44AA99", "X"),
    "soft threshold": ("#117733", "v"),
    "hard threshold": ("#EE8866", "d"),
    "linear ledoit wolf": ("#CC79A7", "P"),
    "non linear ledoit wolf": ("#117733", "v"),
    "truth": ("#000000", "x"),
}
_SYNONYMS = {
    "mle s normal approximation": "mle",
    "gaussian at the mode": "laplace",
    "known answer": "truth",
    "likelihood ratio": "profile",
    "lr": "profile",
}
_OTHERS = ("#AA4499", "#44AA99", "#777777", "#CCBB44", "#117733", "#EE8866", "#6699CC")

_RC: dict[str, Any] = {
    "font.family": ["DejaVu Sans"],
    "font.size": 9,
    "text.color": INK,
    "text.parse_math": False,
    "figure.dpi": 100,
    # For grids that other libraries make, such as ArviZ's pairs.
    "figure.subplot.right": 0.97,
    "figure.subplot.top": 0.93,
    "figure.subplot.hspace": 0.35,
    "axes.prop_cycle": cycler(color=_OTHERS),
    "axes.edgecolor": "#aab2bd",
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    # A fixed height spares matplotlib a measurement of every tick label on every draw.
    "axes.titley": 1.02,
    "axes.formatter.limits": (-3, 5),
    "grid.color": RULE,
    "lines.linewidth": 1.7,
    "lines.markersize": 5,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "svg.fonttype": "none",
    "svg.hashsalt": "ppmle",
    **{f"{axis}tick.color": "#aab2bd" for axis in "xy"},
    **{f"{axis}tick.labelcolor": MUTED for axis in "xy"},
    **{f"{axis}tick.labelsize": 8.5 for axis in "xy"},
}
_styled = ContextVar("styled", default=False)  # a page enters the style dozens of times


@contextmanager
def style() -> Iterator[None]:
    """Draw inside this block, ArviZ plots too. The user's own settings return afterwards."""
    if _styled.get():
        yield
        return
    token = _styled.set(True)
    try:
        with matplotlib.style.context(["default", _RC]):
            yield
    finally:
        _styled.reset(token)


def colour(method: str) -> str:
    """A method's colour: "James-Stein", "james_stein" and "James-Stein (to 0)" share one."""
    return colours([method])[method]


def colours(methods: Iterable[str]) -> dict[str, str]:
    """Colours for the methods of one figure.

    A method that is not ppmle's own gets a colour from its name, the same in every run, unless an
    earlier one in `methods` has taken it.
    """
    chosen: dict[str, str] = {}
    for method in dict.fromkeys(methods):
        if known := _known(method):
            chosen[method] = known[0]
            continue
        start = zlib.crc32(method.encode()) % len(_OTHERS)
        order = _OTHERS[start:] + _OTHERS[:start]
        chosen[method] = next((one for one in order if one not in chosen.values()), order[0])
    return chosen


def marker(method: str) -> str:
    """A method's marker, for readers and printers that lose the colour."""
    known = _known(method)
    return known[1] if known else "d"


def _known(method: str) -> tuple[str, str] | None:
    name = " ".join(re.findall(r"[^\W_]+", re.split(r"[(,:]", method)[0].casefold()))
    return _METHODS.get(_SYNONYMS.get(name, name))
