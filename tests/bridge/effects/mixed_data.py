"""Simulated data for comparison with lme4. Run this file to print lme4's figures again."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit


def mixed_data():
    """Rows in 30 groups g, crossed with 12 levels h; k nests three subgroups in each g."""
    rng = np.random.RandomState(7)  # the generator whose stream NumPy never changes
    rows = 480
    g, h, x = rng.randint(30, size=rows), rng.randint(12, size=rows), rng.normal(size=rows)
    k = 3 * g + rng.randint(3, size=rows)
    u = rng.normal(size=(30, 2)) @ np.array([[0.9, 0.3], [0.0, 0.5]])
    v, w, noise = rng.normal(0, 0.6, 12), rng.normal(0, 0.5, 90), rng.normal(0, 0.7, rows)
    base = 0.4 + 0.8 * x + u[g, 0]
    return pd.DataFrame(
        {
            "g": g,
            "h": h,
            "k": k,
            "x": x,
            "slopes": base + u[g, 1] * x + noise,
            "counts": rng.poisson(np.exp(base + u[g, 1] * x)),
            "crossed": base + v[h] + noise,
            "binary": rng.binomial(1, expit(base + v[h])),
            "nested": base + w[k] + noise,
        }
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        mixed_data().to_csv(path := Path(folder, "data.csv"), index=False)
        subprocess.run(["Rscript", Path(__file__).with_name("lme4_figures.R"), path], check=True)
