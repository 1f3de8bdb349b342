"""Records what a user changes when they resume a search: its hint, its limits, or further programs of their own."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from farl_jax.runs.ledger import Ledger

_KEY = "steering"


class Steer(NamedTuple):
    """One change to a search.

    Attributes:
        wave: The first wave for which it holds, counted from 0.
        key: The key that was changed, such as `hint` or `budget.steps`.
        before: Its earlier value.
        after: Its new value. For `start`, that is the ids of the programs that were added.
    """

    wave: int
    key: str
    before: Any
    after: Any

    def __str__(self) -> str:
        if self.key == "start":
            return f"from wave {self.wave + 1}, the search also trains the programs {', '.join(self.after)}"
        before, after = ("unset" if value in (None, "") else repr(value) for value in (self.before, self.after))
        return f"from wave {self.wave + 1}, {self.key} is {after}; it was {before}"


def steering(ledger: Ledger) -> list[Steer]:
    """Return the changes that have been made to a run, oldest first."""
    return [Steer(**row) for row in ledger.metadata(_KEY, [])]


def record_changes(ledger: Ledger, changes: Sequence[tuple[str, Any, Any]]) -> None:
    """Store changes, each a (key, earlier value, new value), as holding from the run's next wave."""
    if new := [Steer(len(ledger.waves()), *change) for change in changes]:
        ledger.set_metadata(_KEY, [steer._asdict() for steer in [*steering(ledger), *new]])


def record_added_programs(ledger: Ledger, ids: Sequence[str]) -> None:
    """Store those ids of `start` programs that no earlier change has added."""
    known = {program for steer in steering(ledger) if steer.key == "start" for program in steer.after}
    new = [program for program in ids if program not in known]
    record_changes(ledger, [("start", None, new)] if new else [])
