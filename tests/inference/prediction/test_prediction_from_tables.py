"""A model file's new rows come as a table, and its statistics stay those of the fit."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import ppmle
from ppmle.model_file import load_model

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "id": [f"p{k}" for k in range(90)],
        "age": RNG.integers(20, 70, 90),
        "arm": RNG.choice(["placebo", "low", "high"], 90),
        "clinic": RNG.choice(list("BDFHJLNP"), 90),
    }
)
DATA["y"] = DATA["age"] / 20 + (DATA["arm"] == "high") + RNG.normal(size=90)
DATA["y"] += DATA["clinic"].map(dict(zip("BDFHJLNP", RNG.normal(size=8), strict=True)))
NEW = pd.DataFrame({"Age": [95.5, 18, 40], "arm": ["high", "high", "low"]})


def fitted(folder, *lines):
    body = "\n        ".join(lines)
    (folder / "mine.py").write_text(
        "import numpy as np, pandas as pd, pymc as pm\n"
        "from ppmle.table import row_labels\n"
        "def model(data):\n"
        "    age = data['age'].to_numpy(float)\n"
        "    with pm.Model(coords={'person': row_labels(data, 'id')}) as m:\n"
        f"        {body}\n"
        "        pm.Normal('y', mean, pm.HalfNormal('sigma'), observed=data['y'], dims='person')\n"
        "    return m\n"
    )
    return ppmle.fit_mle(load_model(folder / "mine.py").build(DATA))


@pytest.mark.parametrize(
    "lines",
    [
        (
            "z = (age - age.mean()) / age.std()",
            "X = np.c_[z, z**2, pd.get_dummies(data['arm']).to_numpy(float)]",
            "mean = X @ pm.Normal('beta', shape=X.shape[1])",
        ),
        (
            "codes, levels = pd.factorize(data['arm'], sort=True)",
            "mean = pm.Normal('a', shape=len(levels))[codes] + pm.Normal('b') * (age / age.max())",
            "mean += pm.Normal('c') * pm.Data('square', (age - np.median(age)) ** 2)",
        ),
        (
            "codes = data['arm'].value_counts().index.get_indexer(data['arm'])",
            "Q = np.linalg.qr(np.vander(age - 40, 3, increasing=True))[0][:, 1:]",
            "mean = pm.Normal('a', shape=3)[codes] + Q @ pm.Normal('b', shape=2)",
        ),
    ],
    ids=["standardised", "median", "orthogonal"],
)
def test_every_coding_of_one_regression_predicts_as_least_squares_does(tmp_path, lines):
    fit, peer = fitted(tmp_path, *lines), smf.ols("y ~ age + I(age**2) + arm", DATA).fit()
    new = pd.concat([NEW] * 20, ignore_index=True)  # enough to change the order by frequency
    want = peer.get_prediction(new.rename(columns=str.lower))
    got = fit.predict(new)
    assert_allclose(got["estimate"], want.predicted_mean, rtol=1e-6)
    assert_allclose(got["se"], want.se_mean * np.sqrt(85 / 90), rtol=1e-5)
    assert list(fit.predictors()) == ["age", "arm"] and fit.predictors().attrs["factors"] == ["arm"]
    slope = peer.params["age"] + 2 * peer.params["I(age ** 2)"] * DATA["age"].mean()
    assert fit.slopes("age")["estimate"].item() == pytest.approx(slope, rel=1e-5)
    contrast = fit.contrast({"arm": "low"}, {"arm": "high"}, by="clinic")
    assert_allclose(contrast["estimate"], np.full(8, peer.params["arm[T.low]"]), rtol=1e-6)

    for new, message in [
        (NEW.assign(arm="medium"), "'arm' holds 'medium' in the row with index 0"),
        (NEW[["arm"]], "no column 'age' in the new data"),
        (NEW.assign(Age=[1, np.nan, 2]), "'Age' has no value in the row with index 1"),
    ]:
        with pytest.raises(ppmle.DataError, match=message):
            fit.predict(new)
    with pytest.raises(ppmle.ModelError, match="arm is a factor"):
        fit.slopes("arm")


def test_a_new_level_of_a_grouping_factor_does_not_shift_the_known_ones(tmp_path):
    fit = fitted(
        tmp_path,
        "codes, levels = pd.factorize(data['clinic'], sort=True)",
        "u = pm.Normal('u', 0, pm.HalfNormal('tau'), shape=len(levels))",
        "mean = pm.Normal('a') + pm.Normal('b') * (age - age.mean()) + u[codes]",
    )
    typical = fit.estimate["a"].item() + fit.estimate["b"].item() * (50 - DATA["age"].mean())
    known = fit.predict({"age": 50, "clinic": ["D"]})["estimate"]
    assert known.item() == pytest.approx(typical + fit.effects.mode["u"][1].item())
    for new in ({"age": 50, "clinic": ["A", "D"]}, {"age": [50, 50]}):
        assert_allclose(fit.predict(new, effects="average")["estimate"], [typical] * 2)
    with pytest.raises(ppmle.DataError, match=r"'clinic' holds 'A'.*effects='average'"):
        fit.predict({"age": 50, "clinic": ["D", "A"]})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x = pd.Series(age).rank().to_numpy()", "cannot be undone"),
        ("data = data.sort_values('age'); x = np.sort(age)", "sorts, drops or combines"),
    ],
)
def test_what_cannot_be_traced_to_new_rows_is_refused(tmp_path, line, message):
    fit = fitted(tmp_path, line, "mean = pm.Normal('a') + pm.Normal('b') * x")
    with pytest.raises(ppmle.NotApplicable, match=message):
        fit.predict({"age": [33, 50]})


@pytest.mark.parametrize(
    ("line", "new"),
    [
        ("x = age > np.median(age)", [np.median(DATA["age"]) + 0.25]),
        ("x = age * (age > age.mean())", [DATA["age"].mean() + 0.01]),
        ("x = age > (age.min() + age.max()) / 2", [DATA["age"].max() + 0.2]),
    ],
)
def test_a_threshold_that_moves_past_no_fitted_row_is_refused_too(tmp_path, line, new):
    fit = fitted(tmp_path, line, "mean = pm.Normal('a') + pm.Normal('b') * x")
    with pytest.raises(ppmle.NotApplicable, match="cannot be undone"):
        fit.predict({"age": new})


def test_a_threshold_written_as_a_number_stays(tmp_path):
    fit = fitted(tmp_path, "mean = pm.Normal('a') + pm.Normal('b') * (age > 45)")
    means = DATA.groupby(DATA["age"] > 45)["y"].mean()
    assert_allclose(fit.predict({"age": [3, 99]})["estimate"], means)


def test_a_process_in_a_model_file_is_kriged_at_new_points(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import pymc as pm\n"
        "def model(data):\n"
        "    with pm.Model() as m:\n"
        "        gp = pm.gp.Marginal(cov_func=4 * pm.gp.cov.Exponential(1, 10))\n"
        "        points, y = data[['age']].to_numpy(float), data['y'].to_numpy()\n"
        "        gp.marginal_likelihood('y', points, y, pm.HalfNormal('sigma'))\n"
        "    return m\n"
    )
    fit = ppmle.fit_mle(load_model(tmp_path / "mine.py").build(DATA))
    age, new = DATA["age"].to_numpy(float), np.array([33.5, 90])

    def kernel(points):
        return 4 * np.exp(-np.abs(points[:, None] - age) / 20)

    noisy = kernel(age) + fit.estimate["sigma"].item() ** 2 * np.eye(len(age))
    kriged = kernel(new) @ np.linalg.solve(noisy, DATA["y"])
    assert_allclose(fit.predict({"age": new})["estimate"], kriged, rtol=1e-4)


def test_the_built_in_models_predict():
    level = ppmle.fit_mle(load_model("local_level").build())
    forecast = level.predict(pd.DataFrame({"time": [1971, 1972]}))
    assert_allclose(forecast["estimate"], [level.effects.mode["level"][-1]] * 2)
    assert_allclose(level.predict()["se"], level.effects.se["level"], rtol=1e-4)
    for years, message in (([1900], "names a fitted row"), ([1971, 1980], "goes on with 1972")):
        with pytest.raises(ppmle.DataError, match=message):
            level.predict({"time": years})
    assert_allclose(level.predict(load_model("local_level").example()), level.predict())
    change = ppmle.fit_mle(load_model("change_point").build())
    chances = change.effects.probabilities["change"]
    later = chances.sel(change_value=slice(1891, None)).sum().item()
    rates = change.estimate["before"].item(), change.estimate["after"].item()
    got = change.predict({"time": [1890]})
    assert got["estimate"].item() == pytest.approx(later * rates[0] + (1 - later) * rates[1])
    assert got["se"].item() > np.sqrt(later * (1 - later)) * (rates[0] - rates[1])
    with pytest.raises(ppmle.NotApplicable, match="entry of its own for each fitted row"):
        ppmle.fit_mle(load_model("normal_means").build()).predict({"sigma": [1.0]})


def test_a_column_that_describes_the_groups_is_needed_for_a_new_one(tmp_path, monkeypatch):
    monkeypatch.setitem(globals(), "DATA", DATA.assign(beds=DATA["clinic"].map(ord) - 60))
    fit = fitted(
        tmp_path,
        "codes = pd.factorize(data['clinic'])[0]",
        "line = pm.Normal('a') + pm.Normal('b') * data.groupby(codes)['beds'].first().to_numpy()",
        "mean = pm.Normal('u', line, pm.HalfNormal('tau'))[codes]",
    )
    got = fit.predict({"clinic": ["Z"], "beds": [100]}, effects="average")["estimate"]
    assert got.item() == pytest.approx(fit.estimate["a"].item() + 100 * fit.estimate["b"].item())
    with pytest.raises(ppmle.DataError, match="no column 'beds'"):
        fit.predict({"clinic": ["Z"]}, effects="average")
    with pytest.raises(ppmle.NotApplicable, match="once for each group"):
        fit.slopes("beds")


def test_a_column_that_matters_in_a_few_rows_of_many_is_still_needed(tmp_path, monkeypatch):
    many = pd.concat([DATA] * 20, ignore_index=True).assign(id=lambda x: x.index.astype(str))
    monkeypatch.setitem(globals(), "DATA", many.assign(site=np.where(many.index == 5, "x", "y")))
    fit = fitted(
        tmp_path, "mean = pm.Normal('a') * age + pm.Normal('b') * (data['site'] == 'x').to_numpy()"
    )
    assert list(fit.predictors()) == ["age", "site"]
