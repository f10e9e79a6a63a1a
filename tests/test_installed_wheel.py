"""A built wheel holds all that the commands need, away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
UV = os.environ.get("UV") or shutil.which("uv")


@pytest.mark.skipif(not UV, reason="building the wheel needs uv")
def test_every_command_runs_from_the_wheel(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in ("ppmle", "models"):
        shutil.copytree(ROOT / folder, source / folder)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = [UV, "build", "--quiet", "--wheel", "--python", sys.executable, "-o", tmp_path, source]
    subprocess.run(build, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    (tmp_path / "rates.csv").write_text("estimate,se\n1,1\n3,1\n2,1\n0,1\n5,1\n")

    script = f"""
import sys
import ppmle.cli
for line in ["models", "fit challenger", "report challenger --draws 200 --reps 0",
             "simulate bernoulli --n 20 --reps 50", "shrink rates.csv"]:
    sys.argv = ["ppmle", *line.split()]
    try:
        ppmle.cli.main()
    except SystemExit as stop:
        assert not stop.code, line
ours = [m for name, m in sys.modules.items() if name.split(".")[0] == "ppmle"]
assert all(m.__file__.startswith({str(site)!r}) for m in ours)
"""
    environment = os.environ | {"PYTHONPATH": str(site)}
    run = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    assert "-0.232" in run.stdout
    assert "<svg" in (tmp_path / "challenger-report.html").read_text()
    assert "<svg" in (tmp_path / "bernoulli-study.html").read_text()
