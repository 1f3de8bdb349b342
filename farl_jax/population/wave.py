"""Trains and scores a wave on this process's devices, as one population wherever that is possible."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from farl_jax.designs.design import RAW_OBSERVATION, Lane
from farl_jax.designs.results import LaneResult, Score
from farl_jax.population.evaluation import EvaluationSpec, score_policies
from farl_jax.population.lane_data import Sources, build_population
from farl_jax.population.layout import EngineSettings, ProgramLoader, grouped
from farl_jax.population.metrics import Fault
from farl_jax.population.planning import populations
from farl_jax.population.policy import Policy
from farl_jax.population.snapshot import Snapshot, with_features
from farl_jax.population.training import Progress, Training
from farl_jax.programs.program import call_observe
from farl_jax.tasks.rollouts import Rollouts
from farl_jax.tasks.task import LoadedTask

SAVE_SECONDS = 60.0
MOST_SAVED_BYTES = 2**30  # a larger population is saved only once it has finished
MOST_KEPT_BYTES = 4 * 2**30  # of the lanes that a wave keeps for the next
T = TypeVar("T")
Save = Callable[[dict[int, Snapshot]], None]


@dataclass(frozen=True)
class Wave:
    """Lanes that train to `steps`, rounded up to whole iterations, and are scored on an `evaluation`.

    By a lane's index, `earlier` has the state from which it resumes. The `resumable` lanes could later train on to
    one of the depths `later_steps`, and the last states of the best of them are returned. `saved` has what an attempt
    at this very wave had reached before it was killed.
    """

    lanes: Sequence[Lane]
    steps: int
    evaluation: EvaluationSpec
    sources: Sources = field(default_factory=dict)
    earlier: Mapping[int, Snapshot] = field(default_factory=dict)
    resumable: frozenset[int] = frozenset()
    later_steps: tuple[int, ...] = ()
    saved: Mapping[int, Snapshot] = field(default_factory=dict)
    settings: EngineSettings = field(default_factory=EngineSettings)


class Trained(NamedTuple):
    """A group of lanes: for each of its `members`, by index in the wave, a result and a row of `policy`.

    By the same index, `rollouts` has the recorded episodes of those with a score, and `snapshots` the kept states.
    """

    members: list[int]
    results: list[LaneResult]
    policy: Policy
    rollouts: dict[int, Rollouts]
    snapshots: dict[int, Snapshot]


def train_wave(
    task: LoadedTask,
    wave: Wave,
    load_program: ProgramLoader,
    progress: Progress = lambda steps, seconds: None,
    begins: Callable[[str], None] = lambda text: None,
    save: Save | None = None,
) -> Iterator[Trained]:
    """Train and score the wave, and yield the results of each group.

    `progress` hears of an evaluation as seconds with no steps. `save` is given lanes' states, by index, as they train.
    """
    for members, settings in populations(task, wave.lanes, wave.steps, load_program, wave.settings, wave.earlier):
        lanes = [wave.lanes[i] for i in members]
        kinds = [f"{len(rows)} {lanes[rows[0]].design.learner.name.upper()}" for rows in grouped(lanes)]
        begins(f"training {', '.join(kinds)} lanes to {wave.steps:,} steps each")
        yield from _trained(task, wave, members, settings, load_program, progress, save)


def _trained(
    task: LoadedTask,
    wave: Wave,
    members: list[int],
    settings: EngineSettings,
    load_program: ProgramLoader,
    progress: Progress,
    save: Save | None,
) -> list[Trained]:
    lanes, saved_at = [wave.lanes[i] for i in members], time.monotonic()
    earlier, saved = (_upgraded(task, lanes, by_row(own, members), load_program) for own in (wave.earlier, wave.saved))

    def between(training: Training) -> None:
        nonlocal saved_at
        # A Python environment's state is not in the carry.
        due = task.physics != "host" and time.monotonic() - saved_at >= SAVE_SECONDS
        if save and due and sum(map(training.snapshot_bytes, range(len(lanes)))) <= MOST_SAVED_BYTES:
            save(by_index(training.snapshots(), members))
            saved_at = time.monotonic()

    population = build_population(task, lanes, wave.steps, load_program, wave.sources, settings)
    training = Training(population, progress, earlier, saved, between)
    first = list(map(_weights, training.policies))
    training.finish(wave.later_steps)
    policies, faults, began = training.policies, training.faults, time.perf_counter()
    scored = {}
    if sound := np.flatnonzero(faults == Fault.OK).tolist():
        chosen = [lanes[row] for row in sound], [policies[row] for row in sound]
        found = score_policies(task, *chosen, load_program, wave.evaluation, settings)
        scored = {row: own for row, own in zip(sound, found, strict=True) if own}
    progress(0, time.perf_counter() - began)

    able = {row: own[0] for row, own in scored.items() if members[row] in wave.resumable and task.physics != "host"}
    kept = best_that_fit(lanes, able, training.snapshot_bytes, MOST_KEPT_BYTES * len(lanes) / len(wave.lanes))
    snapshots = training.snapshots(with_replay=kept) if save or kept else {}
    if save:
        save(by_index(snapshots, members))

    def result(row: int) -> LaneResult:
        score, curve = scored[row][0] if row in scored else None, training.curve(row)
        status = Fault(faults[row]) or (Fault.OK if score else Fault.NONFINITE_EVALUATION)
        drift = np.linalg.norm(_weights(policies[row]) - first[row]) / np.linalg.norm(first[row])
        reused = sum(int(metrics.steps) for metrics in earlier[row].metric_history) if row in earlier else 0
        return LaneResult(status.name.lower(), curve[-1].steps if curve else 0, curve, score, float(drift), reused)

    return [
        Trained(
            [members[row] for row in rows],
            list(map(result, rows)),
            jax.tree.map(lambda *x: np.stack(x), *(policies[row] for row in rows)),
            {members[row]: scored[row][1] for row in rows if row in scored},
            {members[row]: snapshots[row] for row in rows if row in kept},
        )
        for rows in grouped(lanes)
    ]


def best_that_fit(
    lanes: Sequence[Lane], scores: Mapping[int, Score], size: Callable[[int], int], limit: float
) -> set[int]:
    """Of the rows with `scores`, return those of the designs with the best mean, as far as their sizes fit `limit`."""
    designs: dict[str, list[int]] = {}
    for row in scores:
        designs.setdefault(lanes[row].design.id, []).append(row)
    ranked = sorted(designs.values(), key=lambda rows: -statistics.fmean(scores[row].mean for row in rows))
    totals = itertools.accumulate(sum(map(size, rows)) for rows in ranked)
    return {row for rows, total in zip(ranked, totals, strict=True) if total <= limit for row in rows}


def by_row(values: Mapping[int, Snapshot], members: Sequence[int]) -> dict[int, Snapshot]:
    return {row: values[i] for row, i in enumerate(members) if i in values}


def by_index(values: Mapping[int, T], members: Sequence[int]) -> dict[int, T]:
    return {members[row]: found for row, found in values.items()}


def _upgraded(
    task: LoadedTask, lanes: Sequence[Lane], snapshots: Mapping[int, Snapshot], load_program: ProgramLoader
) -> dict[int, Snapshot]:
    def observer(source: str) -> Callable[[Any], Any]:
        seen = np.s_[:, : task.interface.visible]
        return lambda obs: obs[seen] if source == RAW_OBSERVATION else call_observe(load_program(source), obs[seen])

    return {row: with_features(own, observer(lanes[row].design.observation)) for row, own in snapshots.items()}


def _weights(policy: Policy) -> np.ndarray:
    """The actor's weight matrices, as one vector."""
    return np.concatenate([np.ravel(x).astype(float) for x in jax.tree.leaves(policy.actor) if x.ndim == 2])
