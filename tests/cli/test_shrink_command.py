"""`ppmle shrink`, as a user types it."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from browser import visit

from ppmle.cli import main

NAMES = ["年龄", "<b>x</b>", "$a_b", "=1+1", "e", "f"]
Y = np.array([2.5, -1.0, 4.0, 0.5, 6.0, 1.5])
TRUTH = np.array([2.0, 0.5, 3.0, 1.0, 4.0, 2.0])
SHRUNK = Y - 3 * 1.5**2 / np.sum((Y - Y.mean()) ** 2) * (Y - Y.mean())
TABLE = pd.DataFrame({"School": NAMES, "Estimate": Y, "Std. Error": 1.5, "truth": TRUTH})


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(options, table=TABLE):
        table.to_csv("data.csv", index=False, sep=";", decimal=",")
        with pytest.raises(SystemExit) as stop:
            main(["shrink", "data.csv", *shlex.split(options)])
        return stop.value.code, *capsys.readouterr()

    return command


def test_json_and_a_table_need_neither_pymc_nor_matplotlib(tmp_path):
    TABLE.to_csv(tmp_path / "data.csv", index=False)
    code = (
        "import sys, contextlib\nfrom ppmle.cli import main\n"
        "with contextlib.suppress(SystemExit): main('shrink data.csv --json -o out.csv'.split())\n"
        "assert not {'pymc', 'jax', 'matplotlib'} & set(sys.modules)"
    )
    values = json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path))
    assert [row["name"] for row in values["estimates"]] == NAMES
    assert values["methods"]["james_stein"]["loss"] == pytest.approx(np.sum((SHRUNK - TRUTH) ** 2))
    written = pd.read_csv(tmp_path / "out.csv")
    np.testing.assert_allclose(written["james_stein"], SHRUNK)
    assert written["School"][3] == "'=1+1"


def test_the_report_keeps_labels_as_text(run):
    code, out, err = run("")
    assert (code, err) == (0, "")
    assert f"{np.sum((SHRUNK - TRUTH) ** 2):.2f} for James-Stein" in " ".join(out.split())
    seen = visit("data-shrinkage.html")
    assert (seen.errors, seen.requests, max(seen.overflow.values())) == ([], [], 0)
    assert all(text in seen.text for text in [*NAMES, "Stein's phenomenon", "ppmle shrink"])


def test_columns_a_common_error_and_a_regression_can_be_given(run):
    labels = ["007", "010", "1", "2", "3", "4"]
    table = pd.DataFrame({"name": labels, "lift": Y, "size": TRUTH})
    options = "--column estimate=lift --se 0.3 --covariate size --method james_stein"
    code, out, _ = run(f"{options} --json -o out.md", table)
    rows = pd.DataFrame(json.loads(out)["estimates"])
    residual = Y - np.polyval(np.polyfit(TRUTH, Y, 1), TRUTH)
    assert (code, list(rows["name"])) == (0, labels)
    np.testing.assert_allclose(rows["james_stein"], Y - 0.18 / (residual @ residual) * residual)
    assert "| 007 |" in Path("out.md").read_text()


@pytest.mark.parametrize(
    ("options", "table", "message"),
    [
        ("", TABLE.drop(columns="Std. Error"), "--se 1"),
        ("", TABLE.drop(columns="Estimate"), "--column estimate="),
        ("", TABLE.rename(columns={"Estimate": "y", "truth": "coef"}), "could be the estimate"),
        ("", TABLE.assign(**{"Std. Error": [1, 1, 0, 1, 1, 1]}), "row 4 of data.csv"),
        ("", TABLE.head(3), "at least 4 entries"),
        ("--se 2", TABLE, "--se is for"),
        ("--target middle", TABLE, "--target takes"),
        ("--target 0 --covariate truth", TABLE, "leave --target out"),
        ("--method lasso", TABLE, "'james_stein'"),
        ("-o data.csv", TABLE, "it is the data file"),
    ],
)
def test_bad_input_gets_one_message_and_no_file(run, options, table, message):
    code, out, err = run(options, table)
    assert (code, out) == (1, "")
    assert message in err
    assert [path.name for path in Path().iterdir()] == ["data.csv"]


def test_only_the_columns_in_use_cost_rows(run):
    table = TABLE.assign(remark=[1, None, None, 1, 1, 1], truth=[None, *TRUTH[1:]])
    _, out, _ = run("--drop-missing --json -o out.csv", table)
    assert [row["name"] for row in json.loads(out)["estimates"]] == NAMES[1:]


def test_an_export_cannot_replace_the_input(run, capsys):
    TABLE.to_csv(given := Path("table-2-estimates.csv"), index=False)
    before = given.read_bytes()
    with pytest.raises(SystemExit, match="1"):
        main(["shrink", str(given), "--export", "."])
    assert "the data file" in capsys.readouterr().err
    assert given.read_bytes() == before


def test_a_failed_write_keeps_the_printed_result(run, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full_disk)
    code, out, err = run("--json")
    assert code == 1 and "No space left" in err
    assert [row["name"] for row in json.loads(out)["estimates"]] == NAMES


def test_a_notebooks_plotting_backend_is_not_needed(tmp_path, monkeypatch):
    TABLE.to_csv(tmp_path / "data.csv", index=False)
    monkeypatch.setenv("MPLBACKEND", "a_backend_of_the_kernel")
    code = "from ppmle.cli import main; main('shrink data.csv --method james_stein'.split())"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, capture_output=True)
    assert "<svg" in (tmp_path / "data-shrinkage.html").read_text()
