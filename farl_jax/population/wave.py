"""Trains and scores lanes on this process's devices, a population at a time."""

import concurrent.futures
import operator
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np

from farl_jax.population.design import Lane, LaneResult
from farl_jax.population.evaluation import Trial, compile_evaluation, evaluate
from farl_jax.population.layout import LaneData, Layout, Sources, Traced, lay_out
from farl_jax.population.planning import populations
from farl_jax.population.policy import Policy
from farl_jax.population.snapshot import Snapshot
from farl_jax.population.step import compile_training
from farl_jax.population.tally import Fault
from farl_jax.population.training import Progress, Training
from farl_jax.tasks.rollouts import Rollouts
from farl_jax.tasks.task import LoadedTask


@dataclass(frozen=True)
class Wave:
    """Lanes that train to `steps`, rounded up to whole iterations, and are scored on a `trial`.

    By a lane's index, `earlier` has the state from which it goes on, and `kept` says whose last state is wanted, for
    one of the depths `ahead`.
    """

    lanes: Sequence[Lane]
    steps: int
    trial: Trial
    sources: Sources = field(default_factory=dict)
    earlier: Mapping[int, Snapshot] = field(default_factory=dict)
    kept: frozenset[int] = frozenset()
    ahead: tuple[int, ...] = ()


class Trained(NamedTuple):
    """A population: for each of its `members`, by index, a result and a row of `policy`; and the recorded episodes."""

    members: list[int]
    results: list[LaneResult]
    policy: Policy
    rollouts: Rollouts
    snapshots: dict[int, Snapshot]

    def recorded(self) -> Iterator[tuple[int, Rollouts]]:
        """Each sound member's episodes."""
        sound = [i for i, result in zip(self.members, self.results, strict=True) if result.score]
        for i, rows in zip(sound, np.array_split(np.arange(len(self.rollouts.length)), len(sound) or 1), strict=False):
            yield i, jax.tree.map(operator.itemgetter(rows), self.rollouts)


def train_wave(
    task: LoadedTask,
    wave: Wave,
    traced: Traced,
    progress: Progress = lambda steps, seconds: None,
    begins: Callable[[str], None] = lambda text: None,
) -> Iterator[Trained]:
    """While a population trains, a thread compiles its evaluation and the populations after it.

    `progress` hears of an evaluation as seconds with no steps.
    """
    # Lanes that join late go last, so that they too are dealt out evenly.
    groups = [sorted(g, key=wave.earlier.__contains__) for g in populations(task, wave.lanes, wave.steps, traced)]
    laid = [lay_out(task, [wave.lanes[i] for i in group], wave.steps, traced, wave.sources) for group in groups]
    compiler = concurrent.futures.ThreadPoolExecutor(1, "compiler")

    def compiling(layout: Layout, data: LaneData) -> list[concurrent.futures.Future]:
        step = compiler.submit(compile_training, layout, data)
        return [step, compiler.submit(lambda: compile_evaluation(layout, data, step.result().carry.policy, wave.trial))]

    try:
        for members, (layout, data), ready in zip(groups, laid, [compiling(*each) for each in laid], strict=True):
            begins(f"training {len(members)} {data.learner.name.upper()} lanes to {wave.steps:,} steps each")
            ready[0].result()
            yield _trained(wave, members, layout, data, progress, ready[1].result)
    finally:
        compiler.shutdown(wait=False, cancel_futures=True)


def _trained(
    wave: Wave, members: list[int], layout: Layout, data: LaneData, progress: Progress, compiled: Callable[[], None]
) -> Trained:
    earlier = {row: wave.earlier[i] for row, i in enumerate(members) if i in wave.earlier}
    training = Training(layout, data, wave.steps, progress, earlier)
    before = _weights(training.policy)
    training.finish(wave.ahead)
    policy, faults = training.policy, training.faults
    drifts = np.linalg.norm(_weights(policy) - before, axis=1) / np.linalg.norm(before, axis=1)
    compiled()
    began = time.perf_counter()
    scores, rollouts = evaluate(layout, data, policy, data.real & (faults == Fault.OK), wave.trial)
    progress(0, time.perf_counter() - began)
    results = []
    for row, score in enumerate(scores[: len(members)]):
        status, curve = Fault(faults[row]) or (Fault.OK if score else Fault.NONFINITE_EVALUATION), training.curve(row)
        reused = sum(int(tally.steps) for tally in earlier[row].tallies) if row in earlier else 0
        reached = curve[-1].steps if curve else 0
        results.append(LaneResult(status.name.lower(), reached, curve, score, float(drifts[row]), reused))
    kept = [row for row, i in enumerate(members) if i in wave.kept and scores[row]]
    snapshots = {members[row]: found for row, found in zip(kept, training.snapshots(kept), strict=True)}
    return Trained(members, results, jax.tree.map(lambda x: x[: len(members)], policy), rollouts, snapshots)


def _weights(policy: Policy) -> np.ndarray:
    """The actor's weight matrices, as a row a lane."""
    return np.hstack([np.array(x, float).reshape(len(x), -1) for x in jax.tree.leaves(policy.actor) if x.ndim == 3])
