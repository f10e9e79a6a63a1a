"""Each option, through `compare` and the command line, in each table that it bears on."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
from compared import quietly
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import fractional_matrix_power

import ppmle
from ppmle.bridge.model.space import Space
from ppmle.cli import main
from ppmle.model_file import load_model

RNG = np.random.default_rng(0)
FIRM = np.repeat(np.arange(40), 5)
DATA = pd.DataFrame(
    {
        "y": RNG.normal(size=40)[FIRM] + 0.3 * RNG.normal(size=200),
        **{name: RNG.normal(size=40)[FIRM] for name in "abc"},
    }
)
OLS = sm.OLS(DATA["y"], sm.add_constant(DATA[["a", "b", "c"]]))
CLUSTERED = OLS.fit(cov_type="cluster", cov_kwds={"groups": FIRM, "use_correction": False})
SE = CLUSTERED.bse.to_numpy() * np.sqrt(40 / 39)
BETA = CLUSTERED.params.to_numpy()


def bell_and_mccaffrey():
    """CR2's standard errors and degrees of freedom, from the hat matrix as they define them."""
    spread = np.linalg.pinv(OLS.exog)
    residual = np.eye(200) - OLS.exog @ spread
    parts = np.array(
        [
            spread[:, own]
            @ fractional_matrix_power(residual[own][:, own], -0.5).real
            @ residual[own]
            for own in np.eye(40, dtype=bool)[:, FIRM]
        ]
    ).swapaxes(0, 1)
    values = np.linalg.eigvalsh(parts @ parts.mT)
    return np.linalg.norm(parts @ OLS.endog, axis=1), values.sum(1) ** 2 / (values**2).sum(1)


CR2, DF = bell_and_mccaffrey()
P = 2 * stats.t.sf(np.abs(BETA / CR2), DF)


@cache
def regression():
    return ppmle.prepare(load_model("linear_regression").build(DATA))


def command(capsys, line):
    with pytest.raises(SystemExit) as stopped:
        main([*line.split(), "--json", "--quiet"])
    assert not stopped.value.code
    return json.loads(capsys.readouterr().out)


@pytest.fixture
def table_on_disk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("plain.csv", index=False)
    DATA.assign(firm=FIRM).to_csv("firms.csv", index=False)


@pytest.fixture(params=["python", "command line"])
def saved(request, table_on_disk, capsys):
    """The file of a comparison with these keywords, made by either route."""

    def run(*, against=False, **keywords):
        if request.param == "python":
            others = {"other": regression()} if against else None
            quietly(regression(), posterior=False, against=others, **keywords).save("out.nc")
            return ppmle.Comparison.load("out.nc")
        words = {
            "cluster": lambda _: "--cluster firm",
            "tests": lambda x: f"--test {x}",
            "region": lambda x: f"--region {','.join(x)}",
        }
        options = [
            words[k](x) if k in words else f"--{k.replace('_', '-')} {x}"
            for k, x in keywords.items()
        ]
        data = "firms.csv" if "cluster" in keywords else "plain.csv"
        options += ["--against linear_regression"] * against
        line = f"report linear_regression --data {data} --no-sample --seed 1 -o out.nc"
        command(capsys, " ".join([line, *options]))
        return ppmle.Comparison.load("out.nc")

    return run


def test_clusters_and_ci_prob(saved):
    file = saved(
        cluster=FIRM,
        ci_prob=0.8,
        tests="beta[a]",
        bootstrap="case",
        region=("beta[a]", "beta[b]"),
        against=True,
        shrink="beta",
        reps=200,
    )
    upper = BETA + stats.t.ppf(0.9, DF) * CR2
    assert file.tree.attrs["n_clusters"] == 40
    assert_allclose(file.summary()["mle_se"][:4], SE, rtol=1e-6)
    assert_allclose(file.tree["mle_se"]["beta"], SE, rtol=1e-6)
    assert_allclose(file.tree["mle_laplace"]["beta"].std(("chain", "draw")), SE, rtol=0.06)
    assert_allclose(file.table("standard_errors")["clustered"][:4], SE, rtol=1e-6)
    assert_allclose(file.table("shrinkage_estimates")["se"], SE, rtol=1e-6)
    assert_allclose(file.summary()["mle_upper"][:4], upper, rtol=1e-6)
    assert_allclose(file.intervals()["upper"][:4], upper, rtol=1e-6)
    pull = (file.summary()["map"][:4] - BETA) / SE
    assert_allclose(file.gaps()["prior_pull"][:4], pull, atol=1e-6)
    assert_allclose(file.table("zero_tests")["p_wald"], P, rtol=1e-5)
    assert file.tests()["reference"].tolist() == [f"F, 1 and {round(DF[1], 1):g} df"] * 2
    assert file.tests()["p_value"].iloc[0] == pytest.approx(P[1], rel=1e-5)
    assert_allclose(file.table("bootstrap")["se"][:4], SE, rtol=0.25)
    assert_allclose((file.table("bootstrap")["upper"][:4] - upper) / SE, 0, atol=0.6)
    assert not {"region", "criteria", "profiles", "study_summary"} & set(file.tree.children)
    assert "p_lr" not in file.table("zero_tests")
    assert file.normality()["wald_miss_lower"].isna().all()
    assert {"the joint region", "the other models"} <= file.omitted.keys()
    assert file.table("omitted_details")["reason"].str.contains("clustered").sum() == 5


def test_the_parametric_bootstrap_does_not_drop_the_clusters(saved):
    file = saved(cluster=FIRM, bootstrap="parametric", reps=200)
    assert "draws no clusters" in file.omitted["bootstrap"]
    assert file.table("bootstrap").empty


def test_reps_and_ci_prob_without_clusters(saved):
    file = saved(ci_prob=0.8, reps=200, region=("beta[a]", "beta[b]"), against=True)
    plain = OLS.fit().bse.to_numpy() * np.sqrt(196 / 200)
    assert_allclose(file.summary()["mle_upper"][:4], BETA + 1.2815516 * plain, rtol=1e-6)
    quoted = np.where(file.intervals()["approved"][:4], plain, OLS.fit(cov_type="HC0").bse)
    assert_allclose(file.intervals()["upper"][:4], BETA + 1.2815516 * quoted, rtol=1e-6)
    assert file.table("region")["cutoff"].iloc[0] == pytest.approx(stats.chi2.ppf(0.8, 2))
    assert file.tests().set_index("test").loc["Information-matrix test", "reps"] == 200
    assert file.study.replicates.sizes["rep"] == 200
    assert_allclose(file.table("criteria")["loglik"], OLS.fit().llf)
    none = saved(reps=0, bootstrap="case")
    assert none.study is None and none.tests().empty and "reps is 0" in none.omitted["bootstrap"]


def test_one_seed_repeats_every_table_and_another_changes_each_simulated_one():
    def tree(seed):
        keywords = {"bootstrap": "case", "draws": 50, "tune": 20, "reps": 200, "shrink": False}
        with pytest.warns(ppmle.SamplingWarning):
            return ppmle.compare(regression(), random_seed=seed, **keywords).to_datatree()

    first, again, other = tree(1), tree(1), tree(2)
    assert first.equals(again)
    for name in ("posterior", "laplace", "mle_laplace", "bootstrap", "study_summary"):
        assert not first[name].to_dataset().equals(other[name].to_dataset()), name
    # The two approximations nearly coincide, so shared noise would correlate them perfectly.
    draws = [first[name]["sigma"].values.ravel() for name in ("laplace", "mle_laplace")]
    assert abs(np.corrcoef(draws)[0, 1]) < 0.3


def test_initvals_reach_every_fit_and_are_converted_once_for_each(monkeypatch):
    with pm.Model() as model:
        pm.Poisson("y", pm.Normal("mu", 0, 50) ** 2 + 1, observed=[8, 12, 10])
    conversions, start = [], Space.start

    def counted(self, initvals, *arguments, **keywords):
        conversions.extend([initvals] if initvals else [])
        return start(self, initvals, *arguments, **keywords)

    monkeypatch.setattr(Space, "start", counted)
    prepared = ppmle.prepare(model)
    for sign in (1, -1):  # the likelihood cannot tell the signs apart
        conversions.clear()
        keywords = {"penalty": "firth", "posterior": False, "reps": 0}
        comparison = quietly(prepared, initvals={"mu": 2.0 * sign}, **keywords)
        row, firth = comparison.summary().loc["mu"], comparison.extras.firth.estimate["mu"]
        assert_allclose([row["mle"], row["map"], row["laplace_mean"], firth], 3 * sign, atol=0.1)
        assert len(conversions) == 3  # the likelihood, the posterior and Firth's


def test_the_kind_of_error_reaches_the_table_and_the_tests(table_on_disk, capsys):
    robust = OLS.fit(cov_type="HC0")
    found = command(capsys, "fit linear_regression --data plain.csv --se sandwich --test beta[a]")
    assert found["parameters"]["beta[a]"]["se"] == pytest.approx(robust.bse["a"])
    assert found["tests"][0]["p_value"] == pytest.approx(robust.pvalues["a"])
    line = "fit linear_regression --data firms.csv --cluster firm --against linear_regression"
    found = command(capsys, f"{line} --test beta[a]")
    assert found["tests"][0]["p_value"] == pytest.approx(P[1])
    assert "criteria" not in found and "clustered" in found["omitted"]["the other models"]


def test_no_unclustered_interval_stands_in_for_a_missing_clustered_one():
    state, after = np.repeat([0, 1], 100), np.tile([0, 1], 100)
    with pm.Model() as model:
        mean = np.c_[np.ones(200), state, after, state * after] @ pm.Normal("beta", shape=4)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=DATA["y"])
    with pytest.warns(ppmle.FitWarning, match="only 2 clusters"):
        comparison = ppmle.compare(model, cluster=state, posterior=False, reps=0)
    table = comparison.intervals().iloc[:4]
    assert (table["quote"] == "none").all() and table["lower"].isna().all()
    assert "only 2 clusters" in comparison.verdict


def test_average_effects_are_clustered_too():
    unit = {"a": 1}, {"a": 0}
    asked = {"slopes": "a", "contrasts": {"a": 1}, "posterior": False, "reps": 0, "cluster": FIRM}
    with pytest.raises(ppmle.ModelError, match="Give pairs of settings"):
        quietly(regression(), **asked)
    table = quietly(regression(), **asked | {"contrasts": unit}).marginal_effects()
    assert_allclose(table[["estimate", "se", "p_value"]], [[BETA[1], SE[1], P[1]]] * 2, rtol=1e-5)
