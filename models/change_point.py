"""A rate of events that changes once, at an unknown time.

count ~ Poisson(before) until the change, and Poisson(after) from then on. The change is equally
likely at every time but the first. It is discrete, so ppmle sums it out, and `fit.effects` gives
the probability of each time. The known answer maximises the same sum by the EM algorithm.

Data: explosions in British coal mines that killed ten or more, 1851 to 1962. Jarrett (1979), "A
note on the intervals between coal-mining disasters", Biometrika 66, 191-193; counted by year from
the dates in R's package boot.
"""

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import logsumexp, softmax, xlogy

from ppmle.errors import DataError
from ppmle.table import numbers

_EXPLOSIONS = (
    "45410434063340263354531441553425223421322111130010110031"
    "03220111010100021000110233112111123300014000100000100101"
)


def model(data: pd.DataFrame) -> pm.Model:
    """Columns: count, time (whole numbers, such as years)."""
    count, time = _columns(data)
    typical = count.mean() + 1 / count.size  # priors follow the data's units
    with pm.Model() as m:
        before = pm.Exponential("before", 1 / (2 * typical))
        after = pm.Exponential("after", 1 / (2 * typical))
        change = pm.DiscreteUniform("change", time.min() + 1, time.max())
        rate = pm.math.where(pm.Data("time", time) < change, before, after)
        pm.Poisson("count", rate, observed=count)
    return m


def example_data() -> pd.DataFrame:
    return pd.DataFrame({"time": np.arange(1851, 1963), "count": [int(x) for x in _EXPLOSIONS]})


def known_answer(data: pd.DataFrame) -> dict:
    count, time = _columns(data)
    early = time < np.arange(time.min() + 1, time.max() + 1)[:, None]
    events = np.array([early @ count, ~early @ count])
    periods = np.array([early.sum(axis=1), (~early).sum(axis=1)])

    def by_change(rates: np.ndarray) -> np.ndarray:
        return (xlogy(events, rates[:, None]) - periods * rates[:, None]).sum(axis=0)

    rates = max((events / periods).T, key=lambda start: logsumexp(by_change(start)))
    for _ in range(2000):
        chances = softmax(by_change(rates))
        rates = events @ chances / (periods @ chances)
    return {"before": rates[0], "after": rates[1]}


def _columns(data: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    time = numbers(data, "time", whole=True).astype(int)
    if np.ptp(time) == 0:
        raise DataError(f"Every time is {time[0]}, and a change needs at least two different ones.")
    return numbers(data, "count", at_least=0, whole=True).astype(int), time
