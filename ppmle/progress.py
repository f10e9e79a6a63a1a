"""Progress bars for long work, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import Progress


@contextmanager
def progress(label: str, total: int | None, shown: bool = True) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar. Nothing is drawn into a file or a pipe."""
    console = Console(stderr=True)
    hidden = not shown or not (console.is_terminal or console.is_jupyter)
    with Progress(console=console, transient=True, disable=hidden) as bar:
        yield partial(bar.advance, bar.add_task(label, total=total))
