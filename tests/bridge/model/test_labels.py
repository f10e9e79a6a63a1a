"""Values by name reach the right entries, whatever their order and their labels."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import ppmle
from ppmle.bridge.model.labels import Labels

TABLE = pd.DataFrame(np.arange(6.0).reshape(3, 2), list("abc"), [10, 20])
LABELS = Labels({"t": (3, 2)}, {"t": ("g", "h")}, {"g": tuple("abc"), "h": (10, 20)})


def group_means(coords):
    group = np.repeat(np.arange(len(coords)), 2)
    with pm.Model(coords={"g": coords}) as model:
        y = 10.0 * group + np.tile([-1, 1], len(coords))
        pm.Normal("y", pm.Normal("mu", dims="g")[group], 1, observed=y)
    return model


@pytest.mark.parametrize("seed", range(5))
def test_the_order_of_labels_and_of_dims_does_not_matter(seed):
    rng = np.random.default_rng(seed)
    shuffled = TABLE.iloc[rng.permutation(3), rng.permutation(2)]
    array = xr.DataArray(shuffled, dims=("g", "h"))
    for value in (shuffled, array, array.T, shuffled.rename(columns=str)):
        assert LABELS.flatten({"t": value}, "fixed").tolist() == [0, 1, 2, 3, 4, 5]
    assert LABELS.flatten({"t": array.sel(h=10)}, "fixed").tolist() == [0, 0, 2, 2, 4, 4]
    assert LABELS.flatten({"t": shuffled.loc["b"]}, "fixed").tolist() == [2, 3] * 3


def test_unlabelled_values_go_by_position_and_wrong_labels_are_named():
    assert LABELS.flatten({"t": pd.DataFrame(TABLE.values)}, "fixed").tolist() == list(range(6))
    with pytest.raises(ppmle.ModelError, match="along g it lacks c"):
        LABELS.flatten({"t": TABLE.iloc[:2]}, "fixed")
    with pytest.raises(ppmle.ModelError, match="along g the model has no d"):
        LABELS.flatten({"t": TABLE.reindex(list("abcd"))}, "fixed")


def test_a_reordered_series_is_matched_by_every_verb():
    model, means = group_means(list("abc")), pd.Series([20.0, 10.0, 0.0], list("cba"))
    assert ppmle.fit_mle(model, fixed={"mu": means}).estimate["mu"].values.tolist() == [0, 10, 20]
    assert ppmle.fit_mle(model).test({"mu": means}).statistic == pytest.approx(0, abs=1e-8)
    assert ppmle.prepare(model).likelihood().start({"mu": means}).tolist() == [0, 10, 20]
    study = ppmle.simulate(model, truth={"mu": means}, reps=20, random_seed=1)
    assert study.truth["mu"].values.tolist() == [0, 10, 20]
    np.testing.assert_allclose(study.summary()["bias"], 0, atol=1)


@pytest.mark.parametrize("argument", ["fixed", "initvals"])
def test_a_list_is_refused(argument):
    with pytest.raises(ppmle.ModelError, match=f"{argument} is a list. Give a dict"):
        ppmle.fit_mle(group_means(list("abc")), **{argument: [1, 2, 3]})


def test_whole_number_coords_leave_no_room_for_positions():
    fit = ppmle.fit_mle(group_means([1, 2, 3]))
    assert fit.derive({"gap": "mu[2] - mu[1]"}).estimate["gap"] == pytest.approx(10)
    with pytest.raises(ppmle.ModelError, match=r"names 'mu\[0\]'"):
        fit.derive({"gap": "mu[1] - mu[0]"})


def test_repeated_coords_are_kept_apart():
    model = group_means(list("aba"))
    fit, names = ppmle.fit_mle(model), ["mu[a (1)]", "mu[b]", "mu[a (2)]"]
    assert {k: round(x.estimate) for k, x in fit.profiles().items()} == dict(
        zip(names, [0, 10, 20], strict=True)
    )
    assert fit.derive({"gap": "mu[a (2)] - mu[a (1)]"}).estimate["gap"] == pytest.approx(20)
    assert ppmle.fit_mle(model, fixed=fit.estimate).loglik == pytest.approx(fit.loglik)
    study = ppmle.simulate(model, reps=5, random_seed=1)
    assert study.summary().index.get_level_values("parameter").tolist() == names
    with pytest.raises(ppmle.ModelError, match=r"names 'mu\[a\]'"):
        fit.test("mu[a]")


@pytest.mark.parametrize(("name", "dim"), [("chain", "g"), ("draw", "g"), ("mu", "km/h")])
def test_names_that_draws_cannot_hold_are_fitted_and_then_refused_by_name(name, dim):
    with pm.Model(coords={dim: ["a", "b"]}):
        pm.Normal("y", pm.Normal(name, dims=dim), 1, observed=[1.0, 2.0])
        fit = ppmle.fit_mle()
        np.testing.assert_allclose(fit.estimate[name], [1, 2])
        for verb in (fit.laplace, ppmle.sample, ppmle.compare):
            with pytest.raises(ppmle.ModelError, match=f"'({name}|{dim})' cannot be stored"):
                verb()


def test_a_study_with_a_slash_in_a_dim_is_refused_by_name_when_saved(tmp_path):
    with pm.Model(coords={"km/h": ["a", "b"]}):
        pm.Normal("y", pm.Normal("mu", dims="km/h"), 1, observed=[1.0, 2.0])
        study = ppmle.simulate(reps=5, progressbar=False)
    with pytest.raises(ppmle.ModelError, match="'km/h' cannot be stored"):
        study.save(tmp_path / "study.nc")
