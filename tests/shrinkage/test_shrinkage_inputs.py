"""Labels are kept and matched, and bad input is named."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from ppmle import DataError, ModelError
from ppmle import shrinkage as s

Y = pd.Series([1.0, 5, -2, 8, 3], list("abcde"), name="effect")
SE = pd.Series([1.0, 2, 1, 3, 0.5], Y.index)
COV = pd.DataFrame(np.diag(SE**2) + 0.2, Y.index, Y.index)
GRID = xr.DataArray(np.arange(6.0).reshape(2, 3) ** 2, {"site": ["p", "q"], "dose": [1, 2, 4]})


def test_series_are_matched_by_label():
    want = pd.Series(s.james_stein(Y.values, SE.values).estimate, Y.index, name="effect")
    pd.testing.assert_series_equal(s.james_stein(Y, SE[::-1]).estimate, want)
    pd.testing.assert_series_equal(s.james_stein(Y, SE[::-1].to_xarray()).estimate, want)


def test_a_covariance_and_a_target_are_matched_by_label():
    want = s.james_stein(Y.values, cov=COV.values, target=SE.values).estimate
    shuffled = COV.loc[list("cabed"), list("edcba")]
    assert_allclose(s.james_stein(Y, cov=shuffled, target=SE[::-1]).estimate, want)


def test_dataarrays_are_matched_by_dimension_and_coordinate():
    se = 1 + GRID / 10
    result = s.james_stein(GRID, se.T.isel(dose=[2, 0, 1]))
    want = s.james_stein(GRID.values.ravel(), se.values.ravel()).estimate
    xr.testing.assert_allclose(result.estimate, GRID.copy(data=want.reshape(2, 3)))
    assert result.summary().loc[("q", 4), "se"] == 3.5
    assert_allclose(s.ridge(GRID, se.isel(dose=0, drop=True)).se, [[1] * 3, [1.9] * 3])


def test_risk_passes_labels_on_to_the_estimator():
    labelled = s.risk(partial(s.empirical_bayes, target=SE[::-1]), Y, SE, reps=5, random_seed=0)
    plain = partial(s.empirical_bayes, target=SE.values)
    assert labelled == s.risk(plain, Y.values, SE.values, reps=5, random_seed=0)


def test_a_result_does_not_change_with_its_input_or_output():
    y = Y.to_numpy(copy=True)
    result = s.ridge(y, 1.0, penalty=1)
    y[:] = 0
    result.estimate[:] = 0
    assert_allclose([result.y, 2 * result.estimate], [Y, Y])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: s.ridge(Y, SE.mask(Y == 5, 0)), r"se\['b'\] is 0"),
        (lambda: s.ridge(Y.values, [1, 1, np.nan, 1, 1]), r"se\[2\] is nan"),
        (lambda: s.ridge(Y, -1), "se is -1"),
        (lambda: s.ridge(Y.astype("Float64").mask(Y == 8), 1), r"y\['d'\] is nan"),
        (lambda: s.ridge(np.ma.masked_equal([1, 2], 2), 1), r"y\[1\] is nan"),
        (lambda: s.ridge(GRID.where(GRID != 25), 1), r"\('q', 4\)"),
        (lambda: s.ridge(["a", "b"], 1), "real numbers"),
        (lambda: s.ridge([], 1), "empty"),
        (lambda: s.ridge(Y, [1, 2]), r"shape \(2,\)"),
        (lambda: s.ridge(Y, SE.rename({"e": "z"})), "se has no entry 'e'"),
        (lambda: s.ridge(Y, SE.reset_index(drop=True)), "se has no entry 'a'"),
        (lambda: s.ridge(Y, SE.rename({"e": "a"})), "repeats the label 'a'"),
        (lambda: s.ridge(Y.values, SE), "se has labels and y has none"),
        (lambda: s.ridge(GRID, GRID.rename(dose="day") + 1), "dimension 'day'"),
        (lambda: s.ridge(Y, cov=np.triu(COV)), "not symmetric"),
        (lambda: s.ridge(Y, cov=np.eye(5) - 0.2), "not positive definite: entry 'e'"),
        (lambda: s.ridge(Y, cov=COV.mask(COV > 9)), r"cov\['d'\] is nan"),
        (lambda: s.james_stein(Y[:3], 1), "at least 4 entries, and there are 3"),
        (lambda: s.james_stein(Y[:2], 1, target=0), "at least 3 entries"),
        (lambda: s.james_stein(0 * Y, 1, positive_part=False), "exactly on the target"),
        (lambda: s.soft_threshold(Y, 1, threshold=-1), "threshold is -1"),
        (lambda: s.risk(lambda y, se: y * np.nan, Y, 1), r"result\['a'\] is nan"),
    ],
)
def test_bad_data_is_named(call, message):
    with pytest.raises(DataError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: s.ridge(Y), "exactly one of se"),
        (lambda: s.ridge(Y, SE, cov=COV), "exactly one of se"),
        (lambda: s.ridge(Y, 1, penalty=-1), "penalty must be"),
        (lambda: s.james_stein(Y, 1, target="median"), "is 'median'. Use .*'mean'"),
        (lambda: s.hard_threshold(Y, 1, threshold="sure"), "soft thresholding only"),
        (lambda: s.empirical_bayes(Y, 1, prior="laplace"), "is 'laplace'. Use .*'npmle'"),
        (lambda: s.empirical_bayes(Y, cov=COV, prior="npmle"), "independent errors"),
        (lambda: s.empirical_bayes(Y, 1, grid=[0, 1]), "grid= has no meaning"),
        (lambda: s.empirical_bayes(Y, 1).interval(ci_prob=95), "ci_prob"),
        (lambda: s.risk(s.linear, Y, 1), "matrix"),
        (lambda: s.risk(lambda y, se: y.mean(), Y, 1), "one estimate for each entry"),
    ],
)
def test_bad_options_are_named(call, message):
    with pytest.raises(ModelError, match=message):
        call()
