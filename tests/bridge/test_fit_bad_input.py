"""Bad input gets an error that names the variable and the row."""

import numpy as np
import pymc as pm
import pytest

import ppmle
from ppmle import DataError, ModelError

X = np.linspace(-1, 1, 8)
Y = np.array([0.3, 1.2, 0.8, 2.5, 1.9, 3.1, 2.2, 4.0])


def spoil(values, row, value):
    return np.where(np.arange(len(values)) == row, value, values)


def regression(y=Y):
    with pm.Model(coords={"term": ["level", "slope"]}) as model:
        beta = pm.Normal("beta", 0, 5, dims="term")
        mean = beta[0] + beta[1] * pm.Data("dose", X)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 1), observed=y)
    return model


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("verb", [ppmle.fit_mle, ppmle.fit_map])
def test_a_predictor_that_is_not_finite(verb, value):
    model = regression()
    model["dose"].set_value(spoil(X, 5, value))
    with pytest.raises(DataError, match=rf"dose of y has the value {value} in row 5"):
        verb(model)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_cell_of_a_matrix_beside_infinite_censoring_limits(value):
    x = np.column_stack([np.ones(8), spoil(X, 6, value)])
    with pm.Model() as model:
        life = pm.Weibull.dist(2.0, pm.math.exp(x @ pm.Normal("beta", 0, 1, shape=2)))
        pm.Censored("y", life, None, np.where(Y > 3, Y, np.inf), observed=Y)
    with pytest.raises(
        DataError, match=rf"predictor of y has the value {value} in row 6, column 1"
    ):
        ppmle.fit_mle(model)


def test_an_infinite_predictor_that_a_sigmoid_would_swallow():
    with pm.Model() as model:
        eta = pm.Normal("slope", 0, 1) * spoil(X, 7, np.inf)
        pm.Bernoulli("y", logit_p=eta, observed=[0, 1, 0, 0, 1, 0, 1, 1])
    with pytest.raises(DataError, match="value inf in row 7"):
        ppmle.fit_mle(model)


def test_an_infinite_response():
    with pytest.raises(DataError, match="y has the value inf in row 2"):
        ppmle.fit_mle(regression(y=spoil(Y, 2, np.inf)))


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: pm.Poisson("y", pm.HalfNormal("m"), observed=[1, 3, -2]), "-2 in row 2"),
        (lambda: pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=[1, 2, 0]), "2 in row 1"),
        (lambda: pm.Gamma("y", pm.HalfNormal("a"), 1, observed=[1.0, -0.5]), "-0.5 in row 1"),
        (lambda: pm.Beta("y", pm.HalfNormal("a"), 2, observed=[0.2, 0.4, 1.0]), "1.0 in row 2"),
        (
            lambda: pm.Beta("y", *pm.HalfNormal("a", shape=2), observed=[0.2, 0.0, 0.5]),
            "0.0 in row 1",
        ),
        (lambda: pm.Binomial("y", 5, pm.Beta("p", 1, 1), observed=[6, 2]), "6 in row 0"),
        (lambda: pm.Normal("y", pm.Flat("m"), [1.0, -1.0, 2.0], observed=[1, 2, 3]), "0.* row 1"),
        (lambda: pm.Normal("y", pm.Flat("m"), 1, observed=np.array([])), "no observed values"),
    ],
)
def test_data_that_the_model_cannot_have_produced(declare, message):
    with pm.Model() as model:
        declare()
    with pytest.raises(DataError, match=rf"\by\b.*{message}"):
        ppmle.fit_mle(model)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: pm.Normal("mu"), "no observed variable"),
        (
            lambda: pm.Normal(
                "y", pm.Flat("m"), observed=pm.Minibatch(Y, batch_size=3), total_size=8
            ),
            "pm.Minibatch",
        ),
        (lambda: pm.Normal("y", 0, 1, observed=Y), "no free parameter"),
        (lambda: pm.Normal("y", pm.Poisson("k", 3), 1, observed=Y), "'k' is a discrete"),
        (
            lambda: pm.Normal("y", pm.Normal("b", shape=50_000).sum(), 1, observed=Y),
            "50,000 parameters, most of them in 'b'",
        ),
    ],
)
def test_models_that_have_no_mle(declare, message):
    with pm.Model() as model:
        declare()
    with pytest.raises(ModelError, match=message):
        ppmle.fit_mle(model)


@pytest.fixture(scope="module")
def prepared():
    return ppmle.prepare(regression())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: ppmle.fit_mle(m, initvals={"sigm": 1}), "'sigm'.*Did you mean 'sigma'"),
        (lambda m: ppmle.fit_mle(m, initvals={"sigma": -1}), "sigma = -1.0.*support"),
        (lambda m: ppmle.fit_mle(m, initvals={"beta": [1, 2, 3]}), r"beta.*shape \(2,\)"),
        (lambda m: ppmle.fit_mle(m, initvals={"y": 1}), "'y'"),
        (lambda m: ppmle.fit_mle(m, fixed={"beta[age]": 0}), r"beta\[age\].*beta\[slope\]"),
        (lambda m: ppmle.fit_mle(m, fixed={"sigma": -1}), "sigma = -1 cannot be held"),
        (lambda m: ppmle.fit_mle(m, fixed={"sigma": "one"}), "'one' for sigma"),
        (lambda m: ppmle.fit_mle(m).summary(var_names=["gamma"]), "'gamma'"),
        (lambda m: ppmle.fit_mle(m).interval("wald", ci_prob=95), "ci_prob is 95"),
        (lambda m: ppmle.prepare(m, random=["u"]), "random names 'u'"),
        (lambda m: ppmle.prepare(m, potentials={"p": "prior"}), "potentials names 'p'"),
        (lambda m: ppmle.fit_mle(ppmle.prepare(m, weights=[1, 2])), r"shape \(2,\).*y"),
        (lambda m: ppmle.fit_mle("model"), "Pass a pm.Model"),
    ],
)
def test_arguments_that_cannot_be_meant(prepared, call, message):
    with pytest.raises(ModelError, match=message):
        call(prepared)


def test_a_negative_weight(prepared):
    with pytest.raises(DataError, match=r"weights has -1\.0 in row 3"):
        ppmle.fit_mle(ppmle.prepare(prepared, weights=spoil(np.ones(8), 3, -1)))


def test_weights_for_a_model_with_no_data_are_not_ignored():
    with pm.Model() as model:
        pm.Normal("a")
    with pytest.raises(ppmle.ModelError, match="weights"):
        ppmle.fit_map(ppmle.prepare(model, weights={"y": [1, 2]}))
