"""How far `approximate` is from long runs of NUTS, and whether it warns when it is far.

    python tests/benchmarks/calibrate_approximate.py FOLDER [NAME ...]

The reference draws are made once, and kept in FOLDER.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
from approximation_models import HARD, LARGE, MODELS, build

import ppmle

SEED = 2
LEVELS = np.arange(1, 400) / 400


def reference(folder, name):
    if not (path := folder / f"{name}.npz").exists():
        draws = 4000 if MODELS[name] in LARGE + HARD else 10_000
        options = {"log_likelihood": False, "random_seed": 1, "progressbar": False}
        tree = ppmle.sample(build(name), draws=draws, **options)
        np.savez(path, **{k: x.values.astype("f4") for k, x in tree["posterior"].items()})
    return np.load(path)


def distance(draws, chains):
    """The largest gap between two distribution functions, over the entries that vary."""
    pair = (np.sort(x.reshape(x.shape[0] * x.shape[1], -1).T.astype("f4")) for x in (draws, chains))
    gaps = []
    for ours, theirs in zip(*pair, strict=True):
        at = theirs[(LEVELS * len(theirs)).astype(int)]
        below = [np.searchsorted(x, at, "right") / len(x) for x in (ours, theirs)]
        gaps.append(np.abs(below[0] - below[1]).max() if np.ptp(theirs) > 1e-5 else 0.0)
    return max(gaps)


def main(folder, *names):
    warnings.simplefilter("ignore")
    print("| Model | Effects | Worst marginal | In | Warns | CPU s |\n|---|---|--:|---|---|--:|")
    for name in names or MODELS:
        chains, model, started = reference(Path(folder), name), build(name), time.process_time()
        tree = ppmle.approximate(model, draws=2500, random_seed=SEED, progressbar=False)
        seconds, checks = time.process_time() - started, tree["sample_stats"].attrs
        gaps = {k: distance(tree["posterior"][k].values, chains[k]) for k in chains}
        worst = max(gaps, key=gaps.get)
        cells = name, checks["effects"], f"{gaps[worst]:.3f}", worst, checks["findings"]
        print(f"| {' | '.join(cells)} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
