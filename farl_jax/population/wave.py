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
from farl_jax.population.step import compile_training, make_room
from farl_jax.population.tally import Fault
from farl_jax.population.training import Progress, Training
from farl_jax.tasks.rollouts import Rollouts
from farl_jax.tasks.task import LoadedTask

SAVE_SECONDS = 60.0
MOST_SAVED_BYTES = 2**30  # a larger population is saved only once it has finished
Save = Callable[[dict[int, Snapshot]], None]


@dataclass(frozen=True)
class Wave:
    """Lanes that train to `steps`, rounded up to whole iterations, and are scored on a `trial`.

    By a lane's index, `earlier` has the state from which it goes on, and `kept` says whose last state is wanted, for
    one of the depths `ahead`. `saved` has what an attempt at this very wave had reached before it was killed.
    """

    lanes: Sequence[Lane]
    steps: int
    trial: Trial
    sources: Sources = field(default_factory=dict)
    earlier: Mapping[int, Snapshot] = field(default_factory=dict)
    kept: frozenset[int] = frozenset()
    ahead: tuple[int, ...] = ()
    saved: Mapping[int, Snapshot] = field(default_factory=dict)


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
    save: Save | None = None,
) -> Iterator[Trained]:
    """While a population trains, a thread compiles its evaluation and the populations after it.

    `progress` hears of an evaluation as seconds with no steps. `save` is given lanes' states, by index, as they train.
    """
    # Lanes that join late go last, so that they too are dealt out evenly.
    groups = [sorted(g, key=wave.earlier.__contains__) for g in populations(task, wave.lanes, wave.steps, traced)]
    laid = [lay_out(task, [wave.lanes[i] for i in group], wave.steps, traced, wave.sources) for group in groups]
    make_room(laid)
    compiler = concurrent.futures.ThreadPoolExecutor(1, "compiler")

    def compiling(layout: Layout, data: LaneData) -> list[concurrent.futures.Future]:
        step = compiler.submit(compile_training, layout, data)
        return [step, compiler.submit(lambda: compile_evaluation(layout, data, step.result().carry.policy, wave.trial))]

    try:
        for members, (layout, data), ready in zip(groups, laid, [compiling(*each) for each in laid], strict=True):
            begins(f"training {len(members)} {data.learner.name.upper()} lanes to {wave.steps:,} steps each")
            ready[0].result()
            yield _trained(wave, members, layout, data, progress, ready[1].result, save)
    finally:
        compiler.shutdown(wait=False, cancel_futures=True)


def _trained(
    wave: Wave,
    members: list[int],
    layout: Layout,
    data: LaneData,
    progress: Progress,
    compiled: Callable[[], None],
    save: Save | None,
) -> Trained:
    earlier, saved_at = by_row(wave.earlier, members), time.monotonic()

    def between(training: Training) -> None:
        nonlocal saved_at
        if save and time.monotonic() - saved_at >= SAVE_SECONDS and _can_save(layout, training):
            save(by_index(training.snapshots(), members))
            saved_at = time.monotonic()

    training = Training(layout, data, wave.steps, progress, earlier, by_row(wave.saved, members), between)
    before = _weights(training.policy)
    training.finish(wave.ahead)
    policy, faults = training.policy, training.faults
    kept = training.snapshots([row for row, i in enumerate(members) if i in wave.kept])
    if save:
        save(by_index(training.snapshots(replay=False) | kept, members))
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
    snapshots = by_index({row: found for row, found in kept.items() if scores[row]}, members)
    return Trained(members, results, jax.tree.map(lambda x: x[: len(members)], policy), rollouts, snapshots)


def by_row(snapshots: Mapping[int, Snapshot], members: Sequence[int]) -> dict[int, Snapshot]:
    return {row: snapshots[i] for row, i in enumerate(members) if i in snapshots}


def by_index(snapshots: Mapping[int, Snapshot], members: Sequence[int]) -> dict[int, Snapshot]:
    return {members[row]: found for row, found in snapshots.items()}


def _can_save(layout: Layout, training: Training) -> bool:
    """A Python environment's state is not in the carry."""
    return layout.task.physics != "host" and sum(x.nbytes for x in jax.tree.leaves(training.carry)) <= MOST_SAVED_BYTES


def _weights(policy: Policy) -> np.ndarray:
    """The actor's weight matrices, as a row a lane."""
    return np.hstack([np.array(x, float).reshape(len(x), -1) for x in jax.tree.leaves(policy.actor) if x.ndim == 3])
