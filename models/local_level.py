"""A level that wanders from year to year, seen through noise.

y ~ N(level, noise^2), where the level takes independent N(0, step^2) steps from a first value that
is all but unknown. The level is integrated out, so the likelihood is the Kalman filter's and
`fit.effects` is its smoother. For the Nile, Durbin and Koopman (Time Series Analysis by State Space
Methods) give the variances 15,099 and 1,469.

Data: the Nile's yearly flow at Aswan, 1871 to 1970, in 10^8 cubic metres, from Cobb (1978), "The
problem of the Nile: conditional solution to a changepoint problem", Biometrika 65, 243-251.
"""

import numpy as np
import pandas as pd
import pymc as pm
from scipy.linalg import cho_solve_banded, cholesky_banded
from scipy.optimize import minimize

from ppmle import Prepared, prepare
from ppmle.errors import DataError
from ppmle.table import numbers, row_labels

_VAGUE = 100  # the first level's sd, in the data's sds
_NILE = """
1120 1160 963 1210 1160 1160 813 1230 1370 1140 995 935 1110 994 1020 960 1180 799 958 1140 1100
1210 1150 1250 1260 1220 1030 1100 774 840 874 694 940 833 701 916 692 1020 1050 969 831 726 456
824 702 1120 1100 832 764 821 768 845 864 862 698 845 744 796 1040 759 781 865 845 944 984 897
822 1010 771 676 649 846 812 742 801 1040 860 874 848 890 744 749 838 1050 918 986 797 923 975
815 1020 906 901 1170 912 746 919 718 714 740
"""


def model(data: pd.DataFrame) -> Prepared:
    """Columns: y; optionally time. The rows are in order, and equally spaced."""
    y = numbers(data, "y")
    if len(y) < 3:
        raise DataError(f"A local level needs at least 3 rows, and the data have {len(y)}.")
    times, spread = row_labels(data, "time"), y.std() or 1.0  # priors follow the data's units
    with pm.Model(coords={"time": times, "later": times[1:]}) as m:
        step, noise = pm.HalfNormal("step", spread), pm.HalfNormal("noise", spread)
        first = pm.Normal("first", y.mean(), _VAGUE * spread)
        # pm.GaussianRandomWalk gives the same fit, but this form is the easier one to sample.
        walk = pm.math.concatenate([[0.0], pm.Normal("z", 0, 1, dims="later").cumsum()])
        level = pm.Deterministic("level", first + step * walk, dims="time")
        pm.Normal("y", level, noise, observed=y, dims="time")
    # As a parameter, `first` would fit the first row exactly, and make the likelihood unbounded.
    return prepare(m, random=["first", "z"])


def example_data() -> pd.DataFrame:
    return pd.DataFrame({"time": np.arange(1871, 1971), "y": np.array(_NILE.split(), float)})


def known_answer(data: pd.DataFrame) -> dict:
    """From the first value and the differences, whose covariance has three diagonals."""
    y = numbers(data, "y")
    if not np.ptp(y):
        return {}
    changes = np.diff(y, prepend=y.mean()) / y.std()

    def deviance(sds: np.ndarray) -> float:
        step, noise = sds**2
        bands = np.array([[-noise], [step + 2 * noise]]).repeat(len(y), axis=1)
        bands[1, 0] = _VAGUE**2 + noise
        factor = cholesky_banded(bands)
        return changes @ cho_solve_banded((factor, False), changes) + 2 * np.log(factor[1]).sum()

    starts = changes[1:].std() * np.array([[0.02, 0.7], [0.7, 0.3]]) + 1e-3
    options = {"xatol": 1e-9, "fatol": np.inf}
    found = [minimize(deviance, x, method="Nelder-Mead", options=options) for x in starts]
    sds = np.abs(min(found, key=lambda result: result.fun).x)
    return dict(zip(("step", "noise"), y.std() * np.where(sds < 1e-6, 0.0, sds), strict=True))
