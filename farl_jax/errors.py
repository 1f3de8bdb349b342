"""The errors that a command reports without a traceback."""

import difflib
import unicodedata
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in what the user gave us. Commands exit with 2."""


class RunError(RuntimeError):
    """A run cannot go on, for a known cause that is no fault in its input. Commands exit with 1."""


def unknown(what: str, name: object, valid: Iterable[str]) -> str:
    """Say that `name` is no `what`, and name the nearest valid names."""
    names, typed = list(valid), str(name).lower()
    close = [n for n in names if n.lower() == typed or n.lower().endswith("." + typed)]
    close = close or difflib.get_close_matches(typed, names, n=3)
    guess = f" Did you mean {' or '.join(close)}?" if close else ""
    return f"unknown {what} {name!r}.{guess} Valid: {', '.join(names) or 'none'}."


def printable(text: str) -> str:
    """Text from a user or an LLM, with nothing that a terminal would obey."""
    return "".join(c if c.isprintable() or c in "\n\t" or unicodedata.category(c) == "Zs" else "?" for c in text)
