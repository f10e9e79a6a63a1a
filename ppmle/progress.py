"""One progress display for each call, which appears once the call has run for two seconds.

Every public verb runs inside `progress`. The outermost block owns the display, and each block
inside it is a stage, with a line of its own for as long as it runs.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

DELAY = 2.0  # seconds. A quicker call draws nothing
_NOTEBOOK_REFRESH = 0.5  # seconds

# Inside a call: its bars, or None if it shows none.
_call: ContextVar[Progress | None] = ContextVar("progress")
_screen = threading.Lock()  # calls on several threads cannot all draw


@contextmanager
def progress(
    label: str, total: int | None = None, shown: bool = True
) -> Iterator[Callable[[int], None]]:
    """A stage of `total` steps, as a block or a decorator. It yields a function that advances it.

    A stage that is not `shown` hides those inside it too. Nothing is drawn into a file or a pipe.
    """
    with _bars(shown) as bars:
        if bars is None or any(task.description == label for task in bars.tasks):
            yield lambda steps: None
            return
        task = bars.add_task(label, total=total)
        try:
            yield partial(bars.advance, task)
        finally:
            bars.remove_task(task)


@contextmanager
def _bars(shown: bool) -> Iterator[Progress | None]:
    """Those of the enclosing call, or new ones if this block is the call."""
    with _display(shown and _call not in copy_context()) as own:
        token = _call.set(bars := _call.get(own) if shown else None)
        try:
            yield bars
        finally:
            _call.reset(token)


@contextmanager
def _display(wanted: bool) -> Iterator[Progress | None]:
    console = Console(stderr=True) if wanted else None
    if console is None or not (console.is_terminal or console.is_jupyter):
        yield None
        return
    label = TextColumn("{task.description}", markup=False)
    columns = label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    bars = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    ended = threading.Event()
    drawing = threading.Thread(target=_draw_after_delay, args=(bars, ended), daemon=True)
    drawing.start()
    try:
        yield bars
    finally:
        ended.set()
        drawing.join()


def _draw_after_delay(bars: Progress, ended: threading.Event) -> None:
    if ended.wait(DELAY) or not _screen.acquire(blocking=False):
        return
    try:
        if bars.console.is_jupyter:
            _draw_in_notebook(bars, ended)
        else:
            with bars:
                ended.wait()
    finally:
        _screen.release()


def _draw_in_notebook(bars: Progress, ended: threading.Event) -> None:
    """Rich's own live display would need ipywidgets."""
    from IPython.display import HTML, display

    def picture() -> dict[str, str]:
        return bars.make_tasks_table(bars.tasks)._repr_mimebundle_(["text/html"], [])

    output = display(picture(), raw=True, display_id=True)
    while not ended.wait(_NOTEBOOK_REFRESH):
        output.update(picture(), raw=True)
    output.update(HTML(""))
