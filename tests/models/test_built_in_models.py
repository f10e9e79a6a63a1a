"""Each built-in model's own PyMC likelihood is checked against the answers that it states."""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from scipy import stats

from ppmle import DataError
from ppmle.model_file import list_models, load_model

REGULAR = sorted(set(list_models()) - {"uniform", "change_point", "eight_schools", "local_level"})
UNCOMPILED = pytensor.compile.Mode(linker="py", optimizer=None)


@cache
def likelihood(name):
    """The log-likelihood of a flat vector on the declared scale, the known MLE and its names."""
    file = load_model(name)
    model, answer = file.build(), dict(file.known_answer(file.example_data()))
    if "cov" in answer:
        answer["chol"] = np.linalg.cholesky(answer["cov"])[np.tril_indices(3)]
    model = pm.model.transform.conditioning.remove_value_transforms(model)
    function = pytensor.function(
        model.value_vars, model.observedlogp, mode=UNCOMPILED, on_unused_input="ignore"
    )
    parts = [np.asarray(answer[value.name], float) for value in model.value_vars]
    names = np.repeat([value.name for value in model.value_vars], [part.size for part in parts])

    def loglik(point):
        pieces = np.split(point, np.cumsum([part.size for part in parts])[:-1])
        return float(function(*[a.reshape(b.shape) for a, b in zip(pieces, parts, strict=True)]))

    return loglik, np.concatenate([part.ravel() for part in parts]), names


@pytest.mark.parametrize("name", REGULAR)
def test_known_answer_and_se_are_those_of_the_declared_likelihood(name):
    from statsmodels.tools.numdiff import approx_fprime, approx_hess3

    loglik, point, names = likelihood(name)
    cov = np.linalg.inv(-approx_hess3(point, loglik, epsilon=1e-4))
    se = np.sqrt(np.diag(cov))
    newton_step = cov @ approx_fprime(point, loglik, centered=True).ravel()
    rounded = name == "challenger"
    assert np.all(np.abs(newton_step) < (1e-3 if rounded else 1e-6) * se)
    file = load_model(name)
    stated = file.known_se(file.example_data()) if file.known_se else {}
    for variable in set(stated) & set(names):
        np.testing.assert_allclose(se[names == variable], stated[variable], rtol=2e-3)


def test_challenger_has_the_published_likelihood_and_claims_nothing_for_other_data():
    loglik, point, _ = likelihood("challenger")
    assert loglik(point) == pytest.approx(-10.158, abs=1e-3)
    file = load_model("challenger")
    assert file.known_answer(file.example_data().iloc[::-1])
    assert file.known_answer(file.example_data().iloc[1:]) == {}


def test_uniform_likelihood_peaks_at_a_wall():
    loglik, point, _ = likelihood("uniform")
    assert loglik(point * 0.999) == -np.inf
    assert loglik(point) > loglik(point * 1.001)


def test_eight_schools_answer_on_and_off_the_boundary():
    file = load_model("eight_schools")
    assert [rv.name for rv in file.build().free_RVs] == ["mu", "tau", "z"]
    answer = file.known_answer(file.example_data())
    assert answer == {"mu": pytest.approx(7.686, abs=1e-3), "tau": 0}
    equal = file.example_data().assign(sigma=4.0)
    assert file.known_answer(equal)["tau"] == pytest.approx(np.sqrt(equal.y.var(ddof=0) - 16))


def test_baseball_loss_against_the_rest_of_the_season():
    file = load_model("baseball")
    error = file.known_answer(file.example_data())["ability"] - file.truth["ability"]
    assert np.sum(error**2) == pytest.approx(17.57, abs=0.015)


@pytest.mark.parametrize("name", sorted(set(REGULAR) - {"challenger", "censored_income"}))
def test_example_data_is_seeded_and_drawn_from_its_truth(name):
    file = load_model(name)
    data = file.example_data()
    pd.testing.assert_frame_equal(data, file.example_data())
    answer = file.known_answer(data)
    for variable, se in file.known_se(data).items():
        assert np.all(np.abs(answer[variable] - file.truth[variable]) < 3.5 * se)


def test_sparse_example_has_its_own_data_and_truth():
    sparse = load_model("normal_means", example="sparse")
    assert np.count_nonzero(sparse.truth["mu"]) == 3
    assert np.abs(sparse.example_data().y - sparse.truth["mu"]).max() < 3.5


def test_rivals_in_large_samples():
    grid = (np.arange(20_000) + 0.5) / 20_000
    moments = load_model("beta").rivals["moments"]({"x": stats.beta.ppf(grid, 2, 5)})
    assert moments == pytest.approx({"a": 2, "b": 5}, rel=1e-2)
    assert load_model("uniform").rivals["moments"]({"x": 7 * grid}) == pytest.approx({"beta": 7})
    recorded = {"log_income": stats.norm.ppf(grid, 3.7, 0.5).clip(3, 4)}
    assert load_model("censored_income").rivals["plain mean and sd"](recorded)["sigma"] < 0.35
    assert load_model("conditional_normal").rivals["plain mean"]({"x": [1, 3]}) == {"mu": 2}


def test_models_take_any_number_of_the_users_columns():
    data = pd.DataFrame(
        np.random.default_rng(0).normal(size=(9, 4)), columns=["a", "温度", " Y", "b"]
    )
    regression = load_model("linear_regression")
    assert regression.build(data).coords["term"] == ("intercept", "a", "温度", "b")
    assert regression.known_answer(data.assign(c=2 * data.a)) == {}
    assert len(load_model("multivariate_normal").build(data).coords["column"]) == 4


@pytest.mark.parametrize(
    ("name", "columns", "message"),
    [
        ("bernoulli", {"x": [1, 0.5]}, "'0.5' in the row with index 1.*whole number"),
        ("beta", {"x": [0.2, 1.0]}, "below 1"),
        ("normal", {"x": [0.2, np.nan]}, "no value.*drop_missing"),
        ("normal", {"x": [0.2, np.inf]}, "finite"),
        ("normal", {"x": []}, "no rows"),
        ("normal", {"share": [0.2]}, "--column x=share"),
        ("censored_income", {"log_income": [3.5, 5200]}, "at most 4"),
        ("linear_regression", {"y": [1, 2], "town": ["a", "b"]}, "'town'.*--keep"),
        ("multivariate_normal", {"x": [1, 2]}, "two or more"),
        ("baseball", {"hits": [9], "at_bats": [5]}, "more hits"),
        ("eight_schools", {"y": [1, 2], "sigma": [1, 1], "school": ["A", "A"]}, "repeats 'A'"),
    ],
)
def test_data_that_the_model_cannot_have_made_is_refused(name, columns, message):
    with pytest.raises(DataError, match=message):
        load_model(name).build(pd.DataFrame(columns))
