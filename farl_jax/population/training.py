"""The host's loop over one population's compiled chunk."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from farl_jax.population.design import Checkpoint, Lane, LaneResult
from farl_jax.population.evaluation import Trial, evaluate
from farl_jax.population.layout import LaneData, Layout, Sources, Traced, iterations, lay_out
from farl_jax.population.policy import Policy
from farl_jax.population.step import start, train_chunk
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
    sources: Sources | None = None,
) -> Trained:
    """Train lanes of equal shapes for `steps` each, rounded up to whole iterations, and score them.

    `progress` hears of each chunk's environment steps and seconds, compiling left out.
    """
    layout, data = lay_out(task, lanes, steps, traced, sources)
    training = Training(layout, data, steps, progress)
    before = _weights(training.carry.policy)
    training.finish()
    policy, faults, after = training.carry.policy, training.faults, _weights(training.carry.policy)
    drifts = np.linalg.norm(after - before, axis=1) / np.linalg.norm(before, axis=1)
    scores, rollouts = evaluate(layout, data, policy, np.asarray(data.real) & (faults == Fault.OK), trial)
    results = []
    for curve, fault, score, drift in zip(training.curves, faults, scores, drifts.tolist(), strict=False):
        status = Fault(fault) or (Fault.OK if score else Fault.NONFINITE_EVALUATION)
        results.append(LaneResult(status.name.lower(), curve[-1].steps if curve else 0, curve, score, drift))
    return Trained(results, jax.tree.map(lambda x: np.asarray(x)[: len(lanes)], policy), rollouts)


class Training:
    """A population on its way to `steps`. How its iterations are cut into chunks changes no result."""

    def __init__(self, layout: Layout, data: LaneData, steps: int, progress: Progress) -> None:
        self._layout, self._data, self._progress = layout, data, progress
        self._total, self._done, self._chunk = iterations(data.learner, steps), 0, 1
        self.curves: list[list[Checkpoint]] = [[] for _ in range(np.count_nonzero(data.real))]
        self.carry = start(layout.without_programs(), data)  # one compile for any programs
        self._run(0)  # compiles, so that no timed chunk does

    @property
    def faults(self) -> np.ndarray:
        return np.array(self.carry.actors.faults)

    def finish(self) -> None:
        for _ in self.checkpoints(CHECKPOINTS):
            pass

    def checkpoints(self, count: int) -> Iterator[None]:
        """Train in `count` even parts, and pause after each. Ends early if every lane has a fault."""
        batch = self._data.learner.envs * self._data.learner.rollout * len(self.curves)
        for stop in sorted({-(-self._total * (i + 1) // count) for i in range(count)}):
            while self._done < stop:
                length, began = min(self._chunk, stop - self._done), time.perf_counter()
                self._run(length)
                seconds = time.perf_counter() - began
                self._progress(length * batch, seconds)
                self._chunk = max(1, min(4 * self._chunk, int(length * _CHUNK_SECONDS / seconds)))
            self._record()
            if np.all(self.faults[: len(self.curves)] != Fault.OK):
                return
            yield

    def _run(self, length: int) -> None:
        span = np.array([self._done, self._done + length, self._total], np.int32)
        self.carry = jax.block_until_ready(train_chunk(self._layout, self._data, self.carry, *span))
        self._done += length

    def _record(self) -> None:
        tally, layout, data = jax.tree.map(np.array, self.carry.actors.tally), self._layout, self._data
        for i, (curve, reward) in enumerate(zip(self.curves, np.asarray(data.reward), strict=False)):
            if tally.steps[i]:
                reached = int(tally.steps[i]) + (curve[-1].steps if curve else 0)
                names = list(layout.rewards[reward].terms), list(layout.task.definition.milestones)
                curve.append(checkpoint(Tally._make(x[i] for x in tally), reached, *names, data.learner.statistics))
        cleared = jax.device_put(jax.tree.map(np.zeros_like, tally), data.seed.sharding)
        self.carry = self.carry._replace(actors=self.carry.actors._replace(tally=cleared))


def _weights(policy: Policy) -> np.ndarray:
    """The actor's weight matrices, as a row a lane."""
    return np.hstack([np.array(x, float).reshape(len(x), -1) for x in jax.tree.leaves(policy.actor) if x.ndim == 3])
