"""The records in which a method tells the host loop what to train."""

import itertools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

from farl_jax.methods.budget import MAX_SEEDS
from farl_jax.methods.rung_settings import RungSettings
from farl_jax.runs.entries import Candidate, Entry
from farl_jax.runs.hypotheses import Hypothesis

# The built-in methods keep up to this many episodes per wave as evidence, but at least one per lane.
RECORDED_EPISODES = 32
BEST_EPISODES = 32  # The number of best episodes that a plan with `keeps_best` keeps besides.


@dataclass(frozen=True)
class Plan:
    """The next wave, as a method asks for it.

    Attributes:
        steps: The environment steps for which each lane trains.
        seeds: The seeds on which every design trains.
        episodes: The number of episodes on which each lane is scored.
        candidates: The designs, each with its origin.
        recorded: The number of each lane's episodes that are kept as evidence for the proposer.
        purposes: By design id, why the design is in the wave.
        banked: Designs that enter the ledger without being trained.
        hypotheses: New hypotheses, which the strategy's `tell` gets back.
        rung_settings: How the wave's rung changes its lanes' hyperparameters, and whether they can resume later.
        keeps_best: Whether the best episodes of all training so far are kept as evidence, after the recorded ones. It
            needs a budget with `best_episodes`.
        checkpoints: The number of last checkpoints at which each lane is scored. Its result is that of the best.
        warm_starts: By design id, an earlier entry with the same observation program and network shapes. The design
            starts from its weights, if its snapshots on these seeds have been kept.
        validity: Whether the wave only checks that its designs run. Its policies are then too raw to be judged.
    """

    steps: int
    seeds: tuple[int, ...]
    episodes: int
    candidates: list[Candidate]
    recorded: int = 0
    purposes: dict[str, str] = field(default_factory=dict)
    banked: list[Candidate] = field(default_factory=list)
    hypotheses: list[Hypothesis] = field(default_factory=list)
    rung_settings: RungSettings = RungSettings()
    keeps_best: bool = False
    checkpoints: int = 1
    warm_starts: dict[str, Entry] = field(default_factory=dict)
    validity: bool = False


class PlannedWave(NamedTuple):
    """The size of a wave that a method means to ask for.

    Attributes:
        steps: The environment steps for which each lane trains.
        designs: The most designs in the wave.
        seeds: The number of seeds for each design.
        fewest_calls: The fewest requests to the proposer, not counting repairs. Only a dry run shows it.
        most_calls: The most such requests.
        envs_factor: The factor on each learner's number of environments.
    """

    steps: int
    designs: int
    seeds: int
    fewest_calls: int = 0
    most_calls: int = 0
    envs_factor: int = 1

    @property
    def cost(self) -> int:
        """The training steps of all its lanes together."""
        return self.steps * self.designs * self.seeds


class FinalSize(NamedTuple):
    """The size of a search's final training, in which the champion trains from scratch on fresh seeds.

    Attributes:
        steps: The environment steps for which each seed trains.
        seeds: The number of seeds.
        episodes: The number of selection episodes on which each is scored, before the held-out ones.
        envs_factor: The factor on the learner's number of environments.
        checkpoints: The number of last checkpoints of which each seed delivers the best.
        starts: The number of seeds that start, if it is more than `seeds`. The worse half stop after each tenth.
    """

    steps: int
    seeds: int
    episodes: int
    envs_factor: int = 1
    checkpoints: int = 1
    starts: int = 0

    @property
    def rounds(self) -> list[tuple[int, int]]:
        """For each round, the step at which it ends and the number of seeds in it. The last is (`steps`, `seeds`)."""
        rounds, seeds = list[tuple[int, int]](), self.starts
        while seeds > self.seeds and (end := self.steps * (len(rounds) + 1) // 10):
            rounds.append((end, seeds))
            seeds = math.ceil(seeds / 2)
        return [*rounds, (self.steps, self.seeds)]

    @property
    def round_costs(self) -> list[int]:
        """For each round, the training steps that its seeds take together, going on from the round before."""
        return [(end - start) * seeds for (start, _), (end, seeds) in itertools.pairwise([(0, 0), *self.rounds])]

    @property
    def cost(self) -> int:
        """The training steps of all its seeds together."""
        return sum(self.round_costs)


class RunProgress(NamedTuple):
    """A run's total number of waves, and the training steps that are still to come."""

    waves: int
    steps_left: int


def lane_seeds(seed: int, count: int) -> tuple[int, ...]:
    """Return `count` lane seeds for the run with this `seed`. Runs with different seeds share no lane seed."""
    return tuple(range(seed * MAX_SEEDS, seed * MAX_SEEDS + count))
