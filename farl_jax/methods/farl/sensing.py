"""Sensing (B.1): after the random probe, miniRL explores until the evidence that it gathers is stable."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from farl_jax.learners import Learner
from farl_jax.methods.plan import Sensing
from farl_jax.population.data import lay_out
from farl_jax.population.design import NATIVE_REWARD, RAW_OBSERVATION, Checkpoint, Design, Lane
from farl_jax.population.evaluation import Trial, score_policies
from farl_jax.population.layout import EngineSettings, Traced
from farl_jax.population.tally import Fault
from farl_jax.population.training import Progress, Training
from farl_jax.proposers.checking import exploration_for
from farl_jax.proposers.request import Evidence
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.rollouts import Stream
from farl_jax.tasks.task import LoadedTask

NO_REWARD = 'def reward(step):\n    return {"none": 0.0}\n'
FEWEST_CHUNKS = 3
_TOLERANCE = 0.05


class Summary(NamedTuple):
    """The evidence after a chunk: each coordinate's range so far, and the chunk's feedback and milestone rates."""

    ranges: np.ndarray
    feedback: float
    rates: tuple[float, ...]


@dataclass(frozen=True)
class Sensed:
    """What sensing did. `steps` counts the explorer's training and its episodes."""

    learner: str
    feedback: Literal["novelty", "native"]
    chunks: int
    steps: int
    stopped: Literal["stable", "limit", "fault"]


def is_stable(summaries: list[Summary]) -> bool:
    """From the third chunk on: the last one moved neither the mean range nor the feedback by 5%, nor a rate by 0.05."""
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
    """It learns from the native reward where that is permitted, and else from novelty alone."""
    if evidence.brief.interface.access == "available":
        return Design(RAW_OBSERVATION, NATIVE_REWARD, learner)
    return Design(RAW_OBSERVATION, NO_REWARD, learner, exploration=exploration_for("novelty", evidence, 1.0))


def sense(
    task: LoadedTask, lane: Lane, plan: Sensing, traced: Traced, progress: Progress, settings: EngineSettings
) -> tuple[Sensed, Episodes | None]:
    """An explorer that fails gives no episodes, which leaves the random probe as the evidence."""
    training, summaries = Training(lay_out(task, [lane], plan.steps * plan.chunks, traced, {}, settings), progress), []
    for _ in training.checkpoints(plan.chunks):
        if training.faults[0] != Fault.OK:
            break
        seen = training.snapshots()[0].arrays[".replay.next_obs"][..., : task.interface.visible]
        summaries.append(_summary(seen.reshape(-1, seen.shape[-1]), training.curve(0)[-1]))
        if is_stable(summaries):
            break
    trial, scored = Trial(lane.seed, Stream.SENSING, plan.episodes, plan.episodes, sampled=True), None
    if training.faults[0] == Fault.OK:
        (scored,) = score_policies(task, [lane], training.policies, traced, trial, settings)
    curve = training.curve(0)
    sensed = Sensed(
        learner=lane.design.learner.name,
        feedback="novelty" if lane.design.exploration.novelty else "native",
        chunks=len(summaries),
        steps=(curve[-1].steps if curve else 0) + (scored[0].steps if scored else 0),
        stopped="fault" if scored is None else "stable" if is_stable(summaries) else "limit",
    )
    return sensed, Episodes.public(scored[1]) if scored else None


def _summary(seen: np.ndarray, point: Checkpoint) -> Summary:
    return Summary(np.ptp(seen, axis=0), sum(point.terms.values()), tuple(point.milestones.values()))
