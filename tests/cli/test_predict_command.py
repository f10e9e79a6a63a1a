"""`ppmle predict`, and the average effects of `fit` and `report`, against statsmodels."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import ppmle
from ppmle.cli import main

MODEL = """
import pandas as pd
import pymc as pm

def model(data):
    age = data["age"].to_numpy(float)
    codes, arms = pd.factorize(data["arm"], sort=True)
    with pm.Model(coords={"arm": arms}) as m:
        line = pm.Normal("a", dims="arm")[codes] + pm.Normal("b") * (age - age.mean()) / age.std()
        pm.Bernoulli("cured", logit_p=line, observed=data["cured"])
    return m
"""
RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"age": RNG.integers(20, 70, 200), "arm": RNG.choice(["01", "<b>"], 200)})
DATA["cured"] = 1 * (RNG.logistic(size=200) < (DATA["age"] - 45) / 15 + (DATA["arm"] == "01"))
PEER = smf.logit("cured ~ age + arm", DATA).fit(disp=0)
MARGINS = PEER.get_margeff(dummy=True)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("trial.py").write_text(MODEL)
    DATA.rename(columns={"age": "years"}).to_csv("trial.csv", index=False)
    Path("new.csv").write_text("name,years,arm\nAda,30,01\nBo,95,01\n")

    def command(verb, options):
        with pytest.raises(SystemExit) as stop:
            main([verb, *shlex.split(f"trial.py --data trial.csv --column age=years {options}")])
        return stop.value.code, *capsys.readouterr()

    return command


def test_new_rows_are_written_beside_their_predictions(run):
    code, out, _ = run("predict", "--new new.csv -o out.csv")
    assert code == 0 and "Predictions of the mean of cured, with 95% Wald intervals" in out
    saved = pd.read_csv("out.csv")
    want = PEER.get_prediction(pd.DataFrame({"age": [30, 95], "arm": "01"})).summary_frame()
    assert_allclose(saved[["estimate", "se", "lower", "upper"]], want, rtol=1e-5)
    assert list(saved["name"]) == ["Ada", "Bo"]
    out = json.loads(run("predict", "--of cdf --at 0,1 --by arm --json")[1])["predictions"]
    assert_allclose([x["estimate"] for x in out], [*1 - DATA.groupby("arm")["cured"].mean(), 1, 1])
    assert "180 more rows are not shown" in run("predict", "")[1]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("years,arm\n30,02\n", "", "'arm' holds '02' in row 2 of new.csv"),
        ("arm\n01\n", "", "no column 'age' in new.csv"),
        ("years,arm\n30,01\n,01\n", "", "has no value in row 3 of new.csv"),
        ("years,arm\n30,01\n", "-o new.csv", "it is the data file"),
        ("years,arm\n30,01\n", "--of quantile", "need --at"),
    ],
)
def test_faults_in_the_new_rows_are_named(run, text, options, message):
    Path("new.csv").write_text(text)
    code, _, error = run("predict", f"--new new.csv {options}")
    assert code == 1 and message in error
    assert Path("new.csv").read_text() == text


def test_average_effects_reach_the_text_the_page_and_the_file(run):
    asked = "--slopes age --contrast 'arm=<b>,01'"
    want = np.c_[MARGINS.margeff, MARGINS.margeff_se][::-1]
    printed = pd.DataFrame(json.loads(run("fit", f"{asked} --json")[1])["marginal_effects"]).T
    assert_allclose(printed[["estimate", "se"]].astype(float), want, rtol=1e-5)
    code, out, _ = run("report", f"{asked} --no-sample --no-study --reps 0 -o r.html -o r.nc")
    assert code == 0 and "slope in age" in out
    saved = ppmle.Comparison.load("r.nc").marginal_effects()
    assert_allclose(saved[["estimate", "se"]], want, rtol=1e-5)
    page = Path("r.html").read_text()
    assert "Average effects on the mean of cured" in page and "(arm=&lt;b&gt;) - (arm=01)" in page
    assert "Did you mean 'age'" in run("fit", "--slopes aeg")[2]
