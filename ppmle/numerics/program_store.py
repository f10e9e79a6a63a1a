"""Machine code by the hash of its program: the latest in memory, and more of it on disk.

JAX's own disk cache would capture every other JAX program in the process, and never mends an
entry that was cut short.
"""

import hashlib
import os
import pickle
import platform
import threading
import zlib
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import jax
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize

from ppmle import runtime
from ppmle.errors import OutputError
from ppmle.files import atomic_write

# Each program takes some tens of memory maps, and Linux allows a process 65,530.
MOST_IN_MEMORY = 256
_in_memory: OrderedDict[str, jax.stages.Compiled] = OrderedDict()
_building: dict[str, threading.Lock] = {}
_lock = threading.Lock()


def in_memory(key: str) -> jax.stages.Compiled | None:
    """The code of this program, if it is at hand."""
    with _lock:
        if key in _in_memory:
            _in_memory.move_to_end(key)
        return _in_memory.get(key)


def obtain(
    key: str, build: Callable[[], jax.stages.Compiled], *, on_disk: bool
) -> jax.stages.Compiled:
    """The code from memory, from disk or from the compiler. Threads compile a program once."""
    with _building.setdefault(key, threading.Lock()):
        if (code := in_memory(key)) is not None:
            return code
        folder = runtime.cache_folder() if on_disk else None
        path = folder and folder / hashlib.sha256(f"{key} {_compiler()}".encode()).hexdigest()
        if path is None or (code := _read(path)) is None:
            code = build()
            if path is not None:
                _write(path, code)
        _keep(key, code)
        return code


def _keep(key: str, code: jax.stages.Compiled) -> None:
    """When the store is full, its older quarter goes."""
    with _lock:
        _in_memory[key] = code
        _building.pop(key, None)
        full = len(_in_memory) > MOST_IN_MEMORY
        while full and len(_in_memory) > 0.75 * MOST_IN_MEMORY:
            _in_memory.popitem(last=False)
    if full:
        jax.clear_caches()  # JAX holds on to the last 2,048 programs that it has compiled


@cache
def _compiler() -> str:
    """What the code depends on besides the program. A home folder may serve several machines."""
    device = jax.devices()[0]
    processor = platform.machine(), np.show_config(mode="dicts").get("SIMD Extensions")
    settings = os.environ.get("XLA_FLAGS"), platform.python_version()
    return f"{version('jax')} {version('jaxlib')} {device.device_kind} {processor} {settings}"


def _read(path: Path) -> jax.stages.Compiled | None:
    try:
        content = zlib.decompress(path.read_bytes())  # its checksum shows any damage
    except (OSError, zlib.error):
        return None
    with suppress(OSError):
        path.touch()
    code, arguments, results = pickle.loads(content)
    return deserialize_and_load(code, arguments, results, execution_devices=jax.devices()[:1])


def _write(path: Path, code: jax.stages.Compiled) -> None:
    """A full or read-only disk only means that the next process compiles again."""
    with suppress(OSError, OutputError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_write(path) as temporary:
            temporary.write_bytes(zlib.compress(pickle.dumps(serialize(code)), 1))
        if int(path.name[:2], 16) < 8:  # listing the folder for one entry in 32 is enough
            trim(path.parent)


def trim(folder: Path) -> None:
    """Delete the entries that were used longest ago, down to the limit."""
    entries = [(path.stat(), path) for path in folder.glob("?" * 64)]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > runtime.CACHE_BYTES:
            path.unlink(missing_ok=True)
