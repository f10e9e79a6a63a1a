"""The .nc format, which later versions must go on reading."""

import json
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from compared import challenger, conjugate, with_everything

import ppmle
from ppmle.errors import OutputError

# Each was written once by that version of the format, and is never to be written again:
# ppmle report challenger --draws 10 --chains 2 --seed 1 -o comparison-format-1.nc
FORMAT_1 = Path(__file__).with_name("comparison-format-1.nc")
# ppmle report challenger --draws 10 --chains 2 --seed 1 --reps 200 --penalty firth
#     --bootstrap parametric -o comparison-format-2.nc
FORMAT_2 = Path(__file__).with_name("comparison-format-2.nc")
# The columns of version 1's checks of Wald's interval. Such a file keeps them when it is read.
REPLACED_IN_2 = {"implied_coverage", "shift", "cutoff"}
REPLACED_IN_2 |= {"coverage_wald", "coverage_profile", "without_wald"}


@pytest.mark.parametrize("build", [challenger, conjugate])
def test_the_tables_come_back_as_they_were(build, tmp_path):
    comparison = build()
    saved = ppmle.Comparison.load(comparison.save(tmp_path / "saved.nc"))
    assert saved.verdict == comparison.verdict
    for name in ("summary", "intervals", "normality", "gaps"):
        pd.testing.assert_frame_equal(
            getattr(saved, name)(),
            getattr(comparison, name)(),
            check_dtype=False,
            check_index_type=False,
        )
    assert json.loads(json.dumps(comparison.to_dict(), allow_nan=False))["verdict"] == saved.verdict


def test_plain_arviz_opens_it(tmp_path):
    tree = az.from_netcdf(challenger().save(tmp_path / "saved.nc"))
    means = challenger().summary()["posterior_mean"]
    np.testing.assert_allclose(az.summary(tree, round_to="none")["mean"].astype(float), means)
    assert tree["laplace"].sizes == tree["posterior"].sizes
    assert -14 < az.loo(tree).elpd < -11


@pytest.mark.parametrize("path", [FORMAT_1, FORMAT_2], ids=["1", "2"])
def test_each_format_is_still_read_and_its_groups_still_written(path):
    saved = ppmle.Comparison.load(path)
    assert saved.tree.equals(xr.load_datatree(path))
    assert saved.summary().loc["slope", "mle"] == pytest.approx(-0.2322, abs=1e-4)
    assert saved.intervals().loc["slope", "quote"] == ("profile" if path == FORMAT_1 else "rstar")
    assert saved.tests()["test"].tolist() == ["Information-matrix test"]
    old, new = saved.to_datatree(), with_everything().to_datatree()
    assert set(old.attrs) <= set(new.attrs)
    for name, group in old.children.items():
        kept = set(group) - (REPLACED_IN_2 if path == FORMAT_1 else set())
        assert {k: group[k].dims for k in kept}.items() <= {
            k: x.dims for k, x in new[name].items()
        }.items()


def test_only_format_2_has_the_pages_further_checks():
    first, second = map(ppmle.Comparison.load, (FORMAT_1, FORMAT_2))
    assert first.study is None and first.table("zero_tests").empty
    assert second.table("zero_tests").loc["slope", "lr"] == pytest.approx(7.952, abs=1e-3)
    assert second.study.summary()["reps"].tolist() == [200, 200]


def test_other_files_are_refused(tmp_path):
    later = xr.open_datatree(FORMAT_1).load()
    later.attrs["ppmle_format_version"] = 99
    later.to_netcdf(tmp_path / "later.nc")
    with pytest.raises(ppmle.DataError, match=r"version 99.*Upgrade"):
        ppmle.Comparison.load(tmp_path / "later.nc")
    (tmp_path / "text.nc").write_text("not netCDF")
    with pytest.raises(ppmle.DataError, match="not a netCDF file"):
        ppmle.Comparison.load(tmp_path / "text.nc")
    with pytest.raises(OutputError, match=r"\.html or \.nc"):
        challenger().save(tmp_path / "saved.pdf")
