"""`Fit.save` and `Fit.load`. Run this file to write a fixture for a new format version."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import ppmle
from ppmle import Fit, NotApplicable
from ppmle.inference.saved import FORMAT
from ppmle.model_file import load_model

HEIGHTS = np.array([[1.0, 2, 3], [4, 6, 5], [9, 7, 8], [2, 3, 7]])


def one_way():
    """Balanced, so the MLE has a closed form."""
    with pm.Model(coords={"plot": ["north", "süd", "a/b", "4"]}):
        mean = pm.Normal("mean", 0, 10)
        effect = pm.Normal("1|plot", 0, pm.HalfNormal("tau", 5), dims="plot")
        pm.Normal("y", mean + effect[:, None], pm.HalfNormal("sigma", 5), observed=HEIGHTS)
        return ppmle.fit_mle().derive({"share": "tau^2 / (tau^2 + sigma^2)"})


def unordered_labels():
    with pm.Model(coords={"day": pd.date_range("2020-01-01", periods=2), "dose": [30, 10]}):
        pm.Binomial("y", 9, pm.Beta("p", 2, 2, dims=("day", "dose")), observed=[[0, 3], [4, 5]])
        return ppmle.fit_mle(fixed={"p[1, 10]": 0.5})


def built_in(name, verb=ppmle.fit_mle, **keywords):
    return lambda: verb(load_model(name).build(), **keywords)


FITS = {
    "effects": one_way,
    "boundary": unordered_labels,
    "firth": built_in("challenger", penalty="firth"),
    "map": built_in("challenger", ppmle.fit_map),
    "reml": built_in("normal", reml=True),
    "discrete": built_in("change_point"),
}


@pytest.mark.filterwarnings("ignore::ppmle.FitWarning")
@pytest.mark.parametrize("name", FITS)
def test_a_loaded_fit_says_what_the_fit_said(name, tmp_path):
    fit = FITS[name]()
    loaded = Fit.load(fit.save(tmp_path / "fit.nc"))
    assert repr(loaded) == repr(fit)
    assert loaded._repr_html_() == fit._repr_html_()
    pd.testing.assert_frame_equal(loaded.cov(), fit.cov(), check_exact=True)
    how = {"ci_prob": 0.8, "exponentiate": True}
    pd.testing.assert_frame_equal(loaded.summary(**how), fit.summary(**how))
    pd.testing.assert_frame_equal(ppmle.model_table(loaded), ppmle.model_table(fit))
    kept = list(loaded.estimate)
    xr.testing.assert_equal(loaded.estimate, fit.estimate[kept])
    xr.testing.assert_equal(loaded.se(), fit.se()[kept])
    xr.testing.assert_allclose(loaded.interval(), fit.interval()[kept])
    assert json.loads(json.dumps(loaded.to_dict()))["aic"] == fit.to_dict()["aic"]
    if name in ("effects", "discrete"):
        pd.testing.assert_frame_equal(loaded.effects.summary(), fit.effects.summary())


def test_the_first_format_still_opens():
    loaded = Fit.load(Path(__file__).with_name("fit-format-1.nc"))
    means, within = HEIGHTS.mean(axis=1), HEIGHTS.var(axis=1, ddof=1).mean()
    tau = np.sqrt(means.var() - within / 3)
    assert_allclose(loaded.summary()["estimate"][:3], [4.75, tau, np.sqrt(within)], rtol=1e-6)
    assert loaded.cov(var_names="mean").iloc[0, 0] == pytest.approx(means.var() / 4, rel=1e-5)
    shrunk = (means - 4.75) * tau**2 / means.var()
    assert_allclose(loaded.effects.mode["1|plot"].sel(plot="süd"), shrunk[1], rtol=1e-5)
    # Twice the drop of the profile log-likelihood of the mean is 4 log(1 + d^2 / variance).
    reach = np.sqrt(means.var() * np.expm1(3.841459 / 4))
    assert_allclose(loaded.interval("profile")["mean"], [4.75 - reach, 4.75 + reach], rtol=1e-4)
    assert "Profile 2.5%" in repr(pickle.loads(pickle.dumps(loaded)))


def test_what_needs_the_model_says_so(tmp_path):
    fit = built_in("challenger")()
    loaded = Fit.load(fit.save(tmp_path / "fit.nc"))
    for call, message in [
        (lambda: loaded.test({"slope": 0}), "no 'test'.*pickle"),
        (lambda: loaded.predict(), "not the model or its data"),
        (lambda: loaded.summary("profile"), r"summary=fit.summary\('profile'"),
        (lambda: loaded.se("sandwich"), "only the observed information"),
        (lambda: loaded.effects, "no random effects"),
    ]:
        with pytest.raises(NotApplicable, match=message):
            call()
    with pytest.raises(ppmle.ModelError, match="this fit's own summary"):
        fit.save(tmp_path / "fit.nc", summary=ppmle.fit_map(fit.prepared).summary())
    with pytest.raises(ppmle.DataError, match="it holds a fit"):
        ppmle.Comparison.load(tmp_path / "fit.nc")
    with pytest.raises(ppmle.OutputError, match=r"\.nc"):
        fit.save(tmp_path / "fit.csv")


if __name__ == "__main__":
    fit = one_way()
    path = Path(__file__).with_name(f"fit-format-{FORMAT.version}.nc")
    fit.save(path, summary=fit.summary("profile"))
