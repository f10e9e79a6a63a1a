"""What commands print and write."""

import json
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ppmle.cli.options import Exports
from ppmle.errors import OutputError
from ppmle.files import check_writable
from ppmle.formatting import json_ready

if TYPE_CHECKING:
    from ppmle.report.page.blocks import Page


@dataclass
class Printed:
    """A command's result, as passages for a reader and as values for a program."""

    passages: list[str] = field(default_factory=list)
    values: dict[str, Any] = field(default_factory=dict)

    def finish(self, written: Iterable[Path]) -> None:
        """The result is complete. `written` writes its files one by one, and yields each."""
        self.values["files"] = []
        for path in written:
            self.values["files"].append(str(path))

    def show(self, as_json: bool) -> None:
        if as_json:
            print(json.dumps(json_ready(self.values), indent=2, allow_nan=False))
            return
        files = "\n".join(f"Wrote {path}" for path in self.values.get("files", ()))
        text = "\n\n".join(filter(None, [*self.passages, files]))
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding))


@contextmanager
def printing(as_json: bool) -> Iterator[Printed]:
    """Standard output gets the result and nothing else, whatever a model file prints."""
    printed = Printed()
    try:
        with redirect_stdout(sys.stderr):
            yield printed
    except BaseException:
        if "files" in printed.values:  # only the writing failed, which must not lose the result
            printed.show(as_json)
        raise
    printed.show(as_json)


def destinations(
    exports: Exports,
    default: str,
    inputs: Collection[Path | None],
    suffixes: Collection[str] = (".html", ".nc"),
) -> list[Path]:
    """The files to write, once it is known that they and the folder can be."""
    paths = [checked(path, suffixes, inputs) for path in exports.output or [Path(default)]]
    if exports.export is not None:
        folder = exports.export.expanduser()
        if folder.exists() and not folder.is_dir():
            raise OutputError(f"Cannot export into {folder}: it is not a folder.")
        check_writable(folder / f"table.{exports.tables}" if folder.exists() else folder)
        # The tables' full names are known only after the work, so any such name is at risk.
        for path in folder.glob(f"table-[0-9]*-*.{exports.tables}", case_sensitive=False):
            if _is_among(path, inputs):
                raise OutputError(
                    f"Cannot export into {folder}: a table could replace {path.name}, which is "
                    "the data file. Choose another folder."
                )
    return paths


def checked(path: Path, suffixes: Collection[str], inputs: Collection[Path | None]) -> Path:
    """`path`, if it can be written and is none of the command's `inputs`."""
    path = check_writable(path, suffixes=suffixes)
    if _is_among(path, inputs):
        raise OutputError(f"Cannot write {path}: it is the data file.")
    return path


def _is_among(path: Path, inputs: Collection[Path | None]) -> bool:
    given = [one.expanduser() for one in inputs if one is not None]
    return path.exists() and any(one.exists() and path.samefile(one) for one in given)


def write(
    paths: list[Path],
    exports: Exports,
    save: Callable[[Path], Path],
    make_page: Callable[[], "Page"],
) -> Iterator[Path]:
    """Pages last, so that the numbers are safe before anything is drawn."""
    pages = [path for path in paths if path.suffix.lower() == ".html"]
    yield from (save(path) for path in paths if path not in pages)
    if pages or exports.export:
        from ppmle.report.page.html import save_html, save_parts

        page = make_page()
        yield from (save_html(page, path) for path in pages)
        if exports.export is not None:
            folder = exports.export.expanduser()
            folder.mkdir(exist_ok=True)
            yield from save_parts(page, folder, tables=exports.tables, figures=exports.figures)
