"""`approximate` against the time that samplers take for 1,000 effective draws of the worst entry.

Compilation is included and caches are cold. A sampler takes 4 chains of 1,000 draws, and if those
are too few, as many more as they call for. Times are CPU seconds, which a busy machine hardly
changes; the wall-clock times are printed beside them. The peer is the faster of
`ppmle.sample` and nutpie.
"""

import os
import time

from harness import Row, fresh, show, timed

NAMES = ("many_groups", "long_walk", "large_field")


def run(name, method, draws=1000):
    import arviz as az
    import pymc as pm
    from approximation_models import build

    from ppmle import approximate, sample

    model, options = build(name), {"draws": draws, "random_seed": 1, "progressbar": False}
    if method == "nutpie":
        import nutpie  # noqa: F401  (imports are left out of all timings)

        options |= {"chains": 4, "nuts_sampler": "nutpie", "compute_convergence_checks": False}
    verb = {"approximate": approximate, "ppmle.sample": sample, "nutpie": pm.sample}[method]
    started = time.process_time()
    wall, tree = timed(verb, model=model, **options)
    seconds = time.process_time() - started
    if method == "approximate":
        effective = tree["sample_stats"].attrs["effective_draws"]
    else:
        sizes = az.ess(tree["posterior"].to_dataset()[[rv.name for rv in model.free_RVs]])
        effective = min(float(x.min()) for x in sizes.values())
    figures = f"{seconds:.1f} CPU s, {wall:.1f} s, load {os.getloadavg()[0]:.1f}"
    print(f"{name}, {method}: {figures}, {effective:,.0f} effective of {4 * draws:,}", flush=True)
    return seconds, effective


def rows():
    for name in NAMES:
        ours, best = fresh(run, name, "approximate")[0], (float("inf"), "")
        for method in ("ppmle.sample", "nutpie"):
            seconds, effective = fresh(run, name, method)
            if effective < 1000 and seconds < best[0]:
                seconds = fresh(run, name, method, int(1e6 / effective))[0]
            best = min(best, (seconds, method))
        work = f"`approximate`, CPU time: {name.replace('_', ' ')}"
        yield Row(work, ours, best[1], best[0])


if __name__ == "__main__":
    show(rows())
