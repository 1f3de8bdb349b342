"""Instructions and names as words."""

import re

_FILLERS = frozenset({"a", "an", "the", "it", "its", "of", "and", "then", "or"})


def words(text: str) -> list[str]:
    return [word for word in re.findall(r"[^\W_]+", text.casefold()) if word not in _FILLERS]
