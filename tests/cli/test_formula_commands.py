"""A formula in the place of a model file."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.miscmodels.ordinal_model import OrderedModel
from test_command_line import run  # noqa: F401

from ppmle import Comparison

# ruff: noqa: F811


@pytest.fixture(autouse=True)
def visits(tmp_path):
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=120), np.arange(120) % 12
    y = rng.poisson(np.exp(1 + 0.4 * x + 0.5 * rng.normal(size=12)[g]))
    grade = np.array(["low", "mid", "high"])[np.digitize(y, [2, 5])]
    table = pd.DataFrame({"Y": y, "x": x, "g": g, "grade": grade, "any": (y > 2) * 1})
    table.assign(gappy=table["x"].where(g > 0) ** 2).to_csv(tmp_path / "visits.csv", index=False)
    return table


def estimates(out):
    return {name: row["estimate"] for name, row in json.loads(out)["parameters"].items()}


def test_report_needs_no_model_file(run, tmp_path):
    line = "'y ~ x + (1|g)' --family poisson --data visits.csv"
    asked = "--exponentiate -o visits-report.html -o all.nc"
    code, out, err = run(f"report {line} --approximate --no-study --reps 0 --seed 1 {asked}")
    assert code == 0, err
    assert "1|g_sigma" in out
    page, saved = (tmp_path / "visits-report.html").read_text(), Comparison.load("all.nc")
    assert "<title>y ~ x + (1|g)" in page
    columns, ratios = ["estimate", "lower", "upper"], saved.ratios()
    assert list(ratios.index) == ["exp(Intercept)", "exp(x)"]
    assert_allclose(np.log(ratios[columns]), saved.intervals()[columns].iloc[:2])
    assert all("exp(x)" in text for text in (out, page))


def test_other_formulas_share_the_family(run, visits):
    code, out, _ = run(
        "fit 'any ~ x' --family binomial --data visits.csv --against 'any ~ 1' --json"
    )
    peer = smf.logit("any ~ x", visits).fit(disp=0)
    assert code == 0
    assert estimates(out) == pytest.approx(peer.params.to_dict(), rel=1e-6)
    assert json.loads(out)["tests"][0]["p_value"] == pytest.approx(peer.llr_pvalue, rel=1e-4)


def test_levels_order_an_ordinal_response(run, visits):
    line = (
        "fit 'grade ~ x' --family cumulative --levels grade=low,mid,high --data visits.csv --json"
    )
    codes = visits["grade"].map({"low": 0, "mid": 1, "high": 2})
    peer = OrderedModel(codes, visits[["x"]], distr="logit").fit(method="newton", disp=0)
    expected = [peer.params["x"], *peer.model.transform_threshold_params(peer.params)[1:-1]]
    out = run(line)[1]
    assert_allclose(list(estimates(out).values()), expected, rtol=1e-4)
    assert json.loads(out)["parameters"]["threshold[0]"]["p_value"] is None


def test_a_formula_predicts_new_rows_and_is_simulated(run, visits, tmp_path):
    line = "'y ~ scale(x) + grade' --family poisson --data visits.csv"
    new = pd.DataFrame({"x": [-1.0, 2.0], "grade": "mid"})
    new.to_csv(tmp_path / "new.csv", index=False)
    assert run(f"predict {line} --new new.csv -o out.csv")[0] == 0
    expected = smf.poisson("Y ~ x + grade", visits).fit(disp=0).predict(new)
    assert_allclose(pd.read_csv(tmp_path / "out.csv")["estimate"], expected, rtol=1e-6)
    code, out, _ = run(f"simulate {line} --n 120 --reps 20 -o study.nc --json")
    assert code == 0
    assert "grade[mid]" in {row["parameter"] for row in json.loads(out)["summary"]}


def test_levels_choose_the_reference(run):
    out = run("fit 'x ~ grade' --levels grade=mid,low,high --data visits.csv --json")[1]
    assert list(estimates(out)) == ["Intercept", "grade[low]", "grade[high]", "sigma"]
    assert "Reference levels: grade = mid." in json.loads(out)["ledger"]


def test_only_the_formulas_columns_decide_which_rows_are_missing(run):
    for formula, rows in (("y ~ x", 120), ("y ~ x; sigma ~ gappy", 110)):
        out = run(f"fit '{formula}' --data visits.csv --drop-missing --json")[1]
        assert json.loads(out)["n_obs"] == rows
    assert "sigma_gappy" in estimates(out)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("'y ~ age' --data visits.csv", "no column 'age' in visits.csv"),
        ("'y ~ log(age)' --data visits.csv", "no column 'age' in visits.csv"),
        ("'y ~ gappy' --data visits.csv", "no value in row 2 of visits.csv"),
        ("'x ~ y' --data visits.csv --family poisson", "in row 2 of visits.csv, but the family"),
        ("'y ~ x'", "A formula needs a table"),
        ("'y ~ x +' --data visits.csv", "Cannot read the formula"),
        ("'y ~ (x||g)' --data visits.csv", "Write (x|g)"),
        ("'y ~ spline(x)' --data visits.csv", "no function or link 'spline'"),
        ("'y ~ x' --data visits.csv --family negbin", "negativebinomial"),
        ("'y ~ x' --data visits.csv --family bernoulli", "must be all 0 and 1"),
        ("'y ~ grade' --data visits.csv --levels grade=low,mid", "it holds high, low and mid"),
        ("'grade ~ x' --data visits.csv", "grade holds labels"),
        ("'censored(y, any) ~ x' --data visits.csv", "where(event == 1"),
        ("normal --family poisson", "--family goes with a formula"),
    ],
)
def test_mistakes_are_named(run, line, message):
    code, _, err = run(f"fit {line}")
    assert code == 1
    assert message in err
    assert "did not expect" not in err


def test_without_bambi_a_formula_says_what_to_install(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "bambi", None)
    code, _, err = run("fit 'y ~ x' --data visits.csv")
    assert code == 1
    assert "pip install bambi" in err
    assert run("fit normal")[0] == 0


def test_saved_fits_make_a_table_with_the_limits_that_were_printed(run, visits, tmp_path):
    line = "--family poisson --data visits.csv"
    assert run(f"fit 'y ~ 1' {line} -o null.nc")[0] == 0
    out = run(f"fit 'y ~ x' {line} --se sandwich --exponentiate -o robust.nc -o robust.csv")[1]
    peer = smf.poisson("Y ~ x", visits).fit(disp=0, cov_type="HC0")
    limits = np.exp(peer.conf_int().loc["x"])
    written = pd.read_csv(tmp_path / "robust.csv", index_col=0)
    assert "exp(x)" in out
    assert_allclose(written.loc["exp(x)", ["lower", "upper"]].astype(float), limits, rtol=1e-5)
    (tmp_path / "visits.csv").unlink()
    code, out, _ = run("table null.nc robust.nc --exponentiate --decimals 3 -o both.md")
    assert code == 0
    assert "[{:.3f}, {:.3f}]".format(*limits) in out
    assert "sandwich" in (tmp_path / "both.md").read_text()
    assert "no such file" in run("table absent.nc")[2]
