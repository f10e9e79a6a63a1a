"""O-ring failure against launch temperature, on 23 shuttle flights.

A logistic regression of whether any O-ring failed on the temperature in degrees Fahrenheit.
Challenger was launched at 31 degrees, far colder than any flight before it.

Data: Dalal, Fowlkes and Hoadley (1989), "Risk analysis of the space shuttle: pre-Challenger
prediction of failure", Journal of the American Statistical Association 84, 945-957.
"""

import numpy as np
import pandas as pd
import pymc as pm

from ppmle.table import numbers

# In order of launch, without the fourth flight, whose boosters were lost at sea.
TEMPERATURE = [66, 70, 69, 68, 67, 72, 73, 70, 57, 63, 70, 78]
TEMPERATURE += [67, 53, 67, 75, 70, 81, 76, 79, 75, 58, 76]
FAILURE = [0, 1, 0, 0, 0, 0, 0, 0, 1, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 1, 1, 0]
PREDICT_AT = {"temperature": 31}  # the morning of the launch


def model(data: pd.DataFrame) -> pm.Model:
    """Columns: temperature, failure (0 or 1)."""
    degrees = numbers(data, "temperature")
    failed = numbers(data, "failure", at_least=0, at_most=1, whole=True)
    with pm.Model(coords={"flight": range(len(failed))}) as m:
        temperature = pm.Data("temperature", degrees, dims="flight")
        intercept = pm.Normal("intercept", 0, 30)
        slope = pm.Normal("slope", 0, 1)
        log_odds = intercept + slope * temperature
        pm.Bernoulli("failure", logit_p=log_odds, observed=failed.astype(int), dims="flight")
    return m


def example_data() -> pd.DataFrame:
    return pd.DataFrame({"temperature": TEMPERATURE, "failure": FAILURE})


def is_example(data: pd.DataFrame) -> bool:
    flights = zip(numbers(data, "temperature"), numbers(data, "failure"), strict=True)
    return np.array_equal(sorted(flights), sorted(zip(TEMPERATURE, FAILURE, strict=True)))


def known_answer(data: pd.DataFrame) -> dict:
    """The published estimates, to the four decimals given; they hold for these flights only."""
    return {"intercept": 15.0429, "slope": -0.2322} if is_example(data) else {}


def known_se(data: pd.DataFrame) -> dict:
    return {"intercept": 7.3786, "slope": 0.1082} if is_example(data) else {}
