"""Splits instructions and field names into words, for the built-in builder and the built-in backbones."""

import re

_FILLERS = frozenset({"a", "an", "the", "it", "its", "of", "and", "then", "or"})


def words(text: str) -> list[str]:
    """Return the lower-case words of `text` in order, without fillers such as "the". Underscores separate words."""
    return [word for word in re.findall(r"[^\W_]+", text.casefold()) if word not in _FILLERS]
