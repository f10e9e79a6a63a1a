"""One seed gives one study, wherever it runs and whatever happens on the way."""

import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import ppmle
from ppmle.study import dimension

MEAN = {"mean": lambda data: {"rate": data["y"].mean()}}
simulate = partial(ppmle.simulate, n=5, reps=3200, random_seed=7, rivals=MEAN)


@pytest.fixture(scope="module")
def fit():
    with pm.Model() as model:
        y = pm.Data("counts", [30, 41, 28])
        pm.Poisson("y", pm.HalfNormal("rate") * pm.Data("time", [1.0, 2.0, 1.0]), observed=y)
    fit = ppmle.fit_mle(model)
    pm.set_data({"time": [5.0, 5.0, 9.0]}, model=model)  # workers must get the fit's own data
    return fit


@pytest.fixture(scope="module")
def expected(fit):
    return simulate(fit)


def test_threads_do_not_change_the_study(fit, expected):
    for workers in (1, 3):
        with ThreadPoolExecutor(workers) as pool:
            xr.testing.assert_identical(
                simulate(fit, executor=pool).replicates, expected.replicates
            )
    assert np.unique(expected.estimates["rate"].values.reshape(8, -1), axis=0).shape[0] == 8
    unseeded = simulate(fit, random_seed=None, reps=400)
    again = simulate(fit, random_seed=unseeded.random_seed, reps=400)
    xr.testing.assert_identical(unseeded.estimates, again.estimates)
    assert not np.array_equal(unseeded.estimates["rate"], expected.estimates["rate"][:, :400])


def test_a_default_process_pool_does_not_change_the_study(fit, expected):
    with ProcessPoolExecutor(1) as pool:
        xr.testing.assert_identical(simulate(fit, executor=pool).replicates, expected.replicates)


def test_a_dask_worker_killed_in_mid_run_does_not_change_the_study(fit, expected, tmp_path):
    distributed = pytest.importorskip("distributed")
    marker, parent, calls = tmp_path / "killed", os.getpid(), []

    def fatal(data):
        """The first worker to be well into its second chunk dies, once."""
        calls.append(None)
        if os.getpid() != parent and len(calls) > 500 and not marker.exists():
            marker.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return {"rate": data["y"].mean()}

    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster:
        with distributed.Client(cluster) as client:
            study = simulate(fit, executor=client, rivals={"mean": fatal})
            assert int(marker.read_text()) not in client.run(os.getpid).values()
        by_address = simulate(fit, executor=cluster.scheduler_address)
    xr.testing.assert_identical(study.replicates, expected.replicates)
    xr.testing.assert_identical(by_address.replicates, expected.replicates)


def test_ctrl_c_keeps_the_finished_replicates(fit, expected, tmp_path):
    calls, resume = [], threading.Event()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it

    def interrupting(data):
        calls.append(None)
        if len(calls) == 1000:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            resume.wait(60)
        return {"rate": data["y"].mean()}

    with ThreadPoolExecutor(1) as pool, pytest.warns(ppmle.FitWarning, match="800 of 3,200"):
        try:
            study = simulate(fit, executor=pool, rivals={"mean": interrupting})
        finally:
            resume.set()
    assert len(calls) < 1300
    assert study.interrupted and not expected.interrupted
    xr.testing.assert_identical(study.estimates, expected.estimates.isel(rep=slice(800)))
    assert study.summary()["reps"].item() == 800
    assert ppmle.Study.load(study.save(tmp_path / "part.nc")).findings[0].startswith("Interrupted")


def test_a_rival_that_cannot_travel_is_refused(fit):
    lock = threading.Lock()
    with ProcessPoolExecutor(1) as pool, pytest.raises(ppmle.ModelError, match="cannot be sent"):
        simulate(fit, executor=pool, rivals={"locked": lambda data: lock and {"rate": 1.0}})


def test_a_chunks_size_does_not_grow_with_reps_times_n(expected):
    plan = expected.plan
    for n in (10, 10_000, 1_000_000):
        design = type(plan.designs[0])(**vars(plan.designs[0]) | {"n": n})
        large = type(plan)(**vars(plan) | {"designs": (design,), "reps": 20_000})
        counts = [chunk.count for chunk in large.chunks()]
        assert sum(counts) == 20_000 and max(counts) * n <= 2**21


def test_a_demonstration_that_is_cut_short_says_so(monkeypatch, tmp_path):
    finished = []

    def interrupt_the_second(*args, **kwargs):
        if finished:
            raise KeyboardInterrupt
        finished.append(ppmle.simulate(*args, **kwargs))
        return finished[0]

    monkeypatch.setattr(dimension, "simulate", interrupt_the_second)
    demo = dimension.high_dimensional(n=[40, 80], ratio=0.1, reps=10, random_seed=1)
    assert demo.interrupted and demo.verdict.startswith("Interrupted after 10 of 30 replicates")
    assert "Interrupted after 10 of 30" in demo.save(tmp_path / "part.html").read_text()
