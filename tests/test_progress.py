"""A call shows its stages once it has run for a while, and otherwise shows nothing."""

import gc
import threading
import time

import nbclient
import nbformat
import pymc as pm
import pytest

from ppmle import progress as bars
from ppmle.inference import fitting
from ppmle.progress import progress
from ppmle.runtime import aside, jax_settings

DELAY = 0.05


@pytest.fixture
def terminal(monkeypatch, capsys):
    """A function that gives all that has been drawn."""
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(bars, "DELAY", DELAY)
    return lambda: capsys.readouterr().err


def wait():
    time.sleep(8 * DELAY)


def test_a_quick_call_draws_nothing_and_leaves_no_thread(terminal, monkeypatch):
    monkeypatch.setattr(bars, "DELAY", 60)
    before = threading.active_count()
    with progress("Fitting"):
        pass
    assert terminal() == ""
    assert threading.active_count() == before


def test_a_long_call_shows_its_stage_and_how_far_that_is(terminal):
    with progress("Testing"), progress("Refitting [a]", 4) as advance:
        advance(3)
        wait()
    drawn = terminal()
    assert all(text in drawn for text in ("Testing", "Refitting [a]", "75%"))


def test_a_hidden_call_hides_the_verbs_that_it_calls(terminal):
    with progress("Comparing", shown=False), progress("Fitting"):
        wait()
    assert terminal() == ""


def test_nothing_is_drawn_into_a_pipe(terminal, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    with progress("Fitting"):
        wait()
    assert terminal() == ""


def test_an_interrupt_gives_the_cursor_back(terminal):
    with pytest.raises(KeyboardInterrupt), progress("Fitting"):
        wait()
        raise KeyboardInterrupt
    assert "\x1b[?25h" in terminal()


def test_a_notebook_shows_the_bar_while_the_call_runs_and_then_clears_it():
    source = (
        "import time, ppmle.progress as bars\n"
        f"bars.DELAY = {DELAY}\n"
        "with bars.progress('Fitting'): time.sleep(1)"
    )
    notebook, seen = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)]), []

    class Watcher(nbclient.NotebookClient):
        def process_message(self, msg, cell, cell_index):
            seen.append(msg["content"].get("data", {}).get("text/html", ""))
            return super().process_message(msg, cell, cell_index)

    Watcher(notebook).execute()
    assert any("Fitting" in html for html in seen)
    assert [output["data"]["text/html"] for output in notebook.cells[0].outputs] == [""]


def test_a_fit_shows_its_stage_unless_it_is_told_not_to(terminal, monkeypatch):
    solve = fitting.solve
    monkeypatch.setattr(fitting, "solve", lambda *x, **k: wait() or solve(*x, **k))
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 1, observed=[0.0, 1.0])
    fitting.fit_mle(model, progressbar=False)
    assert terminal() == ""
    fitting.fit_mle(model)
    assert "Finding the MLE" in terminal()


def test_work_that_runs_aside_stops_when_its_caller_is_interrupted(monkeypatch):
    monkeypatch.setenv("PPMLE_THREADS", "2")
    stopped = threading.Event()

    def endless():
        try:
            while True:
                with jax_settings():  # as every compiled call does
                    time.sleep(0.01)
        finally:
            stopped.set()

    with pytest.raises(KeyboardInterrupt), aside(endless):
        raise KeyboardInterrupt
    assert stopped.wait(10)


@pytest.mark.parametrize("threads", ["1", "2"])
def test_work_that_runs_aside_runs_once_and_raises_in_its_caller(monkeypatch, threads):
    monkeypatch.setenv("PPMLE_THREADS", threads)
    with aside(object) as result:
        assert result() is result()
    with aside(lambda: 1 / 0) as result, pytest.raises(ZeroDivisionError):
        result()


def test_a_call_collects_garbage_less_often_and_then_restores_the_collector():
    before = gc.get_threshold()
    gc.set_threshold(700, 10, 10)
    try:
        with progress("Outer"):
            with progress("Inner"):
                pass
            assert gc.get_threshold()[0] > 700
        assert gc.get_threshold() == (700, 10, 10)
    finally:
        gc.set_threshold(*before)
