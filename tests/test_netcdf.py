import subprocess
import sys

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.netcdf import Format, write_tree

FULL_DISK = """
import resource, signal, sys
from pathlib import Path
import numpy as np, xarray as xr
from ppmle.errors import OutputError
from ppmle.netcdf import Format, write_tree

signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
tree = Format("study", 1).tree({"a": xr.Dataset({"x": ("row", np.arange(1e5))})})
try:
    write_tree(tree, Path(sys.argv[1]))
except OutputError as error:
    print(error)
"""


def test_a_disk_that_fills_gives_an_error_and_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "result.nc"
    path.write_text("earlier")
    done = subprocess.run([sys.executable, "-c", FULL_DISK, path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"Cannot write {path}" in done.stdout
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "earlier"


def test_labels_that_netcdf_cannot_hold_become_text(tmp_path):
    pairs = pd.MultiIndex.from_tuples([("a", 1), ("b", 2)], names=["letter", "digit"])
    group = xr.Dataset(
        {"x": (("pair", "mixed"), np.eye(2))}, xr.Coordinates.from_pandas_multiindex(pairs, "pair")
    ).assign_coords(mixed=np.array([1, "two"], object))
    write_tree(Format("study", 1).tree({"a": group}), tmp_path / "a.nc")
    found = Format("study", 1).read(tmp_path / "a.nc")["a"]
    assert found["x"].sel(pair="('b', 2)", mixed="two") == 1
