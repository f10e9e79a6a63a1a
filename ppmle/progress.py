"""One progress display for each call, which appears once the call has run for two seconds.

Every public verb runs inside `progress`. The outermost block owns the display, and each block
inside it is a stage, with a line of its own for as long as it runs.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import partial, wraps
from inspect import isfunction

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from ppmle.runtime import fewer_collections

DELAY = 2.0  # seconds. A quicker call draws nothing
_NOTEBOOK_REFRESH = 0.5  # seconds

# Inside a call: its bars, or None if it shows none.
_call: ContextVar[Progress | None] = ContextVar("progress")
_screen = threading.Lock()  # calls on several threads cannot all draw


class progress:
    """A stage of `total` steps. As a block, it gives a function that advances the bar.

    A stage that is not `shown` hides those inside it too, and so does a decorated function that is
    called with `progressbar=False`. Nothing is drawn into a file or a pipe.
    """

    def __init__(self, label: str, total: int | None = None, shown: bool = True) -> None:
        self._label, self._total, self._shown = label, total, shown
        self._exits = ExitStack()

    def __enter__(self) -> Callable[[int], None]:
        self._exits.enter_context(fewer_collections())
        bars = self._exits.enter_context(_bars(self._shown))
        if bars is None or any(task.description == self._label for task in bars.tasks):
            return lambda steps: None
        task = bars.add_task(self._label, total=self._total)
        self._exits.callback(bars.remove_task, task)
        return partial(bars.advance, task)

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def __call__[**P, T](self, function: Callable[P, T]) -> Callable[P, T]:
        @wraps(function)
        def announced(*arguments: P.args, **keywords: P.kwargs) -> T:
            with progress(self._label, shown=bool(keywords.get("progressbar", True))):
                return function(*arguments, **keywords)

        return announced


def stage(label: str, total: int | None = None) -> progress:
    """A stage that only joins a call's display, for code that also runs on threads of a pool."""
    return progress(label, total, shown=_call.get(None) is not None)


def methods_show_progress[T: type](cls: T) -> T:
    """Runs each public method of a result as a call, since most compute on first use."""
    for name, member in vars(cls).items():
        if isfunction(member) and not name.startswith("_") and not hasattr(member, "__wrapped__"):
            setattr(cls, name, progress(f"{cls.__name__}.{name}")(member))
    return cls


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
