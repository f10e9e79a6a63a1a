"""Times the fit against `find_MAP`, and the whole report against `pm.sample`, on varied models.

    uv run python tests/benchmarks/gallery/time_gallery.py results.jsonl
    uv run python tests/benchmarks/gallery/time_gallery.py results.jsonl -m spline -w fit -s 10
    uv run python tests/benchmarks/gallery/time_gallery.py results.jsonl --table

Each run has a fresh process and cold caches. Its clocks start after the imports and the model's
declaration. Results are appended as they come, and the table uses the latest of each kind.
"""

import argparse
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean

PEERS = {"fit": "find_MAP", "report": "sample"}
WORKS = [work for pair in PEERS.items() for work in pair]


def prepare_work(work, model, folder):
    """Imports what the work needs, and returns it as a function."""
    import pymc as pm

    if work == "find_MAP":
        return lambda: pm.find_MAP(model=model, progressbar=False)
    import arviz  # noqa: F401

    if work == "sample":  # as many draws as the report has
        return lambda: pm.sample(model=model, chains=4, random_seed=1, progressbar=False)
    from ppmle import compare, fit_mle

    if work == "fit":
        return lambda: fit_mle(model).summary()
    import ppmle.report.comparison.page  # noqa: F401

    page = Path(folder, "report.html")
    return lambda: compare(model, random_seed=1, progressbar=False).save(page)


def usage():
    """CPU seconds, and the peak megabytes of the largest process, with children included."""
    both = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    return sum(x.ru_utime + x.ru_stime for x in both), max(x.ru_maxrss for x in both) / 1024


def measure_here(name, work, size, folder):
    from gallery_models import build

    run = prepare_work(work, build(name, int(size)), folder)
    cpu_before, started = usage()[0], time.perf_counter()
    run()
    wall, (cpu, megabytes) = time.perf_counter() - started, usage()
    figures = {"wall": round(wall, 2), "cpu": round(cpu - cpu_before, 2), "mb": round(megabytes)}
    Path(folder, "figures.json").write_text(json.dumps(figures))


def measure(name, work, size, limit):
    """The figures of one run in a process of its own, or why there are none."""
    with tempfile.TemporaryDirectory() as folder:
        cold = {"PPMLE_CACHE_DIR": folder, "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        command = [sys.executable, __file__, "--here", name, work, str(size), folder]
        with subprocess.Popen(
            command,
            env=os.environ | cold,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,  # so that a sampler's workers end with it
        ) as process:
            try:
                errors = process.communicate(timeout=limit)[1]
            except subprocess.TimeoutExpired:
                return {"failed": f"over {limit:g} s"}
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
        if process.returncode:
            return {"failed": (errors.strip() or f"exit {process.returncode}").splitlines()[-1]}
        return json.loads(Path(folder, "figures.json").read_text())


def table(results, clock):
    """A Markdown table for each size. A ratio is the peer's time over ppmle's."""
    latest = {(x["size"], x["model"], x["work"]): x for x in results}
    for size in sorted({key[0] for key in latest}):
        yield f"\n| Model, size {size} | Fit | find_MAP | Ratio | Report | pm.sample | Ratio | MB |"
        yield "|---" + "|--:" * 7 + "|"
        ratios = {work: [] for work in PEERS}
        for name in dict.fromkeys(key[1] for key in latest if key[0] == size):
            cells = [name]
            for pair in PEERS.items():
                ours, theirs = runs = [latest.get((size, name, work), {}) for work in pair]
                cells += [f"{x[clock]:.1f} s" if clock in x else x.get("failed", "") for x in runs]
                if both := clock in ours and clock in theirs:
                    ratios[pair[0]].append(theirs[clock] / ours[clock])
                cells.append(f"{ratios[pair[0]][-1]:.1f}x" if both else "")
            yield f"| {' | '.join(cells)} | {ours.get('mb', '')} |"
        fit, report = (
            f"{geometric_mean(x):.1f}x of {len(x)}" if x else "" for x in ratios.values()
        )
        yield f"| Geometric mean | | | {fit} | | | {report} | |"


def main():
    from gallery_models import MODELS

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", type=Path, help="a file of JSON lines, appended to")
    parser.add_argument("-m", "--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("-w", "--works", nargs="+", choices=WORKS, default=WORKS)
    parser.add_argument("-s", "--sizes", nargs="+", type=int, default=[1, 10])
    parser.add_argument("--limit", type=float, default=300, help="seconds a run, with imports")
    parser.add_argument("--clock", choices=["wall", "cpu"], default="wall", help="of the table")
    parser.add_argument("--table", action="store_true", help="run nothing, and print the table")
    asked = parser.parse_args()
    runs = [(s, m, w) for s in asked.sizes for m in asked.models for w in asked.works]
    for size, name, work in [] if asked.table else runs:
        result = {"model": name, "work": work, "size": size}
        if work == "sample":  # pm.sample prefers nutpie, where it is installed
            result["nutpie"] = find_spec("nutpie") is not None
        line = json.dumps(result | measure(name, work, size, asked.limit))
        print(line, flush=True)
        with asked.results.open("a") as file:
            print(line, file=file)
    results = map(json.loads, asked.results.read_text().splitlines())
    print(*table(results, asked.clock), sep="\n")


if __name__ == "__main__":
    measure_here(*sys.argv[2:]) if sys.argv[1:2] == ["--here"] else main()
