"""Defines the errors that a command reports without a traceback, and functions that prepare text for messages."""

import difflib
import unicodedata
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in the user's input, such as a setting, a task or a program. Commands exit with status 2."""


class RunError(RuntimeError):
    """A run cannot continue, for a known cause that is not a mistake in its input. Commands exit with status 1."""


def unknown(what: str, name: object, valid: Iterable[str]) -> str:
    """Return a message that `name` is not a known `what`, with the closest matches and all the valid names."""
    names, lowered = list(valid), str(name).lower()
    close = [n for n in names if n.lower() == lowered or n.lower().endswith("." + lowered)]
    close = close or difflib.get_close_matches(lowered, names, n=3)
    suggestion = f" Did you mean {' or '.join(close)}?" if close else ""
    return f"unknown {what} {name!r}.{suggestion} Valid: {', '.join(names) or 'none'}."


def printable(text: str) -> str:
    """Replace unprintable characters with `?`, so that text from a user or an LLM cannot control a terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" or unicodedata.category(c) == "Zs" else "?" for c in text)
