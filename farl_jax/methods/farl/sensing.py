"""Sensing (FARL paper, B.1), which gathers evidence for the proposer between the random probe and the first wave.

An explorer, the paper's miniRL, trains in chunks until what it observes stops changing. Its episodes are then stored in
the ledger.
"""

from dataclasses import asdict, dataclass
from typing import Literal, NamedTuple

import numpy as np

from farl_jax.designs.design import NATIVE_REWARD, RAW_OBSERVATION, Design, Lane
from farl_jax.designs.results import Checkpoint
from farl_jax.learners import Learner
from farl_jax.methods.budget import Sensing
from farl_jax.methods.loop import HostLoop
from farl_jax.methods.setup import Setup
from farl_jax.population.evaluation import EvaluationSpec, score_policies
from farl_jax.population.lane_data import build_population
from farl_jax.population.layout import EngineSettings, ProgramLoader
from farl_jax.population.metrics import Fault
from farl_jax.population.training import Progress, Training
from farl_jax.proposers.checking import exploration_for
from farl_jax.proposers.request import Evidence
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.interface import Discrete
from farl_jax.tasks.loading import on_native_mujoco
from farl_jax.tasks.rollouts import Stream
from farl_jax.tasks.task import LoadedTask

NO_REWARD = 'def reward(step):\n    return {"none": 0.0}\n'
FEWEST_CHUNKS = 3
_TOLERANCE = 0.05


class ChunkStatistics(NamedTuple):
    """The statistics after one chunk of the explorer's training, from which `is_stable` decides when to stop.

    Attributes:
        ranges: The range of each observation coordinate in the replay buffer, of shape [features].
        feedback: The explorer's mean reward per step in this chunk, summed over the terms.
        rates: The rate at which each milestone was reached in this chunk.
    """

    ranges: np.ndarray
    feedback: float
    rates: tuple[float, ...]


@dataclass(frozen=True)
class SensingSummary:
    """The record of sensing that the ledger stores.

    Attributes:
        learner: The name of the explorer's learner.
        feedback: Whether the explorer learned from a novelty bonus or from the native reward.
        chunks: The number of chunks that it finished without a fault.
        steps: The environment steps of its training and of its recorded episodes.
        stopped: Why it stopped: the evidence was stable, it reached the limit on chunks, or it had a fault.
    """

    learner: str
    feedback: Literal["novelty", "native"]
    chunks: int
    steps: int
    stopped: Literal["stable", "limit", "fault"]


def is_stable(summaries: list[ChunkStatistics]) -> bool:
    """Tell whether the last chunk changed the evidence so little that sensing can stop. It needs at least three chunks.

    The coordinates' ranges must have grown by at most 5% on average, the feedback must have changed by at most 5% (or
    0.05, if that is more), and each milestone's rate by at most 0.05.
    """
    if len(summaries) < FEWEST_CHUNKS:
        return False
    before, now = summaries[-2:]
    growth = (now.ranges - before.ranges)[now.ranges > 0] / now.ranges[now.ranges > 0]
    return (
        growth.sum() <= _TOLERANCE * growth.size
        and abs(now.feedback - before.feedback) <= _TOLERANCE * max(1.0, abs(before.feedback))
        and all(abs(a - b) <= _TOLERANCE for a, b in zip(now.rates, before.rates, strict=False))
    )


def explorer(evidence: Evidence, learner: Learner) -> Design:
    """Return the explorer's design, which learns from the native reward if permitted, and otherwise from novelty."""
    if evidence.description.interface.access == "available":
        return Design(RAW_OBSERVATION, NATIVE_REWARD, learner)
    return Design(RAW_OBSERVATION, NO_REWARD, learner, exploration=exploration_for("novelty", evidence, 1.0))


def run_sensing(setup: Setup, loop: HostLoop) -> None:
    """Train the explorer, if the budget has steps for it, and store its episodes and a summary in the ledger."""
    summary = episodes = None
    if setup.budget.sensing.chunks:
        learner = setup.budget.learner("dqn" if isinstance(setup.description.interface.actions, Discrete) else "sac")
        loop.callback.on_status(f"sensing: a {learner.name.upper()} explorer gathers evidence")
        lane = Lane(
            explorer(Evidence(setup.description, Episodes.from_rollouts(setup.probe)), learner), *setup.seeds(1)
        )
        task = on_native_mujoco(loop.task)
        # If the explorer uses the search's physics engine, the same settings let it share the waves' compiled stages.
        engine = loop.settings if task is loop.task else EngineSettings(loop.settings.batching)
        record, episodes = sense(
            task, lane, setup.budget.sensing, setup.checker.check, lambda _, seconds: loop.progress(0, seconds), engine
        )
        summary = asdict(record)
    loop.ledger.set_sensing_episodes(episodes)
    loop.ledger.set_metadata("sensing", summary)


def sense(
    task: LoadedTask,
    lane: Lane,
    limits: Sensing,
    load_program: ProgramLoader,
    progress: Progress,
    settings: EngineSettings,
) -> tuple[SensingSummary, Episodes | None]:
    """Train the explorer's lane until the evidence is stable, and return a summary and its recorded episodes.

    If the explorer has a fault, the episodes are None, and the random probe remains the only evidence.
    """
    training, summaries = (
        Training(build_population(task, [lane], limits.steps * limits.chunks, load_program, {}, settings), progress),
        [],
    )
    for _ in training.checkpoints(limits.chunks):
        if training.faults[0] != Fault.OK:
            break
        observations = training.snapshots()[0].arrays[".replay.next_obs"][..., : task.interface.visible]
        summaries.append(_summary(observations.reshape(-1, observations.shape[-1]), training.curve(0)[-1]))
        if is_stable(summaries):
            break
    spec, scored = EvaluationSpec(lane.seed, Stream.SENSING, limits.episodes, limits.episodes, sampled=True), None
    if training.faults[0] == Fault.OK:
        (scored,) = score_policies(task, [lane], training.policies, load_program, spec, settings)
    curve = training.curve(0)
    summary = SensingSummary(
        learner=lane.design.learner.name,
        feedback="novelty" if lane.design.exploration.novelty else "native",
        chunks=len(summaries),
        steps=(curve[-1].steps if curve else 0) + (scored[0].steps if scored else 0),
        stopped="fault" if scored is None else "stable" if is_stable(summaries) else "limit",
    )
    return summary, Episodes.from_rollouts(scored[1]) if scored else None


def _summary(observations: np.ndarray, point: Checkpoint) -> ChunkStatistics:
    return ChunkStatistics(np.ptp(observations, axis=0), sum(point.terms.values()), tuple(point.milestones.values()))
