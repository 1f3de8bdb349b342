"""A search's budget: its limits, its ladder of training lengths, and the learners' settings."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from annotated_types import Ge, Gt, Le, MinLen

from farl_jax.errors import UserError, unknown
from farl_jax.learners import LEARNERS, Learner, LearnerLike, find_learner, make_learner
from farl_jax.learners.settings import Positive

MAX_SEEDS = 1000
Steps = Annotated[int, Ge(1), Le(10**9)]
Seeds = Annotated[int, Ge(1), Le(MAX_SEEDS)]
EpisodeCount = Annotated[int, Ge(1), Le(4096)]
DesignCount = Annotated[int, Ge(0), Le(4096)]


@dataclass(frozen=True)
class Rung:
    """One step of the ladder: one or more waves whose designs all train for the same number of steps.

    Attributes:
        steps: The environment steps for which each lane trains.
        promoted: The number of designs that come up from the rung below.
        proposed: The number of new designs.
        seeds: The number of seeds, and so of lanes, for each design.
        episodes: The number of episodes on which each lane is scored.
        tests: The number of designs that test a hypothesis. Tests need at least two seeds.
        validity: Whether the rung only checks that designs run, in which case all that do are promoted.
        envs_factor: The factor on each learner's number of environments.
        generations: The number of waves on this rung, each of the same size. Later ones build on its best designs.
    """

    steps: Steps
    promoted: DesignCount = 0
    proposed: DesignCount = 0
    seeds: Seeds = 1
    episodes: EpisodeCount = 10
    tests: DesignCount = 0
    validity: bool = False
    envs_factor: Annotated[int, Ge(1), Le(256)] = 1
    generations: Annotated[int, Ge(1), Le(1000)] = 1


@dataclass(frozen=True)
class FinalTraining:
    """The size of the training that ends a search, in which the champion trains from scratch on fresh seeds.

    Attributes:
        seeds: The number of seeds. None stands for the last rung's.
        steps: The environment steps for which each seed trains. None stands for the last rung's.
        checkpoints: The number of last checkpoints, of ten, at which each seed is scored on the selection episodes. It
            delivers the policy of the best.
        starts: The number of seeds that start. After each tenth of the steps the worse half of them stop, until `seeds`
            are left. None stands for `seeds`.
    """

    seeds: Seeds | None = None
    steps: Steps | None = None
    checkpoints: Annotated[int, Ge(1), Le(10)] = 1
    starts: Annotated[int, Ge(1), Le(MAX_SEEDS // 2)] | None = None


@dataclass(frozen=True)
class Sensing:
    """The limits on FARL's sensing, in which an explorer trains before the first wave to gather evidence.

    Attributes:
        steps: The environment steps in one chunk of the explorer's training.
        chunks: The largest number of chunks. Zero turns sensing off.
        episodes: The number of the trained explorer's episodes that the proposer sees.
    """

    steps: Steps = 10_000
    chunks: Annotated[int, Ge(0), Le(1000)] = 10
    episodes: EpisodeCount = 16


@dataclass(frozen=True)
class Baselines:
    """The sizes of the built-in methods that do not climb the ladder.

    Attributes:
        breadth: The factor on the published size of a generation.
        length: The factor on the published number of generations.
        seeds: The most seeds for a design, and those of the final training where the budget has no `final`.
        episodes: The number of episodes on which each lane is scored.
    """

    breadth: Annotated[float, Gt(0), Le(4)] = 1.0
    length: Annotated[float, Gt(0), Le(4)] = 1.0
    seeds: Annotated[int, Ge(1), Le(MAX_SEEDS // 2)] = 5
    episodes: EpisodeCount = 10


@dataclass(frozen=True)
class Budget:
    """How much a search may train, and how it divides that among its waves.

    Attributes:
        steps: The limit on training steps, summed over all lanes, those of the final training included.
        rungs: The ladder, from the shortest training to the longest.
        probe_episodes: The number of episodes of random actions from which the first designs are written.
        held_out_episodes: The number of episodes on which each of the champion's seeds is finally scored.
        minutes: The time after which no wave starts.
        target: The score at which the search stops.
        populations: The most pairs of learner and network in a wave, since each is compiled separately.
        restart: Whether a promoted lane trains from scratch, instead of resuming.
        sensing: The size of FARL's exploration before the first wave.
        baselines: The sizes of the other built-in methods.
        hyperparameters: By a learner's name, the settings from which proposers start.
        final: The size of the champion's final training, or None for a budget without one.
        learners: The built-in learners that a search tries, in order, if the user names none. Those that do not fit
            the task's actions are skipped. If it is empty, the search tries all that fit.
        best_episodes: Whether the best training episodes of the whole search are kept as evidence for the proposer.
        rank_with_training: Whether training episodes and milestones count in a design's rank, beside its score.
        warm_starts: Whether a changed design starts from its parent's weights, on the lowest rung that ranks designs.
    """

    steps: Annotated[int, Ge(1)]
    rungs: Annotated[tuple[Rung, ...], MinLen(1)]
    probe_episodes: EpisodeCount = 64
    held_out_episodes: EpisodeCount = 10
    minutes: Positive | None = None
    target: float | None = None
    populations: Annotated[int, Ge(1)] = 3
    restart: bool = False
    sensing: Sensing = Sensing()
    baselines: Baselines = Baselines()
    hyperparameters: dict[str, dict[str, Any]] = field(default_factory=dict)
    final: FinalTraining | None = None
    learners: tuple[str, ...] = ()
    best_episodes: bool = False
    rank_with_training: bool = False
    warm_starts: bool = False

    def learner(self, learner: LearnerLike) -> Learner:
        """Return a learner with this budget's hyperparameters for it.

        Args:
            learner: A learner's name, class or object. An object keeps its own hyperparameters.
        """
        resolved = find_learner(learner)
        changes = self.hyperparameters.get(resolved.name, {}) if isinstance(resolved, type) else {}
        return make_learner(resolved, changes, f"budget.{resolved.name}.")

    def check(self) -> None:
        """Raise a `UserError` for rungs that cannot form a ladder, or for an unknown learner."""
        for name in self.learners:
            if name not in LEARNERS:
                raise UserError(f"in budget.learners: {unknown('learner', name, LEARNERS)}")
        rung_steps = [rung.steps for rung in self.rungs]
        if rung_steps != sorted(set(rung_steps)):
            raise UserError(
                f"each of budget.rungs must have more steps than the one before, but their steps are {rung_steps}"
            )
        for i, rung in enumerate(self.rungs):
            if rung.validity and (i > 0 or len(rung_steps) == 1 or rung.tests):
                raise UserError(
                    f"budget.rungs.{i} cannot be a validity rung: only the first of several can, without tests"
                )
            if rung.validity and rung.generations > 1:
                raise UserError(f"budget.rungs.{i} is a validity rung, which ranks nothing; set its generations=1")
            if rung.tests and rung.seeds < 2:
                raise UserError(
                    f"budget.rungs.{i} has tests, which need two seeds or more; raise its seeds, or set tests=0"
                )
