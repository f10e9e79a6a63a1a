"""Predictions for a million rows and average slopes on 100,000, against statsmodels' logit."""

import tracemalloc

import numpy as np
from harness import Row, fresh, show, timed

FITTED, NEW, COLUMNS = 100_000, 1_000_000, 10
REPEATS = 5


def data():
    rng = np.random.default_rng(1)
    X, new = (np.c_[np.ones(n), rng.normal(size=(n, COLUMNS - 1))] for n in (FITTED, NEW))
    return X, rng.logistic(size=FITTED) < X @ np.linspace(-1, 1, COLUMNS), new


def measured(work):
    """The first call's seconds, the best of later calls', and the result."""
    first, table = timed(work)
    return first, min(timed(work)[0] for _ in range(REPEATS)), np.asarray(table)


def megabytes(work):
    """The most that NumPy holds at one time."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def ours():
    import pymc as pm

    from ppmle import fit_mle

    X, y, new = data()
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Data("X", X) @ pm.Normal("beta", shape=COLUMNS), observed=y)
    fit = fit_mle(model)
    predictions = measured(lambda: fit.predict({"X": new}))
    slopes = measured(lambda: fit.slopes("X")[["estimate", "se"]][1:])
    memory = [megabytes(lambda n=n: fit.predict({"X": new[:n]})) for n in (NEW // 4, NEW)]
    return predictions, slopes, memory


def statsmodels():
    import statsmodels.api as sm

    X, y, new = data()
    fit = sm.Logit(y, X).fit(disp=0)

    def margins():
        found = fit.get_margeff()
        return np.c_[found.margeff, found.margeff_se]

    return measured(lambda: fit.get_prediction(new).summary_frame()), measured(margins)


def rows():
    *own, (quarter, whole) = fresh(ours)
    assert whole < 4.2 * quarter, (quarter, whole)
    works = (
        f"predictions with standard errors and limits, logit, {NEW:,} rows, {COLUMNS} columns "
        f"({whole:.0f} MB; {quarter:.0f} MB for a quarter of the rows)",
        f"average slopes of all columns, logit, {FITTED:,} rows",
    )
    for work, mine, peer in zip(works, own, fresh(statsmodels), strict=True):
        np.testing.assert_allclose(mine[2], peer[2], rtol=1e-5, atol=1e-9)
        yield Row(f"{work}, once compiled", mine[1], "statsmodels", peer[1])
        yield Row("the same, with compilation", mine[0], "statsmodels", peer[0])


if __name__ == "__main__":
    show(rows())
