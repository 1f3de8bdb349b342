"""Finds the field names in a user's hint. They are all that the built-in proposer can understand of it."""

import re

from farl_jax.proposers.request import TaskDescription


def hinted_fields(description: TaskDescription) -> list[str]:
    """Return the names of the fields that the hint mentions.

    Longer names are matched first, so that "angular velocity" does not also count as the field `velocity`.
    """
    hint, mentioned = description.hint, []
    for name in sorted((field.name for field in description.interface.fields), key=len, reverse=True):
        hint, count = re.subn(rf"\b{'[ _]'.join(map(re.escape, name.split('_')))}\b", "", hint, flags=re.IGNORECASE)
        mentioned += [name] * bool(count)
    return mentioned


def reads(code: str, fields: list[str]) -> bool:
    """Tell whether source code reads any of these observation fields."""
    return any(re.search(rf"obs\.{re.escape(name)}\b", code) for name in fields)
