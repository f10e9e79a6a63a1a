"""Numbers, names and tables as text, for messages, pages and terminals alike."""

import math
import textwrap
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len

from ppmle.errors import ModelError

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

MISSING = "n/a"
_SE_DIGITS = 3
_SAME_UNITS = 1000  # the most by which standard errors differ and still share their decimals
_FLOAT_DIGITS = 15
_TERMINAL_WIDTH = 88
_MOST_LISTED = 30


def format_number(value: float, *, digits: int = 4) -> str:
    """`value` to `digits` significant digits. Integers, and digits before the point, all stay."""
    if isinstance(value, Integral):
        return f"{value:,}"
    if not math.isfinite(value):
        return MISSING if math.isnan(value) else str(float(value))
    if value == 0:
        return "0"
    return _to_place(value, _exponent(value, digits) - digits + 1)


def format_estimate(value: float, se: float) -> str:
    """`value` to the place of the third significant digit of its standard error."""
    if not (math.isfinite(value) and math.isfinite(se) and se > 0):
        return format_number(value)
    return _to_place(value, _exponent(se, _SE_DIGITS) - _SE_DIGITS + 1)


def format_interval(lower: float, upper: float, *, se: float | None = None) -> str:
    """`[lower, upper]`, with digits set by `se`, or else by the interval's own width."""
    if math.isnan(lower) and math.isnan(upper):
        return MISSING
    scale = (upper - lower) / 4 if se is None or math.isnan(se) else se
    return f"[{format_estimate(lower, scale)}, {format_estimate(upper, scale)}]"


def format_p(p: float) -> str:
    """A p-value, which is never rounded to zero."""
    if math.isnan(p):
        return MISSING
    return "<0.0001" if p < 1e-4 else f"{p:.4f}" if p < 0.01 else f"{p:.3f}"


def format_simulated_p(p: float, reps: int, *, equals: str = "") -> str:
    """With "≤" where no simulated data set was as extreme. `equals` goes before any other."""
    text = format_p(p)
    if text.startswith("<"):
        return f"< {text[1:]}" if equals else text
    floor = "≤ " if equals else "≤"
    return f"{floor if reps and p * (reps + 1) < 1.5 else equals}{text}"


def format_percent(share: float, *, decimals: int = 1) -> str:
    """A share as a percentage, which reads 0% or 100% only when it is exactly so."""
    if not math.isfinite(share):
        return format_number(share)
    step = 10.0 ** -(decimals + 2)
    if 0 < share < step:
        return f"<{step:.{decimals}%}"
    if 1 - step < share < 1:
        return f">{1 - step:.{decimals}%}"
    return f"{share:.{decimals}%}"


def format_level(ci_prob: float) -> str:
    """An interval's probability, as in "95%" or "97.5%"."""
    return f"{100 * ci_prob:g}%"


def format_cell(value: Any) -> str:
    """Any cell of a table as text."""
    if value is None or str(value) in ("<NA>", "NaT"):
        return MISSING
    if isinstance(value, Real) and not isinstance(value, bool):
        return format_number(value)  # type: ignore[arg-type]
    return str(value)


def format_frame(
    frame: "pd.DataFrame",
    *,
    se: "str | Iterable[float] | None" = None,
    plain: Collection[str] = (),
    p_values: Collection[str] = (),
    percents: Collection[str] = (),
) -> "pd.DataFrame":
    """`frame` with every cell as text.

    `se`, a column's name or a number for each row, sets the digits of that row's floats, except
    in the columns named in `plain` (other units, such as z or R-hat), `p_values` and `percents`.
    """
    scales = [math.nan] * len(frame) if se is None else frame[se] if isinstance(se, str) else se

    def text(name: str, value: Any, scale: float) -> str:
        if not isinstance(value, Real) or name in plain:
            return format_cell(value)
        if name in p_values:
            return format_p(float(value))
        if name in percents:
            return format_percent(float(value))
        if isinstance(value, Integral):
            return format_cell(value)
        return format_estimate(float(value), scale)

    rows = [
        [text(name, value, scale) for name, value in zip(frame.columns, row, strict=True)]
        for row, scale in zip(frame.astype(object).to_numpy(), scales, strict=True)
    ]
    return type(frame)(rows, index=frame.index, columns=frame.columns)


def format_summary(frame: "pd.DataFrame") -> "pd.DataFrame":
    """A table of estimates and their `se` as text, with the same decimals down each column."""
    scales = even_scales(frame["se"].to_numpy(float))
    cells = format_frame(frame, se=scales, p_values=["p_value"])
    for name, decimals in {"z": 2, "df": 1}.items():
        if name in frame:
            cells[name] = [MISSING if math.isnan(x) else f"{x:z,.{decimals}f}" for x in frame[name]]
    for name in frame.columns.intersection(["z", "p_value"]):  # a scale has no test to miss
        cells[name] = cells[name].replace(MISSING, "")
    return cells


def even_scales(se: "np.ndarray") -> "np.ndarray":
    """Stand-ins for the standard errors, under which `format_estimate` rounds all rows alike.

    That is the least of them, but a row in quite other units keeps its own.
    """
    import numpy as np

    if not (usable := np.isfinite(se) & (se > 0)).any():
        return se
    typical = np.quantile(se[usable], 0.5, method="higher")
    alike = usable & (se > typical / _SAME_UNITS) & (se < typical * _SAME_UNITS)
    return np.where(alike, se[alike].min(), se)


def ratio_scales(se: "pd.Series", lower: "pd.Series") -> "pd.Series":
    """In place of a ratio's standard error, by whose digits its lower limit could round to zero."""
    return se.clip(upper=lower.where(lower > 0).clip(lower=se / 100))


def _exponent(value: float, digits: int) -> int:
    """The power of ten of the leading digit after rounding, so that 9.9996 counts as 10."""
    return int(f"{value:.{digits - 1}e}".partition("e")[2])


def _to_place(value: float, place: int) -> str:
    """`value` with its last digit at 10**place, in scientific notation if very large or small."""
    leading = _exponent(value, _FLOAT_DIGITS) if value else place
    place = max(place, leading - _FLOAT_DIGITS + 1)
    if (leading >= 9 and place > 0) or (leading < -4 and place < -6):
        rounded = round(value, -place)
        if not rounded:
            return "0"
        decimals = max(_exponent(rounded, _FLOAT_DIGITS) - place, 0)
        mantissa, _, power = f"{rounded:.{decimals}e}".partition("e")
        return f"{mantissa}e{int(power)}"
    return f"{value:z,.{max(-place, 0)}f}"


def json_ready(value: Any) -> Any:
    """JSON has no NaN or infinity: NaN becomes None, and infinities "inf" and "-inf"."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, dict):
        return {str(key): json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(item) for item in value]
    value = value.item() if hasattr(value, "dtype") else value
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def listing(items: Iterable[object]) -> str:
    """Names or row numbers for a message, cut short when there are many."""
    shown = [repr(item) if isinstance(item, str) else str(item) for item in items]
    more = len(shown) - _MOST_LISTED
    return ", ".join(shown[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def shortened(label: str, letters: int) -> str:
    """A label that fits beside an axis. Its end is kept, since that tells entries apart."""
    half = letters // 2
    return label if len(label) <= letters else f"{label[: half - 1]}…{label[-half:]}"


def aligned(rows: list[list[str]], left: list[bool]) -> str:
    """Cells in columns. `left` says which are aligned left."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(cell: str, width: int, to_left: bool) -> str:
        space = " " * (width - cell_len(cell))
        return cell + space if to_left else space + cell

    return "\n".join("  ".join(map(padded, row, widths, left)).rstrip() for row in rows)


def wrapped(sentences: Iterable[str], bullet: str = "") -> str:
    """A paragraph for each sentence, at a terminal's width."""
    wrapper = textwrap.TextWrapper(
        _TERMINAL_WIDTH, bullet, " " * len(bullet), break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(wrapper.fill(printable(sentence)) for sentence in sentences)


def printable(text: str) -> str:
    """Control characters in a label would move a terminal's cursor."""
    return "".join(repr(x)[1:-1] if unicodedata.category(x) == "Cc" else x for x in text)


def listed(names: Iterable[str], *, most: int = 8) -> str:
    """As in "a, b and c", cut short after `most` names."""
    items = list(names)
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def unknown_name(argument: str, name: object, known: Sequence[str], kind: str) -> ModelError:
    """The error for a name that the model does not have."""
    close = get_close_matches(str(name), known, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    have = f"It has {listed(known, most=12)}." if known else "It has none."
    return ModelError(f"{argument} names {name!r}, but the model has no such {kind}. {have}{hint}")
