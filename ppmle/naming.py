"""Names as they appear in messages."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from ppmle.errors import ModelError


def listed(names: Iterable[str], *, most: int = 8) -> str:
    """ "a, b and c", cut short after `most` names."""
    items = list(names)
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def unknown_name(argument: str, name: object, known: Sequence[str], kind: str) -> ModelError:
    """The error for a name that the model does not have."""
    close = get_close_matches(str(name), known, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    have = f"It has {listed(known, most=12)}." if known else "It has none."
    return ModelError(f"{argument} names {name!r}, but the model has no such {kind}. {have}{hint}")
