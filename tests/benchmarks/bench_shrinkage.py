"""Shrinkage against its peers: python tests/benchmarks/bench_shrinkage.py.

The NPMLE rows need R with mixsqp (Debian: r-cran-mixsqp). With the argument `coverage`,
`optimism` or `choice`, this prints those tables of docs/reference/validation.md instead.
"""

import shutil
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from harness import Row, show, timed

from ppmle import shrinkage
from ppmle.shrinkage.bayes.npmle_prior import default_grid


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    return min(timed(work)[0] for _ in range(repeats))


def peak_bytes(work: Callable[[], object]) -> int:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def numpy_james_stein(y: np.ndarray) -> np.ndarray:
    residual = y - y.mean()
    return y - min(1, (y.size - 3) / (residual @ residual)) * residual


def numpy_sure_threshold(y: np.ndarray) -> np.ndarray:
    """The textbook sort and running sum, with no input checks and no risk estimate."""
    squares, count = np.sort(y**2), np.arange(1, y.size + 1)
    sure = y.size - 2 * count + squares.cumsum() + (y.size - count) * squares
    return np.sign(y) * np.maximum(np.abs(y) - np.sqrt(squares[sure.argmin()]), 0)


def scale():
    rng = np.random.default_rng(0)
    for name, ours, peer in (
        ("James-Stein", shrinkage.james_stein, numpy_james_stein),
        ("SURE-tuned soft threshold", shrinkage.soft_threshold, numpy_sure_threshold),
    ):
        for p in (10**5, 10**7):
            y = rng.normal(0, 4, p) * (rng.random(p) < 0.2) + rng.normal(size=p)
            work = partial(ours, y, 1.0)
            np.testing.assert_allclose(work().estimate, peer(y), atol=1e-9)
            took, bare = seconds(work), seconds(partial(peer, y))
            rate, peak = 1e9 * took / (p * np.log2(p)), peak_bytes(work) / y.nbytes
            yield Row(
                f"{name}, p = {p:,} ({rate:.2g} ns per p log2 p; memory {peak:.0f} times y)",
                took,
                "bare NumPy: no checks, no risk",
                bare,
            )


def mixsqp(**columns: np.ndarray) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        for name, values in columns.items():
            values.tofile(Path(folder) / name)
        command = ["Rscript", str(Path(__file__).parent / "peers" / "bench_shrinkage.R"), folder]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    took, loglik, _ = output.split()[-3:]
    return float(took), float(loglik)


def npmle():
    """ppmle's time is the whole call; mixsqp's leaves out building the likelihood matrix."""
    rng, p = np.random.default_rng(0), 100_000
    sparse = rng.normal(0, 3, p) * (rng.random(p) < 0.2)
    for name, mean, se, size in (
        ("sparse means", sparse, np.ones(p), 100),
        ("unequal SEs", rng.normal(0, 1, p), rng.uniform(1, 2, p), 0),
    ):
        y = mean + se * rng.normal(size=p)
        grid = np.linspace(y.min(), y.max(), size) if size else default_grid(y, se)
        work = partial(shrinkage.empirical_bayes, y, se, prior="npmle", grid=grid)
        took, title = seconds(work), f"NPMLE, p = {p:,}, {name}, grid of {grid.size}"
        if not shutil.which("Rscript"):
            yield Row(title, took)
            continue
        theirs, loglik = mixsqp(y=y, se=se, grid=grid)
        gain = work().loglik - loglik
        assert -1e-5 <= gain <= 1e-3 * p, f"the log-likelihoods differ by {gain}"
        yield Row(f"{title} (log-likelihood {gain:+.2f})", took, "R's mixsqp", theirs)


def small():
    y = np.random.default_rng(0).normal(0, 2.5, 18)
    yield Row("James-Stein, p = 18", seconds(partial(shrinkage.james_stein, y, 1.0), 50))
    yield Row("`shrinkage.compare`, p = 18", seconds(partial(shrinkage.compare, y, 1.0), 20))


def reading():
    import pandas as pd

    from ppmle.data import read_table

    with tempfile.TemporaryDirectory() as folder:
        path, values = Path(folder, "large.csv"), np.random.default_rng(0).normal(size=(10**6, 10))
        pd.DataFrame(values.round(6)).add_prefix("x").to_csv(path, index=False)
        np.testing.assert_allclose(read_table(path), pd.read_csv(path), rtol=1e-12)
        ours, theirs = (seconds(partial(read, path)) for read in (read_table, pd.read_csv))
    yield Row("Read a 1,000,000 x 10 CSV", ours, "pandas: no checks", theirs)


def rows():
    for part in (scale, npmle, small, reading):
        yield from part()


def coverage() -> None:
    """Not a timing: the share of true means inside the 95% empirical Bayes intervals."""
    priors, rng = ("normal", "point_normal", "scale_mixture", "npmle"), np.random.default_rng(0)
    header("True means (se = 1)", "p", *priors)
    for name, sd, share in (("N(0, 0.5^2)", 0.5, 1), ("N(0, 2^2)", 2, 1), ("80% zero", 3, 0.2)):
        for p, reps in ((10, 600), (200, 300)):
            hits = np.zeros((reps, len(priors)))
            for rep in range(reps):
                mean = rng.normal(0, sd, p) * (rng.random(p) < share)
                y = mean + rng.normal(size=p)
                for i, prior in enumerate(priors):
                    lower, upper = shrinkage.empirical_bayes(y, 1.0, prior=prior).interval()
                    hits[rep, i] = np.mean((lower <= mean) & (mean <= upper))
            row(name, p, *(f"{x.mean():.1%} ({100 * x.std() / reps**0.5:.1f})" for x in hits.T))


def optimism() -> None:
    """Not a timing: SURE of the SURE-tuned soft threshold, against its simulated risk."""
    header("True means (se = 1)", "p", "SURE at its minimum", "`.sure`", "Risk")
    rng = np.random.default_rng(0)
    for p, count, size in ((18, 18, 1.3), (18, 18, 2), (18, 3, 3), (100, 10, 4), (100, 100, 3)):
        mean = np.r_[np.full(count, size), np.zeros(p - count)]
        fits = [shrinkage.soft_threshold(rng.normal(mean), 1.0) for _ in range(2000)]
        each = [(f.sure - f.tuning["optimism"], f.sure, f.realised_loss(mean)) for f in fits]
        row(f"{count} at {size}", p, *(f"{value:.1f}" for value in np.mean(each, axis=0)))


def choice() -> None:
    """Not a timing: the risk of following the recommendation, over the MLE's."""
    header("True means (se = 1)", "p", "Recommended", "James-Stein", "The best fixed choice")
    rng = np.random.default_rng(1)
    for p in (12, 40):
        designs = {
            "N(0, 0.7^2)": rng.normal(0, 0.7, p),
            "N(2, 1.5^2)": rng.normal(2, 1.5, p),
            "N(0, 4^2)": rng.normal(0, 4, p),
            "a quarter at 5, the rest zero": 5.0 * (np.arange(p) < p / 4),
        }
        for name, mean in designs.items():
            found = [shrinkage.compare(rng.normal(mean), 1.0, truth=mean) for _ in range(200)]
            losses = [x.risks()["loss"] / p for x in found]
            chosen = np.mean([loss[x.recommended] for x, loss in zip(found, losses, strict=True)])
            risks = sum(losses) / len(losses)
            best = f"{risks.min():.2f} ({found[0].label(risks.idxmin())})"
            row(name, p, f"{chosen:.2f}", f"{risks['james_stein']:.2f}", best)


if __name__ == "__main__":
    for table in sys.argv[1:]:
        {"coverage": coverage, "optimism": optimism, "choice": choice}[table]()
    if not sys.argv[1:]:
        show(rows())
