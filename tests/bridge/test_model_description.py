import numpy as np
import pymc as pm
import pytest

from ppmle.bridge.model.description import model_text, model_title

PRIORS = """
Bernoulli(p=0.3) Beta(alpha=2, beta=5) Binomial(n=7, p=0.2) Cauchy(alpha=1, beta=3)
Dirichlet(a=[1, 2, 4]) DiscreteUniform(lower=1, upper=9) Exponential(lam=4) Gamma(alpha=2, beta=5)
Gumbel(mu=1, beta=3) HalfCauchy(beta=2.5) HalfNormal(sigma=3) HalfStudentT(nu=4, sigma=2)
InverseGamma(alpha=3, beta=5) Laplace(mu=1, b=3) LogNormal(mu=1, sigma=3) Logistic(mu=1, s=3)
NegativeBinomial(n=4, p=0.2) Normal(mu=[0, 0.5], sigma=3) Pareto(alpha=3, m=2) Poisson(mu=4)
StudentT(nu=4, mu=1, sigma=3) TruncatedNormal(mu=1, sigma=3, lower=0, upper=5)
Uniform(lower=1, upper=3) Weibull(alpha=2, beta=5)
"""


@pytest.mark.parametrize("written", [f"{x.strip()})" for x in PRIORS.split(")")[:-1]])
def test_a_prior_reads_as_it_was_written(written):
    with pm.Model() as model:
        eval(written.replace("(", "('x', ", 1), vars(pm))
    assert model_text(model) == f"x ~ {written}"


def test_numbers_come_from_data_and_from_expressions():
    with pm.Model() as model:
        rate = pm.Exponential("rate", 1 / pm.Data("typical", 8.0))
        scale = pm.Exponential("scale", rate)
        pm.Normal("b", np.arange(30), scale)
        pm.Censored("t", pm.Weibull.dist(2, scale + 1), lower=None, upper=9, observed=[1.0, 9.0])
    assert model_text(model).splitlines() == [
        "rate ~ Exponential(lam=0.125)",
        "scale ~ Exponential(lam=f(rate))",
        "b ~ Normal(mu=[30 values from 0 to 29], sigma=scale)",
        "t ~ Censored(dist=Weibull(alpha=2, beta=f(scale)), lower=-inf, upper=9)",
    ]
    assert model_title(model) == "Censored Weibull model of t"
