"""Splits the candidate bank (FARL paper, C.3) into the programs from which `recombination` builds new designs.

Every design's observation and reward programs stay available as components, even if the design was not promoted.
"""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from farl_jax.runs.entries import Candidate

Kind = Literal["observation", "reward"]
# A pool with fewer than MINIMUM_POOL active components is filled up with at most MAX_REVIVED archived ones.
MINIMUM_POOL = MAX_REVIVED = 2


class Component(NamedTuple):
    """An observation or reward program in the bank.

    Attributes:
        source: The program's source.
        holder: The best design that uses the program. Its origin is the component's lineage.
        status: `active` if an active design uses it, `archived` if none does, or `revived` if `pool` brought it back.
    """

    source: str
    holder: Candidate
    status: Literal["active", "archived", "revived"]


def components(kind: Kind, designs: Sequence[Candidate], active: Collection[str]) -> list[Component]:
    """Return the distinct programs of one kind in `designs`. Both the designs and the result are ordered best first.

    A program is active if a design whose id is in `active` uses it.
    """
    holders: dict[str, Candidate] = {}
    for candidate in designs:
        holders.setdefault(getattr(candidate.design, kind), candidate)
    active_sources = {getattr(design, kind) for design, _ in designs if design.id in active}
    return [
        Component(source, holder, "active" if source in active_sources else "archived")
        for source, holder in holders.items()
    ]


def pool(bank: Sequence[Component], revive: bool) -> list[Component]:
    """Return the active components. With `revive`, the best archived ones fill the pool up to `MINIMUM_POOL`."""
    active = [component for component in bank if component.status == "active"]
    archived = [component._replace(status="revived") for component in bank if component.status == "archived"]
    revived_count = min(MAX_REVIVED, max(0, MINIMUM_POOL - len(active))) if revive else 0
    return active + archived[:revived_count]
