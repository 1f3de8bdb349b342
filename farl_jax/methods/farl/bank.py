"""The candidate bank (C.3): every design's programs stay available as components, whatever became of the design."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from farl_jax.runs.entries import Candidate

Kind = Literal["observation", "reward"]
MINIMUM_POOL = MOST_REVIVED = 2


class Component(NamedTuple):
    """A program, and the best design that holds it, whose origin is its lineage."""

    source: str
    holder: Candidate
    status: Literal["active", "archived", "revived"]


def components(kind: Kind, designs: Sequence[Candidate], active: Collection[str]) -> list[Component]:
    """From designs that come best first. A program is active while one of the `active` designs holds it."""
    holders: dict[str, Candidate] = {}
    for candidate in designs:
        holders.setdefault(getattr(candidate.design, kind), candidate)
    used = {getattr(design, kind) for design, _ in designs if design.id in active}
    return [Component(source, holder, "active" if source in used else "archived") for source, holder in holders.items()]


def pool(bank: Sequence[Component], revive: bool) -> list[Component]:
    """The active components. Below the minimum, the best archived ones make up the number."""
    active = [component for component in bank if component.status == "active"]
    archived = [component._replace(status="revived") for component in bank if component.status == "archived"]
    wanted = min(MOST_REVIVED, max(0, MINIMUM_POOL - len(active))) if revive else 0
    return active + archived[:wanted]
