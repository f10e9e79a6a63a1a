import gc
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.backend import get_backend

from ppmle import ModelError, runtime
from ppmle.numerics import program_store
from ppmle.numerics.compilation import Compiled, NoDerivativeError


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PPMLE_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("PPMLE_NO_CACHE", raising=False)
    monkeypatch.setattr(program_store, "_in_memory", type(program_store._in_memory)())
    return runtime.cache_folder()


@pytest.mark.parametrize("size", [3, 5000])
def test_programs_that_differ_in_a_constant_are_not_confused(size):
    for k in (1.0, 2.0):
        constant = np.full(size, k)
        assert Compiled(lambda x, c=constant: (x * c).sum())(np.ones(())) == k * size


def test_programs_that_call_back_other_functions_are_not_confused():
    for function in (np.sin, np.cos):
        compiled = Compiled(lambda x, f=function: jax.pure_callback(f, x, x))
        assert compiled(np.ones(2))[0] == function(1.0)


def test_programs_that_ignore_other_arguments_are_not_confused():
    assert Compiled(lambda a, b: a + 1)(1.0, 5.0) == 2
    assert Compiled(lambda a, b: b + 1)(1.0, 5.0) == 6


def test_only_a_missing_derivative_is_called_one():
    with pytest.raises(NoDerivativeError):
        Compiled(jax.grad(lambda x: jax.pure_callback(np.sin, x, x)))(np.ones(()))
    with pytest.raises(TypeError, match="shapes"):
        Compiled(lambda x: x + jnp.ones(3))(np.ones(2))


def test_code_is_read_from_disk_and_a_damaged_entry_is_mended(folder, recwarn, monkeypatch):
    def run():
        program_store._in_memory.clear()
        return Compiled(jnp.sin)(np.ones(()))

    assert run() == pytest.approx(np.sin(1))
    (entry,) = folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:100])
    assert run() == pytest.approx(np.sin(1))
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda *_: pytest.fail("compiled again"))
    assert run() == pytest.approx(np.sin(1))
    assert not recwarn.list


def test_compiled_code_is_really_freed(folder, monkeypatch):
    """Each program holds memory maps, and a process that runs out of them crashes."""
    monkeypatch.setattr(program_store, "MOST_IN_MEMORY", 4)
    gc.collect()
    before, kept = len(get_backend().live_executables()), []
    for k in range(30):
        kept.append(Compiled(lambda x, k=k: x + k))
        assert kept[-1](1.0) == k + 1
    gc.collect()
    assert len(get_backend().live_executables()) <= before + 5
    assert kept[0](2.0) == 2


def test_the_cache_keeps_its_latest_entries_within_its_limit(folder, monkeypatch):
    folder.mkdir()
    for age in range(5):
        (path := folder / (str(age) * 64)).write_bytes(bytes(100))
        os.utime(path, (1000 - age,) * 2)
    (folder / "notes.txt").write_bytes(bytes(1000))
    monkeypatch.setattr(runtime, "CACHE_BYTES", 250)
    program_store.trim(folder)
    assert sorted(path.name[0] for path in folder.iterdir()) == ["0", "1", "n"]


def test_a_cache_that_cannot_be_written_costs_nothing_but_time(folder):
    folder.write_text("a file stands where the folder would")
    assert Compiled(jnp.cos)(np.zeros(())) == 1


def test_the_number_of_threads_can_be_set(monkeypatch):
    monkeypatch.setenv("PPMLE_THREADS", "3")
    assert runtime.thread_count() == 3
    monkeypatch.setenv("PPMLE_THREADS", "many")
    with pytest.raises(ModelError, match="PPMLE_THREADS"):
        runtime.thread_count()
