"""The commands, as a user types them."""

import json
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import ppmle
from ppmle.cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(line):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line))
        return stop.value.code, *capsys.readouterr()

    return command


def test_help_and_models_import_nothing_heavy():
    code = (
        "import sys, contextlib\nfrom ppmle.cli import main\n"
        "for words in (['--help'], ['report', '--help'], ['models']):\n"
        "    with contextlib.suppress(SystemExit): main(words)\n"
        "print(sorted({'numpy', 'pymc', 'jax', 'pandas'} & set(sys.modules)))"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "--header-row" in printed
    assert "<bool>" not in printed
    assert "O-ring failure" in printed
    assert printed.endswith("[]\n")


def test_report_writes_the_page_the_data_and_the_parts(run, tmp_path):
    code, out, _ = run(
        "report challenger --draws 300 --reps 200 --seed 1 -o page.html -o all.nc --export parts "
        "--tables md --figures svg --test 'slope = 0' --bootstrap parametric "
        "--region intercept,slope"
    )
    assert code == 0
    assert out.startswith("The normal approximation does not hold")
    page = (tmp_path / "page.html").read_text()
    for text in (
        "Known answer",
        "-0.2322",
        "-10.158",
        "7.952",
        "Parametric bootstrap",
        "joint profile",
        "at this n?",
    ):
        assert text in page
    assert ppmle.Comparison.load(tmp_path / "all.nc").tests()["statistic"][0] == pytest.approx(
        7.952, abs=1e-3
    )
    assert {path.suffix for path in (tmp_path / "parts").iterdir()} == {".md", ".svg"}


def test_a_hierarchy_is_reported_and_its_mode_found_without_sampling(run, tmp_path):
    code, out, _ = run("report eight_schools --approximate --reps 0 --seed 1 --json -o all.nc")
    printed = json.loads(out)
    assert code == 0 and printed["sampling"] is None and printed["nested"]["findings"] == ""
    assert printed["ladder"][-1]["method"] == "nested approximation"
    assert run("fit eight_schools --map --marginal")[1].startswith("Marginal posterior mode")
    for line in ("report eight_schools --approximate --no-sample", "fit eight_schools --marginal"):
        assert run(line)[0] != 0


def test_fit_reads_a_users_file_and_prints_json(run, tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"Wage": rng.normal(size=60), "age": rng.normal(size=60), "firm": np.arange(60) // 4}
    )
    data.to_csv(tmp_path / "wages.csv", sep=";", decimal=",", index=False)
    code, out, _ = run(
        "fit linear_regression --data wages.csv --column y=wage --cluster firm --json -o table.csv"
    )
    assert code == 0
    parameters = json.loads(out)["parameters"]
    clusters = {"groups": data["firm"], "use_correction": False}
    ols = sm.OLS(data["Wage"], sm.add_constant(data["age"])).fit(
        cov_type="cluster", cov_kwds=clusters
    )
    assert not any("firm" in name for name in parameters)
    assert parameters["beta[age]"]["estimate"] == pytest.approx(ols.params["age"])
    assert parameters["beta[age]"]["se"] == pytest.approx(ols.bse["age"] * np.sqrt(15 / 14))
    assert pd.read_csv(tmp_path / "table.csv", index_col=0).loc["beta[age]", "se"] == pytest.approx(
        parameters["beta[age]"]["se"]
    )


def test_fit_gives_rstar_intervals_and_tests(run):
    found = json.loads(run("fit challenger --interval rstar --test slope --json")[1])
    slope = found["parameters"]["slope"]
    assert (slope["lower"], slope["upper"]) == pytest.approx((-0.4690, -0.0467), abs=5e-4)
    assert slope["estimate"] < slope["median_unbiased"] < slope["upper"]
    assert found["tests"][-1]["name"] == "r* test"


def test_fit_profiles_and_compares_models(run, tmp_path):
    (tmp_path / "null.py").write_text(
        "import pymc as pm\nprint('chatter')\n"
        "def model(data):\n    with pm.Model() as m:\n"
        "        pm.Bernoulli('failure', logit_p=pm.Flat('intercept'), observed=data.failure)\n"
        "    return m\n"
    )
    code, out, _ = run(
        "fit challenger --interval profile --against null.py --plot profiles.svg --json"
    )
    result = json.loads(out)
    assert code == 0
    assert result["parameters"]["slope"]["lower"] == pytest.approx(-0.5155, abs=1e-3)  # R's confint
    assert result["tests"][0]["statistic"] == pytest.approx(7.952, abs=1e-3)
    assert "slope" in (tmp_path / "profiles.svg").read_text()


def test_simulate_saves_a_study(run, tmp_path):
    code, out, _ = run(
        "simulate bernoulli --n 50 --reps 200 --truth p=0.5 --seed 1 --json -o study.nc"
    )
    assert code == 0
    assert json.loads(out)["summary"][0]["sd"] == pytest.approx(np.sqrt(0.25 / 50), rel=0.15)
    assert ppmle.Study.load(tmp_path / "study.nc").truth["p"] == 0.5


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("report chalenger", "Did you mean 'challenger'"),
        ("report broken.py -o absent/page.html", "there is no folder absent"),
        ("report broken.py -o page.pdf", ".html or .nc"),
        ("report broken.py --export broken.py", "not a folder"),
        ("fit broken.py", "broken.py, line 1"),
        ("fit normal --data absent.csv", "There is no file absent.csv"),
        ("fit normal --data x.csv -o x.csv", "it is the data file"),
        ("fit normal --data x.csv --cluster firm", "firm"),
        ("fit normal --sheet 2024", "--data FILE"),
        ("fit normal --fixed sigma", "sigma=2"),
        ("fit normal --data x.csv --column share", "x=share"),
        ("fit normal --map --penalty firth", "--map"),
        ("simulate normal --n ten", "whole numbers"),
    ],
)
def test_an_error_is_one_message_and_a_failing_exit(run, tmp_path, line, said):
    (tmp_path / "broken.py").write_text("1 / 0\n")
    (tmp_path / "x.csv").write_text("x\n1\n2\n4\n")
    code, out, err = run(line)
    assert (code, out) == (1, "")
    assert err.startswith("Error: ")
    assert said in err
    assert "did not expect" not in err


def test_gaps_are_named_by_column_and_only_columns_in_use_cost_rows(run, tmp_path):
    (tmp_path / "d.csv").write_text("y,x,unused\n1,1,\n2,,1\n2,3,\n5,4,1\n4,5,1\n7,6,1\n")
    (tmp_path / "m.py").write_text(
        "import pymc as pm\ndef model(data):\n    with pm.Model() as m:\n"
        "        pm.Normal('y', pm.Flat('b') * data.x.values, 1, observed=data.y)\n    return m\n"
    )
    code, _, err = run("fit m.py --data d.csv")
    assert code == 1 and "missing from 'x' (1) and 'unused' (2)" in " ".join(err.split())
    _, out, err = run("fit m.py --data d.csv --drop-missing")
    assert "n = 5," in out and "'x' (1): row 3" in err
    assert "n = 3," in run("fit m.py --data d.csv --drop-missing --keep x,y,unused")[1]
    assert "n = 3," in run("fit m.py --data d.csv --drop-missing --weights unused")[1]
    assert "n = 3," in run("fit linear_regression --data d.csv --drop-missing")[1]


@pytest.mark.parametrize(
    ("y", "predictors", "expected"),
    [
        ("data.y", "data.drop(columns='y')", ["x"]),
        ("data.y", "data[['x', 'firm']]", ["x", "firm"]),
        ("data.y", "data[['x', 'firm'] if 'firm' in data else ['x']]", ["x", "firm"]),
        ("data.iloc[:, 1]", "data.iloc[:, [-1]]", ["x"]),
    ],
)
def test_a_cluster_is_a_predictor_only_if_the_model_names_it(
    run, tmp_path, y, predictors, expected
):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"firm": np.arange(40) // 4, "y": rng.random(40), "x": rng.random(40)})
    data.to_csv(tmp_path / "d.csv", index=False)
    (tmp_path / "m.py").write_text(
        f"import pymc as pm\ndef model(data):\n    X = {predictors}.to_numpy()\n"
        "    with pm.Model() as m:\n"
        f"        pm.Normal('y', X @ pm.Flat('b', shape=X.shape[1]), 1, observed={y})\n"
        "    return m\n"
    )
    rows = json.loads(run("fit m.py --data d.csv --cluster firm --json")[1])["parameters"]
    least_squares = np.linalg.lstsq(data[expected], data["y"])[0]
    assert [row["estimate"] for row in rows.values()] == pytest.approx(least_squares)


def test_a_fault_in_a_predictor_is_not_blamed_on_the_clusters(run, tmp_path):
    (tmp_path / "d.csv").write_text("firm,y,x\na,1,1\na,3,\nb,2,3\nb,6,4\n")
    assert (
        "'x' has no value in row 3" in run("fit linear_regression --data d.csv --cluster firm")[2]
    )


def test_a_predictor_called_intercept_leaves_the_constant_in(run, tmp_path):
    (tmp_path / "d.csv").write_text("y,intercept\n1,1\n3,2\n2,3\n6,4\n")
    rows = json.loads(run("fit linear_regression --data d.csv --json")[1])["parameters"]
    found = [rows[name]["estimate"] for name in ("beta[intercept]", "beta[(intercept)]")]
    assert found == pytest.approx(np.polyfit([1, 2, 3, 4], [1, 3, 2, 6], 1))


def test_a_fit_reports_the_seed_that_repeats_it(run):
    line = "fit bernoulli --bootstrap parametric --reps 200 --json"
    first = json.loads(run(line)[1])
    assert json.loads(run(f"{line} --seed {first['random_seed']}")[1]) == first
    assert run("fit bernoulli --seed -1")[0] == 2
    assert "reps is 0" in run("fit bernoulli --bootstrap parametric --reps 0")[2]


def test_fit_prints_a_failed_check_and_saves_the_residuals(run, tmp_path):
    y = np.random.default_rng(0).exponential(size=80)
    pd.DataFrame({"x": y}).to_csv("skewed.csv", index=False)
    code, out, _ = run(
        "fit normal --data skewed.csv --residuals r.csv --influence i.csv --plot-data data.svg"
    )
    assert code == 0 and "The model does not fit" in out and "uniformity" in out
    np.testing.assert_allclose(pd.read_csv("r.csv")["x"], (y - y.mean()) / y.std(), atol=1e-6)
    assert pd.read_csv("i.csv")["cooks_distance"].argmax() == y.argmax()
    assert "Expected" in (tmp_path / "data.svg").read_text()
    assert "does not fit" not in (out := run("fit normal --check-model --reps 50")[1])
    assert "overall" in out and "Information-matrix" in out
