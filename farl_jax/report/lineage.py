"""Finds a design's ancestors and what changed from each parent to its child, for a search's report."""

import difflib
from collections.abc import Mapping
from typing import Any, NamedTuple

from farl_jax.designs.design import Design
from farl_jax.designs.differences import changed_settings
from farl_jax.runs.entries import Candidate

MAX_ANCESTORS = 40
_MAX_LINES = 200  # A program's diff is cut off after this many lines.


class Change(NamedTuple):
    """How a design differs from one of its parents.

    Attributes:
        parent: The parent's id.
        settings: The (name, old value, new value) of each setting that changed.
        diffs: The lines of a unified diff for each program that changed, under `observation` or `reward`.
    """

    parent: str
    settings: list[tuple[str, Any, Any]]
    diffs: dict[str, list[str]]


def lineage(design: str, candidates: Mapping[str, Candidate]) -> list[tuple[Candidate, list[Change]]]:
    """Return the design with this id and its nearest ancestors, oldest first, with their changes from each parent."""
    family = [design]
    for name in family:  # This is a breadth-first search: the list grows while the loop reads it.
        family += [p for p in dict.fromkeys(candidates[name].origin.parents) if p in candidates and p not in family]
    nearest = [candidate for name, candidate in candidates.items() if name in family[:MAX_ANCESTORS]]
    return [(c, [change(candidates[p].design, c.design) for p in c.origin.parents if p in candidates]) for c in nearest]


def change(old: Design, new: Design) -> Change:
    """Return how `new` differs from `old`."""
    diffs = {name: _diff(getattr(old, name), getattr(new, name)) for name in ("observation", "reward")}
    return Change(old.id, changed_settings(old, new), {name: lines for name, lines in diffs.items() if lines})


def _diff(old: str, new: str) -> list[str]:
    lines = list(difflib.unified_diff(old.splitlines(), new.splitlines(), n=2, lineterm=""))[2:]
    return lines[:_MAX_LINES] + [f"[{len(lines) - _MAX_LINES} more lines]"] * (len(lines) > _MAX_LINES)
