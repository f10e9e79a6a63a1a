"""Each built-in model is fitted to its example data and held against its known answer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ppmle
from ppmle.model_file import load_model

CLASSICAL = [
    "bernoulli",
    "beta",
    "censored_income",
    "change_point",
    "conditional_normal",
    "linear_regression",
    "local_level",
    "multivariate_normal",
    "normal",
    "normal_means",
    "uniform",
]


@pytest.mark.filterwarnings("ignore::ppmle.FitWarning")
@pytest.mark.parametrize("name", CLASSICAL)
def test_the_fit_is_the_known_answer(name):
    file = load_model(name)
    data = file.example_data()
    fit, known = ppmle.fit_mle(file.build(data)), file.known_answer(data)
    assert known and fit.status == ("nonregular" if name == "uniform" else "ok")
    for variable, value in known.items():
        assert_allclose(fit.estimate[variable], value, rtol=1e-6, atol=1e-9, err_msg=variable)
    for variable, value in (file.known_se(data) if file.known_se else {}).items():
        assert_allclose(fit.se()[variable], value, rtol=1e-5, atol=1e-9, err_msg=variable)


def test_challenger_gives_the_published_slope():
    """Dalal, Fowlkes and Hoadley (1989), the logit of any failure on temperature."""
    fit = ppmle.fit_mle(load_model("challenger").build())
    slope = fit.summary().iloc[1]
    assert_allclose([slope["estimate"], slope["se"]], [-0.2322, 0.1082], atol=5e-5)
    assert np.round(fit.loglik, 3) == -10.158 and fit.n_obs == 23


def test_the_nile_gives_the_published_variances():
    """Durbin and Koopman, Time Series Analysis by State Space Methods, chapter 2."""
    file = load_model("local_level")
    answer = file.known_answer(file.example_data())
    assert_allclose([answer["noise"] ** 2, answer["step"] ** 2], [15099, 1469.1], rtol=2e-4)
