"""A closing row of totals or means would pass for an observation, and spoil the fit unseen."""

import re

import numpy as np
import pandas as pd

from ppmle.data.cells import tidy
from ppmle.errors import DataError
from ppmle.table import option

_SUMMARY = re.compile(
    r"(sub)?total(s|e|es|t)?|sums?|all|overall|pooled|combined|means?|averages?|avg|median"
    r"|(ins)?gesamt(summe|ergebnis)?|summe|mittelwert|durchschnitt|totaal|gemiddelde|somme|moyenne"
    r"|ensemble|suma|promedio|soma|somma|summa|média|razem|ogółem|toplam|итого|всего|среднее"
    r"|[合总總小][计計]|平均值?|합계|평균"
)
# These words may stand beside a summary's, as in "Grand total" or "All sites".
_QUALIFIER = re.compile(
    r"grand|sub|weighted|general|général|geral|sample|effect|estimate|result|of|the|n|\d+"
    r"|(group|site|stud|countr|region|subject|patient|row|column|case|year)(s|y|ies)?"
)
# Rows with these labels may follow a row of means.
_SPREAD = re.compile(r"s\.?[de]\.?|st(d|an|\.? ?dev).*|var(iance)?|min(imum)?|max(imum)?|n|count")
_CLOSING_ROWS = 8  # more than any block of descriptive statistics has
# A row is refused by its arithmetic alone only if an observation would match this rarely.
_COINCIDENCE = 1e-4


def refuse_labelled_summary(body: pd.DataFrame, *, name: str) -> None:
    """Refuse closing rows with a label, such as "Total (n=5)", that no other row has."""
    for row in body.index[::-1][:_CLOSING_ROWS]:
        labels = tidy(body.loc[row].dropna().astype(str))
        for position in np.flatnonzero([_names_a_summary(label) for label in labels]):
            cell = body.loc[row].dropna().iloc[position]
            if (body.loc[:, body.loc[row].eq(cell).to_numpy()] == cell).sum().min() == 1:
                rows = body.index[body.index >= row].tolist()
                raise DataError(
                    f"Row {row} of {name} is labelled {cell!r}, so it may be a summary and not "
                    f"an observation. Leave it out with {_skip(rows)}, or give it another label."
                )
        if not any(_SPREAD.fullmatch(label) for label in labels):
            return


def _names_a_summary(label: str) -> bool:
    """ "Overall mean (n=5)" does. "Total cholesterol" does not."""
    words = re.findall(r"\w+", re.sub(r"[(\[].*", "", label))
    rest = [word for word in words if not _SUMMARY.fullmatch(word)]
    return len(rest) < len(words) and all(_QUALIFIER.fullmatch(word) for word in rest)


def refuse_computed_summary(table: pd.DataFrame, *, name: str) -> None:
    """Refuse a last row that holds the sums or the means of the rest, whatever its label."""
    columns = [
        cells.to_numpy(float, na_value=np.nan)
        for _, cells in table.select_dtypes("number").items()
        if len(cells) > 3 and pd.notna(cells.iloc[-1])
    ]
    chances = [_coincidences(values[:-1], values[-1]) for values in columns]
    sums, means = np.reshape(chances, (-1, 2)).T
    # A row of totals may hold a rate too. But a design's centre point is the mean in some columns.
    for kind, chance in (("sums", np.nanprod(sums)), ("means", np.prod(means))):
        if chance < _COINCIDENCE:
            row = int(table.index[-1])
            raise DataError(
                f"Row {row} of {name} holds the {kind} of the rows above it, so it may not be an "
                f"observation. Leave it out with {_skip([row])}, or move it up if it is one."
            )


def _coincidences(above: np.ndarray, last: float) -> tuple[float, float]:
    """The rough chance that an observation matches the sum, and the mean, as well as `last` does.

    NaN where it does not match.
    """
    above = above[np.isfinite(above)]
    if len(above) < 3 or not np.isfinite(last):
        return np.nan, np.nan
    # Spreadsheets save 15 digits, of which a long sum can lose the last few.
    digits, _, exponent = f"{last:.11e}".partition("e")
    unit = 10.0 ** (int(exponent) - len(digits.rstrip("0").partition(".")[2]))
    total, spread = above.sum(), above.std()
    is_sum = abs(last - total) <= min(unit, 1) / 2 and abs(total) > np.abs(above).max()
    is_mean = abs(last - above.mean()) <= unit / 2
    # Under the heaviest tails, one value in n exceeds the sum of the others.
    return (
        min(unit / abs(total), 1) / np.count_nonzero(above) if is_sum else np.nan,
        unit / max(spread, unit) if is_mean else np.nan,
    )


def _skip(rows: list[int]) -> str:
    return option("skip_rows", rows, typed=",".join(map(str, rows)))
