"""What a method asks for, and the budget that it works within."""

from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple, Protocol

from annotated_types import Ge, Le, MinLen

from farl_jax.learners.settings import Positive
from farl_jax.proposers.request import Request
from farl_jax.runs.entries import Candidate
from farl_jax.runs.ledger import Ledger

MAX_SEEDS = 1000
Steps = Annotated[int, Ge(1), Le(10**9)]
Seeds = Annotated[int, Ge(1), Le(MAX_SEEDS)]
EpisodeCount = Annotated[int, Ge(1), Le(4096)]
DesignCount = Annotated[int, Ge(0), Le(4096)]


@dataclass(frozen=True)
class Rung:
    """A depth of the ladder: its `promoted` and newly `proposed` designs train for `steps` on each seed."""

    steps: Steps
    promoted: DesignCount
    proposed: DesignCount
    seeds: Seeds
    episodes: EpisodeCount


@dataclass(frozen=True)
class Budget:
    """`steps` limits training steps over all lanes, and `minutes` the time at which a wave may still start.

    `ppo` and `sac` are those learners' settings before a proposer's changes.
    """

    steps: Annotated[int, Ge(1)]
    probe_episodes: EpisodeCount
    rungs: Annotated[tuple[Rung, ...], MinLen(1)]
    held_out_episodes: EpisodeCount
    minutes: Positive | None = None
    ppo: dict[str, Any] = field(default_factory=dict)
    sac: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    """A wave: the `candidates`, and the designs that answer the `requests`, each on the same seeds.

    `recorded` of each lane's `episodes` are kept as evidence.
    """

    steps: int
    seeds: tuple[int, ...]
    episodes: int
    candidates: list[Candidate]
    requests: list[Request] = field(default_factory=list)
    recorded: int = 0


class Outlook(NamedTuple):
    """The waves that a run has in all, and the training steps that are still to come."""

    waves: int
    steps_left: int


class Method(Protocol):
    """A method's state is derived from the ledger, so resuming needs no code of its own."""

    def ask(self, ledger: Ledger) -> Plan | None:
        """The next wave, or None when the budget is spent."""

    def outlook(self, ledger: Ledger) -> Outlook: ...


def lane_seeds(seed: int, count: int) -> tuple[int, ...]:
    """Runs with different seeds share no lane seed."""
    return tuple(range(seed * MAX_SEEDS, seed * MAX_SEEDS + count))
