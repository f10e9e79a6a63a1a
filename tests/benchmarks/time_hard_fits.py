"""The fits and studies that are hardest to keep fast, each beside its quickest peer.

    uv run --group benchmark python tests/benchmarks/time_hard_fits.py [NAME ...]

It takes about four minutes, and prints a table. run.py has these rows too, among slower ones.
"""

import sys
from functools import partial

import bench_fit
import bench_hierarchy
import bench_study
import structured_fits
from harness import show

GROUPS = {
    "first": bench_fit.first_fits,
    "refit": partial(bench_fit.compiled_refits, sizes=[10_000], with_find_map=False),
    "hierarchy": partial(bench_hierarchy.rows, ["epil"]),
    "logit": bench_fit.large_logits,
    "weibull": partial(bench_fit.censored, "Weibull", ["iminuit"]),
    "process": structured_fits.gaussian_processes,
    "levels": structured_fits.fixed_effects,
    "hazards": structured_fits.empty_intervals,
    "study": bench_study.poisson_rows,
}

if __name__ == "__main__":
    show(row for name in sys.argv[1:] or GROUPS for row in GROUPS[name]())
