"""Very many draws are read in blocks and held once, and give the numbers that few would."""

import numpy as np
import pymc as pm
import xarray as xr

import ppmle
from ppmle.inference.solution import laplace
from ppmle.posterior import columns
from ppmle.posterior.columns import Columns


def test_columns_are_those_of_the_arrays_laid_side_by_side(monkeypatch):
    monkeypatch.setattr(columns, "_BLOCK", 50)
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=(2, 9, *shape)) for shape in ((), (3, 2), (5,))]
    whole, lazy = np.concatenate([x.reshape(2, 9, -1) for x in arrays], 2), Columns.of(arrays)
    for entries in (4, [11, 0, 7], np.arange(12) % 3 == 0, np.empty(0, int)):
        np.testing.assert_array_equal(lazy[:, :, entries], whole[:, :, entries])
    np.testing.assert_allclose(lazy.summarise(lambda x: x.std(axis=1)), whole.std(axis=1))


def test_effects_are_views_of_the_points_and_the_rest_is_transformed(monkeypatch):
    with pm.Model(coords={"site": list("abc")}) as model:
        scale = pm.HalfNormal("scale")
        effects = pm.Normal("effects", 0, scale, dims="site")
        pm.Deterministic("total", effects.sum())
        pm.Normal("y", effects, 1, observed=[0.0, 1.0, 3.0])
    density = ppmle.prepare(model).posterior()
    points = np.random.default_rng(0).normal(size=(2, 7, 4))
    usual = laplace.draws_dataset(density, points)
    monkeypatch.setattr(laplace, "_MOST_VALUES", 10)
    frugal = laplace.draws_dataset(density, points)
    xr.testing.assert_identical(frugal, usual)
    assert np.shares_memory(frugal["effects"].to_numpy(), points)
    np.testing.assert_allclose(frugal["scale"], np.exp(points[:, :, 0]))
