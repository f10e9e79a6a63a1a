"""Runs the pages that show their output, and rewrites that and their figures.

    uv run python docs/site/outputs.py [PAGE ...]

A `text` block that follows a `python` block is what that code prints. A figure that the code saves
is copied to docs/images. tests/test_docs.py fails when a page no longer shows what is printed.
"""

import contextlib
import io
import re
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1]
_PATTERNS = ("learn/*.md", "how-to/*.md", "formulas.md", "tables.md")
SHOWING_OUTPUT = [page for pattern in _PATTERNS for page in sorted(DOCS.glob(pattern))]
_EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(\n```text\n.*?^```\n)?", re.DOTALL | re.MULTILINE)


def with_fresh_output(page: Path) -> str:
    """The page's text after its examples have run, in order, in the working folder."""
    names = {"__name__": "__main__"}

    def run(example: re.Match) -> str:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(example[1], page.name, "exec"), names)
        output = "".join(f"{line.rstrip()}\n" for line in printed.getvalue().splitlines())
        return f"```python\n{example[1]}```\n" + f"\n```text\n{output}```\n" * bool(output)

    return _EXAMPLE.sub(run, page.read_text())


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the pages print each finding that is warned of
    pages = [Path(x).resolve() for x in sys.argv[1:]] or SHOWING_OUTPUT
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for page in pages:
            page.write_text(with_fresh_output(page))
        for figure in Path().glob("*.png"):
            shutil.copy(figure, DOCS / "images")
