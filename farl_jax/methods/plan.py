"""What a method asks for, and the budget that it works within."""

from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple, Protocol

from annotated_types import Ge, Gt, Le, MinLen

from farl_jax.learners.settings import Positive
from farl_jax.methods.course import Course
from farl_jax.runs.entries import Candidate, Entry, Refusal
from farl_jax.runs.hypotheses import Hypothesis
from farl_jax.runs.ledger import Ledger

MAX_SEEDS = 1000
RECORDED_EPISODES = 32  # a wave, or one a lane if that is more
Steps = Annotated[int, Ge(1), Le(10**9)]
Seeds = Annotated[int, Ge(1), Le(MAX_SEEDS)]
EpisodeCount = Annotated[int, Ge(1), Le(4096)]
DesignCount = Annotated[int, Ge(0), Le(4096)]


@dataclass(frozen=True)
class Rung:
    """A depth of the ladder, with places for `promoted` designs, newly `proposed` ones and the treatments of `tests`.

    Each trains for `steps` on every seed, in `envs_factor` times its learner's environments. A `validity` rung only
    checks that designs run: all that do go on.
    """

    steps: Steps
    promoted: DesignCount
    proposed: DesignCount
    seeds: Seeds
    episodes: EpisodeCount
    tests: DesignCount = 0
    validity: bool = False
    envs_factor: Annotated[int, Ge(1), Le(256)] = 1


@dataclass(frozen=True)
class Sensing:
    """An explorer trains for up to `chunks` of `steps`, and then gives `episodes` as evidence."""

    steps: Steps = 10_000
    chunks: Annotated[int, Ge(0), Le(1000)] = 10
    episodes: EpisodeCount = 16


@dataclass(frozen=True)
class Baselines:
    """For every method but FARL: factors on the published size and number of generations.

    The winner is confirmed on `seeds`, and each lane is scored on `episodes`.
    """

    breadth: Annotated[float, Gt(0), Le(4)] = 1.0
    length: Annotated[float, Gt(0), Le(4)] = 1.0
    seeds: Annotated[int, Ge(1), Le(MAX_SEEDS // 2)] = 5
    episodes: EpisodeCount = 10


@dataclass(frozen=True)
class Budget:
    """`steps` limits training steps over all lanes, `minutes` when a wave may start, and `target` the score to stop at.

    A wave holds at most `populations` learner shapes. Each learner's name has its settings before a proposer's changes.
    With `restart`, a promoted lane trains from scratch.
    """

    steps: Annotated[int, Ge(1)]
    probe_episodes: EpisodeCount
    rungs: Annotated[tuple[Rung, ...], MinLen(1)]
    held_out_episodes: EpisodeCount
    minutes: Positive | None = None
    target: float | None = None
    populations: Annotated[int, Ge(1)] = 3
    restart: bool = False
    sensing: Sensing = Sensing()
    baselines: Baselines = Baselines()
    ppo: dict[str, Any] = field(default_factory=dict)
    a2c: dict[str, Any] = field(default_factory=dict)
    sac: dict[str, Any] = field(default_factory=dict)
    td3: dict[str, Any] = field(default_factory=dict)
    ddpg: dict[str, Any] = field(default_factory=dict)
    dqn: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    """A wave: the `candidates`, each on the same seeds, and by design id the `purposes` of their places.

    `recorded` of each lane's `episodes` are kept as evidence. The rest enters the ledger with the wave:
    designs that were `banked` without a place, new `hypotheses`, and `refusals`.
    """

    steps: int
    seeds: tuple[int, ...]
    episodes: int
    candidates: list[Candidate]
    recorded: int = 0
    purposes: dict[str, str] = field(default_factory=dict)
    banked: list[Candidate] = field(default_factory=list)
    hypotheses: list[Hypothesis] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    course: Course = Course()


class Outlook(NamedTuple):
    """The waves that a run has in all, and the training steps that are still to come."""

    waves: int
    steps_left: int


class Method(Protocol):
    """A method's state is derived from the ledger, so resuming needs no code of its own."""

    def stopped(self, ledger: Ledger) -> str | None:
        """Why there is no next wave, if so."""

    def ask(self, ledger: Ledger) -> Plan: ...

    def tell(self, ledger: Ledger, plan: Plan, entries: list[Entry]) -> list[Hypothesis]:
        """The hypotheses that the wave brings or changes, before it enters the ledger."""

    def outlook(self, ledger: Ledger) -> Outlook: ...

    def champion(self, ledger: Ledger) -> Entry | None: ...


def lane_seeds(seed: int, count: int) -> tuple[int, ...]:
    """Runs with different seeds share no lane seed."""
    return tuple(range(seed * MAX_SEEDS, seed * MAX_SEEDS + count))
