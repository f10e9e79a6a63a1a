"""KL divergence and Fisher information against their closed forms."""

import numpy as np
import pymc as pm
import pytest
from scipy.special import polygamma

import ppmle
from ppmle.model_file import load_model


def test_normal_divergence_is_not_symmetric():
    model = ppmle.prepare(load_model("normal").build())
    narrow, wide = {"mu": 0.0, "sigma": 1.0}, {"mu": 1.0, "sigma": 2.0}
    assert ppmle.kl_divergence(model, narrow, wide) == pytest.approx(np.log(2) + 2 / 8 - 0.5)
    assert ppmle.kl_divergence(model, wide, narrow) == pytest.approx(-np.log(2) + 5 / 2 - 0.5)
    assert ppmle.kl_divergence(model, wide, {"mu": 3.0}, n=None) == pytest.approx(40 * 0.5)
    assert ppmle.kl_divergence(model, wide, wide) == pytest.approx(0, abs=1e-12)
    about_variance = ppmle.fisher_information(model, wide, n=10, var_names="variance")
    assert about_variance.loc["variance", "variance"] == pytest.approx(10 / (2 * 16))


def test_the_uniform_has_a_divergence_but_no_information():
    model = ppmle.prepare(load_model("uniform").build())
    assert ppmle.kl_divergence(model, {"beta": 2}, {"beta": 3}) == pytest.approx(np.log(1.5))
    assert ppmle.kl_divergence(model, {"beta": 3}, {"beta": 2}) == np.inf
    with pytest.raises(ppmle.ModelError, match="no Fisher information"):
        ppmle.fisher_information(model, {"beta": 2})


def test_beta_information_is_on_the_declared_scale():
    exact = np.diag(polygamma(1, [2.0, 5.0])) - polygamma(1, 7.0)
    np.testing.assert_allclose(ppmle.fisher_information("beta", {"a": 2, "b": 5}), exact, rtol=1e-6)


def test_a_simplex_leaves_its_last_entry_out():
    with pm.Model() as model:
        pm.Categorical("y", pm.Dirichlet("p", np.ones(3)), observed=[0, 1, 2, 2])
    information = ppmle.fisher_information(model, {"p": [0.2, 0.3, 0.5]})
    assert list(information) == ["p[0]", "p[1]"]
    np.testing.assert_allclose(information, np.diag([1 / 0.2, 1 / 0.3]) + 1 / 0.5, rtol=1e-8)
