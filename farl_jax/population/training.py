"""The host's loop over one population's compiled chunk."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from farl_jax.population.design import Checkpoint, Lane, LaneResult
from farl_jax.population.evaluation import Trial, evaluate
from farl_jax.population.layout import LaneData, Layout, Traced, iterations, lay_out
from farl_jax.population.policy import Policy
from farl_jax.population.step import Carry, start, train_chunk
from farl_jax.population.tally import Fault, Tally, checkpoint
from farl_jax.tasks.rollouts import Rollouts
from farl_jax.tasks.task import LoadedTask

CHECKPOINTS = 10
_CHUNK_SECONDS = 1.0  # how often the host gets to report progress and to notice Ctrl-C

Progress = Callable[[int, float], None]


class Trained(NamedTuple):
    """A result and a row of `policy` for each lane, and the evaluation episodes that were recorded."""

    results: list[LaneResult]
    policy: Policy
    rollouts: Rollouts


def train_population(
    task: LoadedTask,
    lanes: Sequence[Lane],
    steps: int,
    traced: Traced,
    trial: Trial,
    progress: Progress = lambda steps, seconds: None,
) -> Trained:
    """Train lanes of equal shapes for `steps` each, rounded up to whole iterations, and score them.

    `progress` hears of each chunk's environment steps and seconds, compiling left out.
    """
    layout, data = lay_out(task, lanes, steps, traced)
    carry, curves = fit(layout, data, lanes, steps, progress)
    faults = np.array(carry.actors.faults)
    policy = Policy(carry.state.actor, carry.moments)
    scores, rollouts = evaluate(layout, data, policy, np.asarray(data.real) & (faults == Fault.OK), trial)
    results = []
    for curve, fault, score in zip(curves, faults, scores, strict=False):
        status = Fault(fault) or (Fault.OK if score else Fault.NONFINITE_EVALUATION)
        results.append(LaneResult(status.name.lower(), curve[-1].steps if curve else 0, curve, score))
    return Trained(results, jax.tree.map(lambda x: np.asarray(x)[: len(lanes)], policy), rollouts)


def fit(
    layout: Layout, data: LaneData, lanes: Sequence[Lane], steps: int, progress: Progress
) -> tuple[Carry, list[list[Checkpoint]]]:
    """The trained state and each lane's curve. How iterations are cut into chunks changes no result."""
    learner, programs = lanes[0].design.learner, [layout.rewards[i] for i in np.asarray(data.reward)]
    total, milestones = iterations(learner, steps), list(layout.task.definition.milestones)

    def run(carry: Carry, first: int, last: int) -> Carry:
        return jax.block_until_ready(train_chunk(layout, data, carry, *np.array([first, last, total], np.int32)))

    carry = start(dataclasses.replace(layout, observers=(), rewards=()), data)  # one compile for any programs
    carry = run(carry, 0, 0)  # compiles, so that no timed chunk does
    curves: list[list[Checkpoint]] = [[] for _ in lanes]
    done, chunk = 0, 1
    for stop in sorted({-(-total * (i + 1) // CHECKPOINTS) for i in range(CHECKPOINTS)}):
        while done < stop:
            count, began = min(chunk, stop - done), time.perf_counter()
            carry, done = run(carry, done, done + count), done + count
            seconds = time.perf_counter() - began
            progress(count * learner.envs * learner.rollout * len(lanes), seconds)
            chunk = max(1, min(4 * chunk, int(count * _CHUNK_SECONDS / seconds)))
        tally = jax.tree.map(np.array, carry.actors.tally)
        for i, curve in enumerate(curves):
            if tally.steps[i]:
                reached = int(tally.steps[i]) + (curve[-1].steps if curve else 0)
                row = Tally._make(x[i] for x in tally)
                curve.append(checkpoint(row, reached, list(programs[i].terms), milestones, learner.statistics))
        cleared = jax.device_put(jax.tree.map(np.zeros_like, tally), data.seed.sharding)
        carry = carry._replace(actors=carry.actors._replace(tally=cleared))
        if np.all(np.array(carry.actors.faults)[: len(lanes)] != Fault.OK):
            break
    return carry, curves
