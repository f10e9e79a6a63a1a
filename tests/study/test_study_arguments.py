"""What `simulate` makes of its arguments, good and bad."""

from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import ppmle
from ppmle.study.rivals import Shrunk

simulate = partial(ppmle.simulate, reps=5, random_seed=1)
X = np.linspace(-1, 1, 12)
Y = 1 + 2 * X + np.cos(7 * np.arange(12))
SERIES = """
import numpy as np, pandas as pd, pymc as pm
TRUTH = {"mean": [0.0, 5.0]}
def example_data():
    return pd.DataFrame({"arm": [0] * 4 + [1] * 8, "y": np.arange(12.0)})
def model(data):
    with pm.Model() as m:
        mean = pm.Normal("mean", shape=2)
        for arm in (0, 1):
            pm.Normal(f"y{arm}", mean[arm], 1, observed=data.y[data.arm == arm].to_numpy())
    return m
"""


@pytest.fixture(scope="module")
def line():
    with pm.Model(coords={"term": ["level", "slope"]}) as model:
        x = pm.Data("x", X)
        b, sigma = pm.Normal("b", dims="term"), pm.HalfNormal("sigma")
        pm.Deterministic("variance", sigma**2)
        pm.Normal("y", b[0] + b[1] * x, sigma, observed=pm.Data("seen", Y))
    return ppmle.prepare(model)


def test_the_truth_is_the_mle_but_for_what_is_given(line):
    slope, level = np.polyfit(X, Y, 1)
    sigma = np.std(Y - level - slope * X)
    assert simulate(line).truth.tolist() == pytest.approx([level, slope, sigma, sigma**2])
    study = simulate(line, truth={"b[slope]": 0.0, "variance": 9.0})
    assert study.truth.tolist() == pytest.approx([level, 0, 3, 9])
    assert study.estimates["b"].dims == ("n", "rep", "term")
    assert study.estimates["term"].values.tolist() == ["level", "slope"]
    assert line.model["seen"].get_value().tolist() == Y.tolist()


def test_a_held_value_is_true_and_tightens_nothing_it_should_not(line):
    study = simulate(ppmle.fit_mle(line, fixed={"sigma": 2.0}))
    rows = study.summary().loc[12]
    assert rows.index.tolist() == ["b[level]", "b[slope]"]
    np.testing.assert_allclose(study.estimates["variance"], 4)
    exact = 2 / np.sqrt([12, X @ X])
    np.testing.assert_allclose(rows[["mean_se", "cramer_rao_sd"]].T, [exact, exact], rtol=1e-6)
    wald = (
        (study.replicates["estimate"] - study.replicates["truth"]) / study.replicates["se"]
    ) ** 2
    np.testing.assert_allclose(study.replicates["lr"][..., :2], wald[..., :2], atol=1e-4)


def test_a_rival_sees_the_replicates_own_responses_and_predictors(line):
    def least_squares(data):
        assert np.array_equal(data["seen"], data["y"])
        assert np.array_equal(data["x"], X[data["rows"]])
        return {"b": np.polyfit(data["x"], data["y"], 1)[::-1]}

    def fussy(data):
        if data["y"][0] > -1:
            raise ZeroDivisionError("too large")
        data["y"][:] = 0
        return {"sigma": 1.0}

    rivals = {"fussy": fussy, "OLS": least_squares, "half": Shrunk("b", lambda y, se: y / 2)}
    study = simulate(line, n=17, reps=12, rivals=rivals)
    found, mle = study.replicates["rival"][..., :2], study.replicates["estimate"][..., :2]
    np.testing.assert_allclose(found.sel(estimator="OLS"), mle, atol=1e-8)
    np.testing.assert_allclose(found.sel(estimator="half"), mle / 2)
    assert 0 < study.rivals().loc[(17, "sigma", "fussy"), "finite"] < 12
    assert "ZeroDivisionError: too large" in study.findings[-1]


def test_a_model_file_is_built_again_for_each_n(tmp_path):
    (path := tmp_path / "arms.py").write_text(SERIES)
    rows = simulate(path, n=[12, 30], lr_tests=0).summary()
    assert rows["truth"].tolist() == [0, 5, 0, 5]
    np.testing.assert_allclose(rows["mean_se"] ** -2, [4, 8, 10, 20])
    np.testing.assert_allclose(rows["cramer_rao_sd"] ** -2, [4, 8, 10, 20], rtol=1e-6)
    own = pd.DataFrame({"arm": [0] * 4 + [1] * 8, "y": [1.0] * 4 + [2.0] * 8})
    assert simulate(path, data=own, lr_tests=0).truth.tolist() == pytest.approx([1, 2])


def test_weights_count_towards_n_and_a_parameter_may_be_called_n():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("n"), 1, observed=[0.0, 1.0, 2.0])
    study = simulate(ppmle.prepare(model, weights=[5, 0, 11]))
    row = study.summary().loc[16, "n"]
    assert row[["truth", "mean_se", "cramer_rao_sd"]].tolist() == pytest.approx(
        [22 / 16, 0.25, 0.25]
    )
    assert study.estimates["n_"].shape == (1, 5)


def test_a_truth_on_the_edge_has_no_bound():
    study = simulate("bernoulli", truth={"p": 0.0})
    assert (study.estimates["p"] == 0).all() and study.summary()["failed"].item() == 1
    assert "edge of its support" in study.findings[-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n": 0}, "n is 0"),
        ({"n": [10, 2.5]}, "n is 2.5"),
        ({"n": []}, "n is empty"),
        ({"n": "many"}, "n is 'many'"),
        ({"reps": 1}, "reps is 1"),
        ({"random_seed": -1}, "random_seed is -1"),
        ({"truth": [1, 2]}, "truth is a list"),
        ({"truth": {"sgima": 1}}, "Did you mean 'sigma'"),
        ({"truth": {"sigma": -1}}, "not strictly inside"),
        ({"truth": {"b": [1, 2, 3]}}, r"shape \(2,\)"),
        ({"truth": {"sigma": np.nan}}, "finite numbers"),
        ({"truth": {"sigma": 2, "variance": 5}}, "variance = 5"),
        ({"truth": {"sigma": 2}, "fixed": {"sigma": 1}}, "truth and fixed disagree"),
        ({"var_names": "sigma", "fixed": {"sigma": 1}}, "no parameter to study"),
        ({"executor": 2}, "executor is a int"),
        ({"data": pd.DataFrame()}, "data is for a model file"),
        ({"rivals": [np.mean]}, "rivals is a list"),
        ({"rivals": {"r": 3}}, "must be a function"),
        ({"rivals": {"r": lambda data: data["z"]}}, "fails on every data set tried. KeyError"),
        ({"rivals": {"r": lambda data: 1.0}}, "must return a dict"),
        ({"rivals": {"r": lambda data: {"c": 1.0}}}, "no such parameter"),
        ({"rivals": {"r": lambda data: {"b": 1.0}}}, r"needs numbers of shape \(2,\)"),
        ({"rivals": {"r": ppmle.shrinkage.james_stein}}, "3 or more entries"),
    ],
)
def test_bad_arguments_are_named(line, arguments, message):
    with pytest.raises(ppmle.ModelError, match=message):
        simulate(line, **arguments)


def test_models_that_cannot_be_studied_as_asked():
    with pm.Model() as means:
        pm.Normal("y", pm.Normal("mu", shape=12), 1, observed=Y)
    with pytest.raises(ppmle.ModelError, match="only at its own n of 12"):
        simulate(means, truth={"mu": 0}, n=24)
    with pytest.raises(ppmle.ModelError, match="mu changes its shape"):
        simulate("normal_means", n=10)
    with pm.Model() as separated:
        pm.Bernoulli("y", logit_p=pm.Normal("b") * X, observed=X > 0)
    with pytest.raises(ppmle.ModelError, match="cannot stand in for the true values"):
        simulate(separated)
    with pytest.raises(ppmle.ModelError, match="fractions for x"):
        simulate("bernoulli", data_from="beta")
