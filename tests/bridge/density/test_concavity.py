"""The proof of concavity: what it reaches, and that it never passes a function that is not."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import ppmle
from ppmle.bridge.density.concavity import prove_concave
from ppmle.bridge.graph.evaluate import evaluate

RNG = np.random.default_rng(0)
X, GROUP = RNG.normal(size=(40, 2)), np.arange(40) % 4
BINARY, COUNTS, POSITIVE = RNG.integers(2, size=40), RNG.poisson(3, 40), RNG.gamma(2, size=40)
exp, sigmoid = pm.math.exp, pm.math.sigmoid


def scale():
    return pm.HalfNormal("s")


CONCAVE = {
    "logit": lambda eta: pm.Bernoulli("y", logit_p=eta, observed=BINARY),
    "probit": lambda eta: pm.Bernoulli("y", pm.math.invprobit(eta), observed=BINARY),
    "cloglog": lambda eta: pm.Bernoulli("y", 1 - exp(-exp(eta)), observed=BINARY),
    "binomial": lambda eta: pm.Binomial("y", COUNTS + 2, sigmoid(eta), observed=COUNTS),
    "fixed effects": lambda eta: pm.Poisson(
        "y", POSITIVE * exp(eta) * pm.Gamma("a", 2, 1, shape=4)[GROUP], observed=COUNTS
    ),
    "exponential": lambda eta: pm.Exponential("y", exp(eta), observed=POSITIVE),
    "gamma of known shape": lambda eta: pm.Gamma("y", 2, 2 / exp(eta), observed=POSITIVE),
    "normal": lambda eta: pm.Normal("y", eta, scale(), observed=POSITIVE),
    "lognormal": lambda eta: pm.LogNormal("y", eta, scale(), observed=POSITIVE),
    "multinomial logit": lambda eta: pm.Categorical(
        "y", logit_p=pt.stack([0 * eta, eta, -eta], axis=1), observed=COUNTS % 3
    ),
}
NOT_CONCAVE = {
    "cauchy": lambda eta: pm.Cauchy("y", eta, 1, observed=POSITIVE),
    "curved mean": lambda eta: pm.Normal("y", exp(eta), scale(), observed=POSITIVE),
    "product": lambda eta: pm.Poisson("y", exp(eta * pm.Flat("c")), observed=COUNTS),
    "background": lambda eta: pm.Poisson("y", 1 + exp(eta), observed=COUNTS),
    "guessing": lambda eta: pm.Bernoulli("y", 0.2 + 0.8 * sigmoid(eta), observed=BINARY),
    "two scales": lambda eta: pm.Normal(
        "y", eta, pm.HalfNormal("s", shape=4)[GROUP], observed=POSITIVE
    ),
    "threshold": lambda eta: pm.Poisson("y", pt.switch(eta > 0, 1.0, 3.0), observed=COUNTS),
}


@pytest.mark.parametrize("name", CONCAVE | NOT_CONCAVE)
def test_likelihoods(name):
    with pm.Model() as model:
        (CONCAVE | NOT_CONCAVE)[name](X @ pm.Normal("b", shape=2))
    assert ppmle.prepare(model).likelihood().is_concave() == (name in CONCAVE)


def test_a_normal_prior_on_the_location_spoils_the_scale():
    """This posterior has two modes when the prior and the data conflict."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), scale(), observed=POSITIVE)
    assert not ppmle.prepare(model).posterior().is_concave()


def test_the_proof_follows_the_signs_of_the_data():
    with pm.Model() as model:
        b, c = pm.Flat("b"), pm.Data("c", np.ones(20))
        pm.Potential("p", -c * exp(b * X[:20, 0]))
    prepared = ppmle.prepare(model, potentials={"p": "likelihood"})
    assert prepared.likelihood().is_concave()
    pm.set_data({"c": X[20:, 0]}, model=model)
    assert not prepared.likelihood().is_concave()


UNARY = [
    *(pt.exp, pt.log, pt.log1p, pt.sigmoid, pt.softplus, pt.erfc, pt.tanh, pt.sqr, pt.sqrt, pt.abs),
    *(pt.neg, pt.neg, pt.log, pt.reciprocal, pt.log1mexp, pt.cumsum, pt.special.log_softmax),
    *(lambda x: x**3.0, lambda x: x**-2.0, lambda x: x[::-1], lambda x: x[0].inc(x[1])),
]
BINARY_STEPS = [
    *(pt.add, pt.sub, pt.mul, pt.true_div, lambda a, b: pt.switch(a > np.zeros(1), a, b)),
    lambda a, b: pt.switch(np.array([True, False, True]), a, b),
]
CONSTANTS = [[1.0], [0.5], [-1.0], [2.0], [0.3, 1.0, 2.0], [-1.0, 0.5, 1.0]]


def random_expression(rng, x, depth):
    if not depth:
        return pt.dot(rng.normal(size=(3, 2)), x)
    inner = random_expression(rng, x, depth - 1)
    if rng.random() < 0.6:
        return UNARY[rng.integers(len(UNARY))](inner)
    other = pt.constant(np.array(CONSTANTS[rng.integers(len(CONSTANTS))]))
    if rng.random() < 0.4:
        other = random_expression(rng, x, rng.integers(depth))
    return BINARY_STEPS[rng.integers(len(BINARY_STEPS))](*[inner, other][:: rng.choice([1, -1])])


def test_whatever_is_proved_lies_above_its_chords():
    rng, x, proved = np.random.default_rng(1), pt.vector("x", shape=(2,)), 0
    for _ in range(1500):
        term = random_expression(rng, x, rng.integers(2, 5))
        term = [term, -term, pt.log(term)][rng.integers(3)]
        if prove_concave([term], [x], {x: np.zeros(2)}).concave:
            proved += 1
            for a, b in rng.normal(0, 0.5, (6, 2, 2)):
                one, middle, other = (evaluate([term], {x: at})[0] for at in (a, (a + b) / 2, b))
                usable = np.isfinite(one) & np.isfinite(middle) & np.isfinite(other)
                chord = (one[usable] + other[usable]) / 2
                assert (middle[usable] >= chord - 1e-6 * (1 + np.abs(chord))).all()
    assert proved > 100
