"""Sensing (B.1): after the random probe, miniRL explores until the evidence that it gathers is stable."""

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


class Summary(NamedTuple):
    """The evidence after a chunk: each coordinate's range so far, and the chunk's feedback and milestone rates."""

    ranges: np.ndarray
    feedback: float
    rates: tuple[float, ...]


@dataclass(frozen=True)
class SensingSummary:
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
    if evidence.description.interface.access == "available":
        return Design(RAW_OBSERVATION, NATIVE_REWARD, learner)
    return Design(RAW_OBSERVATION, NO_REWARD, learner, exploration=exploration_for("novelty", evidence, 1.0))


def run_sensing(setup: Setup, loop: HostLoop) -> None:
    """Train the explorer, if the budget has steps for it, and store its episodes and a summary in the ledger."""
    summary = episodes = None
    if setup.budget.sensing.chunks:
        learner = setup.budget.learner("dqn" if isinstance(setup.description.interface.actions, Discrete) else "sac")
        loop.callback.on_status(f"sensing: a {learner.name.upper()} explorer gathers evidence")
        lane = Lane(explorer(Evidence(setup.description, Episodes.public(setup.probe)), learner), *setup.seeds(1))
        task = on_native_mujoco(loop.task)
        # On the search's own engine, the explorer shares the compiled stages of the waves.
        engine = loop.settings if task is loop.task else EngineSettings(loop.settings.batching)
        sensed, episodes = sense(
            task, lane, setup.budget.sensing, setup.checker.check, lambda _, seconds: loop.progress(0, seconds), engine
        )
        summary = asdict(sensed)
    loop.ledger.set_sensed(episodes)
    loop.ledger.set_metadata("sensing", summary)


def sense(
    task: LoadedTask,
    lane: Lane,
    plan: Sensing,
    load_program: ProgramLoader,
    progress: Progress,
    settings: EngineSettings,
) -> tuple[SensingSummary, Episodes | None]:
    """An explorer that fails gives no episodes, which leaves the random probe as the evidence."""
    training, summaries = (
        Training(build_population(task, [lane], plan.steps * plan.chunks, load_program, {}, settings), progress),
        [],
    )
    for _ in training.checkpoints(plan.chunks):
        if training.faults[0] != Fault.OK:
            break
        seen = training.snapshots()[0].arrays[".replay.next_obs"][..., : task.interface.visible]
        summaries.append(_summary(seen.reshape(-1, seen.shape[-1]), training.curve(0)[-1]))
        if is_stable(summaries):
            break
    trial, scored = EvaluationSpec(lane.seed, Stream.SENSING, plan.episodes, plan.episodes, sampled=True), None
    if training.faults[0] == Fault.OK:
        (scored,) = score_policies(task, [lane], training.policies, load_program, trial, settings)
    curve = training.curve(0)
    sensed = SensingSummary(
        learner=lane.design.learner.name,
        feedback="novelty" if lane.design.exploration.novelty else "native",
        chunks=len(summaries),
        steps=(curve[-1].steps if curve else 0) + (scored[0].steps if scored else 0),
        stopped="fault" if scored is None else "stable" if is_stable(summaries) else "limit",
    )
    return sensed, Episodes.public(scored[1]) if scored else None


def _summary(seen: np.ndarray, point: Checkpoint) -> Summary:
    return Summary(np.ptp(seen, axis=0), sum(point.terms.values()), tuple(point.milestones.values()))
