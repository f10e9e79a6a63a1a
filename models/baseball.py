"""Eighteen batting averages, judged against the rest of the season.

Each player's average over his first 45 at-bats of 1970 is put on the scale
sqrt(45) arcsin(2 average - 1), where it is close to normal with variance 1. The MLE of each
ability is the player's own record. The truth is his average over the rest of the season, which
James-Stein predicts with less than a third of the MLE's squared error.

Data: Efron and Morris (1975), "Data analysis using Stein's estimator and its generalizations",
Journal of the American Statistical Association 70, 311-319.
"""

import numpy as np
import pandas as pd
import pymc as pm

from ppmle import DataError
from ppmle.table import locate, numbers, row_labels

AT_BATS = 45
PLAYERS = pd.DataFrame(
    [
        ("Roberto Clemente", 18, 0.346),
        ("Frank Robinson", 17, 0.298),
        ("Frank Howard", 16, 0.276),
        ("Jay Johnstone", 15, 0.222),
        ("Ken Berry", 14, 0.273),
        ("Jim Spencer", 14, 0.270),
        ("Don Kessinger", 13, 0.263),
        ("Luis Alvarado", 12, 0.210),
        ("Ron Santo", 11, 0.269),
        ("Ron Swoboda", 11, 0.230),
        ("Del Unser", 10, 0.264),
        ("Billy Williams", 10, 0.256),
        ("George Scott", 10, 0.303),
        ("Rico Petrocelli", 10, 0.264),
        ("Ellie Rodriguez", 10, 0.226),
        ("Bert Campaneris", 9, 0.285),
        ("Thurman Munson", 8, 0.316),
        ("Max Alvis", 7, 0.200),
    ],
    columns=["name", "hits", "rest_of_season"],
)


def stabilise(average: np.ndarray, at_bats: float) -> np.ndarray:
    return np.sqrt(at_bats) * np.arcsin(2 * average - 1)


TRUTH = {"ability": stabilise(PLAYERS["rest_of_season"].to_numpy(), AT_BATS)}


def records(data: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Each record and its sd, on one scale for all even when their at-bats differ."""
    at_bats = numbers(data, "at_bats", above=0, whole=True)
    average = numbers(data, "hits", at_least=0, whole=True) / at_bats
    if average.max() > 1:
        raise DataError(f"There are more hits than at-bats in {locate(data, average.argmax())}.")
    return stabilise(average, at_bats.mean()), np.sqrt(at_bats.mean() / at_bats)


def model(data: pd.DataFrame) -> pm.Model:
    """Columns: hits, at_bats; optionally name."""
    record, sd = records(data)
    with pm.Model(coords={"player": row_labels(data, "name")}) as m:
        sigma = pm.Data("sigma", sd, dims="player")
        ability = pm.Normal("ability", 0, np.sqrt(numbers(data, "at_bats").mean()), dims="player")
        pm.Normal("record", ability, sigma, observed=record, dims="player")
    return m


def example_data() -> pd.DataFrame:
    return PLAYERS.assign(at_bats=AT_BATS)


def known_answer(data: pd.DataFrame) -> dict:
    return {"ability": records(data)[0]}


def known_se(data: pd.DataFrame) -> dict:
    return {"ability": records(data)[1]}
