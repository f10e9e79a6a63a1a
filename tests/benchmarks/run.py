"""Runs the benchmarks, and writes their tables into docs/performance.md.

    uv run --group benchmark python tests/benchmarks/run.py [NAME ...]

NAME is `fit` for bench_fit.py, and so on; the default is all. Some peers need R with the packages
survival, lme4, glmmTMB and mixsqp.
"""

import re
import sys
from importlib import import_module
from pathlib import Path

from harness import HEADER

HERE = Path(__file__).parent
PAGE = HERE.parents[1] / "docs" / "performance.md"


def run(name):
    lines = [HEADER]
    for row in import_module(f"bench_{name}").rows():
        print(row, flush=True)
        lines.append(str(row))
    before, marker, after = PAGE.read_text().partition(f"<!-- {name} -->\n")
    if not marker:
        sys.exit(f"{PAGE.name} has no place marked <!-- {name} -->")
    PAGE.write_text(before + marker + "\n".join(lines) + "\n" + re.sub(r"\A(\|.*\n)*", "", after))


if __name__ == "__main__":
    everything = sorted(path.stem.removeprefix("bench_") for path in HERE.glob("bench_*.py"))
    for name in sys.argv[1:] or everything:
        run(name)
