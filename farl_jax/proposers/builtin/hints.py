"""What the built-in proposer can take from a user's hint: it reads no prose, only names."""

import re

from farl_jax.proposers.request import TaskDescription


def hinted_fields(description: TaskDescription) -> list[str]:
    """The fields that the hint names. `angular velocity` does not also name `velocity`."""
    hint, found = description.hint, []
    for name in sorted((field.name for field in description.interface.fields), key=len, reverse=True):
        hint, count = re.subn(rf"\b{'[ _]'.join(map(re.escape, name.split('_')))}\b", "", hint, flags=re.IGNORECASE)
        found += [name] * bool(count)
    return found


def reads(code: str, fields: list[str]) -> bool:
    return any(re.search(rf"obs\.{re.escape(name)}\b", code) for name in fields)
