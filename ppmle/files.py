"""Output files: checked before long work starts, and replaced whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from ppmle.errors import OutputError


def check_writable(path: str | Path, *, suffixes: Collection[str] = ()) -> Path:
    """Return `path`, or raise an `OutputError` that says why it cannot be written.

    `suffixes`, such as `[".html", ".nc"]`, are the endings allowed. Nothing is left on disk.
    """
    path = Path(path).expanduser()
    with _explained(path):
        if path.is_dir():
            raise OutputError(f"Cannot write {path}: it is a folder. Add a file name.")
        if suffixes and path.suffix.lower() not in suffixes:
            raise OutputError(f"Cannot write {path}: its name must end in {' or '.join(suffixes)}.")
        if not path.parent.is_dir():
            raise OutputError(f"Cannot write {path}: there is no folder {path.parent}.")
        if path.exists() and not path.is_file():
            raise OutputError(f"Cannot write {path}: it is not an ordinary file.")
        if path.exists() and not os.access(path, os.W_OK):
            raise OutputError(f"Cannot write {path}: it is read-only.")
        # Only a real attempt finds a read-only disk or a folder's access rules.
        _create_beside(path.resolve()).unlink()
    return path


@contextmanager
def atomic_write(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path with the same ending, which replaces `path` if the block succeeds."""
    path = check_writable(path)
    target = path.resolve()  # write through a link, not over it
    with _explained(path):
        temporary = _create_beside(target)
        try:
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            if target.exists():
                shutil.copymode(target, temporary)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def write_text(path: str | Path, text: str, *, encoding: str = "utf-8") -> Path:
    """Write `text` to `path` atomically."""
    with atomic_write(path) as temporary:
        temporary.write_bytes(text.encode(encoding))
    return Path(path).expanduser()


def _create_beside(target: Path) -> Path:
    # Not tempfile, whose files only their owner can read.
    temporary = target.with_name(f".ppmle-{secrets.token_hex(6)}{target.suffix}")
    temporary.touch(exist_ok=False)
    return temporary


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OutputError:
        raise
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {error.strerror or error}.") from error
