"""Trains and scores a wave on this process's devices, as one population wherever that is possible.

The host loop calls `train_wave` through `cluster.train_shared`. In this module a lane's "index" is its position in the
wave, and its "row" is its position in its population.
"""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from farl_jax.designs.design import RAW_OBSERVATION, Lane
from farl_jax.designs.results import Checkpoint, LaneResult, Score, violation_of
from farl_jax.population.best_episodes import extent
from farl_jax.population.checkpoints import Scored, with_current_policies
from farl_jax.population.evaluation import EvaluationSpec, score_policies
from farl_jax.population.lane_data import Sources, build_population
from farl_jax.population.layout import EngineSettings, ProgramLoader, group_indices
from farl_jax.population.metrics import Fault
from farl_jax.population.planning import plan_populations
from farl_jax.population.policy import Policy
from farl_jax.population.snapshot import Snapshot, upgrade_format_1
from farl_jax.population.training import CHECKPOINTS, Progress, Training
from farl_jax.programs.program import call_observe
from farl_jax.tasks.rollouts import Rollouts
from farl_jax.tasks.task import LoadedTask

SAVE_SECONDS = 60.0  # The shortest time between two saves during training.
WATCH_SECONDS = 20.0  # The time between two reports of the learning curves during training.
MAX_SAVED_BYTES = 2**30  # A population whose snapshots are larger than this is saved only once it has finished.
MAX_KEPT_BYTES = 4 * 2**30  # The limit on the snapshots that a wave keeps, so that the next wave can resume them.
_MARGIN = 0.5 / CHECKPOINTS  # A checkpoint can come a little late, since it waits for the end of an iteration.
T = TypeVar("T")
Save = Callable[[dict[int, Snapshot]], None]
Watch = Callable[[dict[int, list[Checkpoint]]], None]


@dataclass(frozen=True)
class Wave:
    """A request to train some lanes and then score them.

    Attributes:
        lanes: The lanes. `earlier`, `resumable` and `saved` refer to them by their index in this sequence.
        steps: The environment steps per lane, which are rounded up to whole iterations.
        evaluation: The episodes on which the trained policies are scored.
        sources: The frozen policies that the lanes' relays name.
        earlier: The snapshots from an earlier wave from which lanes resume.
        resumable: The lanes that a later wave could resume. The final snapshots of the best of them are returned.
        later_steps: The training lengths to which those lanes could later be resumed.
        saved: The snapshots that an interrupted attempt at this same wave saved.
        settings: How the lanes are padded, batched and compiled.
        checkpoints: The number of last checkpoints at which the lanes are scored. Each gives its best one's policy.
        initial: The snapshots of other designs, from whose learners' states lanes start.
        keeps_learners: Whether the final state of the best design's lanes is returned, without their replay.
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
    checkpoints: int = 1
    initial: Mapping[int, Snapshot] = field(default_factory=dict)
    keeps_learners: bool = False

    @property
    def starts(self) -> list[int]:
        """For each lane, the environment steps that its snapshot has already taken, or 0 if it has none."""
        snapshots, learners = {**self.earlier, **self.saved}, [lane.design.learner for lane in self.lanes]
        return [snapshots[i].done * x.rollout * x.envs if i in snapshots else 0 for i, x in enumerate(learners)]


class GroupResults(NamedTuple):
    """The results of one group of lanes.

    Attributes:
        members: The lanes' indices in the wave.
        results: One result per member.
        policy: The members' policies, stacked along a first axis.
        rollouts: The recorded episodes of each lane that has a score, by its index in the wave.
        snapshots: The final states that are kept for a later wave to resume, by the same index.
        best: The best training episodes of each lane that kept some, by the same index. Lanes whose episodes are
            shortened or assisted have none, since their outcomes do not compare with the others'.
        learners: The final states that `Wave.keeps_learners` asks for, by the same index.
    """

    members: list[int]
    results: list[LaneResult]
    policy: Policy
    rollouts: dict[int, Rollouts]
    snapshots: dict[int, Snapshot]
    best: dict[int, Rollouts]
    learners: dict[int, Snapshot]


def train_wave(
    task: LoadedTask,
    wave: Wave,
    load_program: ProgramLoader,
    progress: Progress = lambda steps, seconds: None,
    on_status: Callable[[str], None] = lambda text: None,
    save: Save | None = None,
    watch: Watch = lambda curves: None,
) -> Iterator[GroupResults]:
    """Train and score the wave, and yield the results of each group.

    `progress` is called with the environment steps and seconds of each chunk of training, and with 0 steps for an
    evaluation. `on_status` is called with a line of text when a population starts. `save` is called with the lanes'
    snapshots, by index, at intervals during training and when a population has finished. `watch` is called at intervals
    with their learning curves so far, by index.
    """
    for members, settings in plan_populations(task, wave.lanes, wave.steps, load_program, wave.settings, wave.earlier):
        lanes = [wave.lanes[i] for i in members]
        group_labels = [f"{len(rows)} {lanes[rows[0]].design.learner.name.upper()}" for rows in group_indices(lanes)]
        on_status(f"training {', '.join(group_labels)} lanes to {wave.steps:,} steps each")
        yield from _train_population(task, wave, members, settings, load_program, progress, save, watch)


def _train_population(
    task: LoadedTask,
    wave: Wave,
    members: list[int],
    settings: EngineSettings,
    load_program: ProgramLoader,
    progress: Progress,
    save: Save | None,
    watch: Watch,
) -> list[GroupResults]:
    """Train and score the lanes with the indices `members` as one population, and return the results by group."""
    lanes = [wave.lanes[i] for i in members]
    saved_at = watched_at = time.monotonic()
    earlier, saved = (
        _upgrade_snapshots(task, lanes, by_row(states, members), load_program) for states in (wave.earlier, wave.saved)
    )

    def before_chunk(training: Training) -> None:
        nonlocal saved_at, watched_at
        if time.monotonic() - watched_at >= WATCH_SECONDS:
            watch(by_index(training.live_curves(), members))
            watched_at = time.monotonic()
        # A Python environment's state is not part of the training state, so it cannot be saved.
        due = task.physics != "host" and time.monotonic() - saved_at >= SAVE_SECONDS
        if save and due and sum(map(training.snapshot_bytes, range(len(lanes)))) <= MAX_SAVED_BYTES:
            save(by_index(training.snapshots(), members))
            saved_at = time.monotonic()

    def score(rows: list[int], policies: list[Policy]) -> list[tuple[Score, Rollouts] | None]:
        began = time.perf_counter()
        scores = score_policies(task, [lanes[row] for row in rows], policies, load_program, wave.evaluation, settings)
        progress(0, time.perf_counter() - began)
        return scores

    population = build_population(task, lanes, wave.steps, load_program, wave.sources, settings)
    training = Training(population, progress, earlier, saved, before_chunk)
    training.inherit(by_row(wave.initial, members))
    first_weights, scored = list(map(_flat_weights, training.policies)), dict[int, Scored]()
    for _ in training.checkpoints(CHECKPOINTS, wave.later_steps):
        if 1 - wave.checkpoints / CHECKPOINTS + _MARGIN < training.share_done < 1:
            # A snapshot holds no earlier policy, so an interrupted training must repeat all that it chooses from.
            scored, save = with_current_policies(scored, training, score), None
    scored = with_current_policies(scored, training, score)
    policies = [scored[row].policy if row in scored else policy for row, policy in enumerate(training.policies)]
    faults = training.faults
    best = {
        row: kept
        for row, kept in training.best_episodes.items()
        if row in scored and lanes[row].design.trains_on_whole_episodes
    }

    resumable_scores = {
        row: kept.score for row, kept in scored.items() if members[row] in wave.resumable and task.physics != "host"
    }
    rows_to_keep = best_that_fit(
        lanes, resumable_scores, training.snapshot_bytes, MAX_KEPT_BYTES * len(lanes) / len(wave.lanes)
    )
    ranking = _ranked_rows(lanes, {row: kept.score for row, kept in scored.items()})
    leaders = ranking[0] if wave.keeps_learners and ranking else []
    snapshots = training.snapshots(with_replay=rows_to_keep) if save or rows_to_keep or leaders else {}
    if save:
        save(by_index(snapshots, members))

    def result(row: int) -> LaneResult:
        score, curve = scored[row].score if row in scored else None, training.curve(row)
        status = Fault(faults[row]) or (Fault.OK if score else Fault.NONFINITE_EVALUATION)
        drift = np.linalg.norm(_flat_weights(policies[row]) - first_weights[row]) / np.linalg.norm(first_weights[row])
        reused_steps = sum(int(metrics.steps) for metrics in earlier[row].metric_history) if row in earlier else 0
        steps, reach = curve[-1].steps if curve else 0, extent(best[row]) if row in best else None
        earlier_policy = scored[row].steps if row in scored and scored[row].steps < steps else None
        return LaneResult(status.name.lower(), steps, curve, score, float(drift), reused_steps, reach, earlier_policy)

    return [
        GroupResults(
            [members[row] for row in rows],
            list(map(result, rows)),
            jax.tree.map(lambda *x: np.stack(x), *(policies[row] for row in rows)),
            {members[row]: scored[row].rollouts for row in rows if row in scored},
            {members[row]: snapshots[row] for row in rows if row in rows_to_keep},
            {members[row]: best[row] for row in rows if row in best},
            {members[row]: snapshots[row] for row in rows if row in leaders},
        )
        for rows in group_indices(lanes)
    ]


def best_that_fit(
    lanes: Sequence[Lane], scores: Mapping[int, Score], size: Callable[[int], int], limit: float
) -> set[int]:
    """Return the rows of the best designs whose snapshots together fit in `limit` bytes.

    Only rows in `scores` count. Designs are ranked by their violation and mean score over those rows, and each is taken
    with all of them or not at all. `size` gives a row's bytes.
    """
    ranked = _ranked_rows(lanes, scores)
    totals = itertools.accumulate(sum(map(size, rows)) for rows in ranked)
    return {row for rows, total in zip(ranked, totals, strict=True) if total <= limit for row in rows}


def _ranked_rows(lanes: Sequence[Lane], scores: Mapping[int, Score]) -> list[list[int]]:
    """Return the rows in `scores` of each design, with the best design first."""
    rows_by_design: dict[str, list[int]] = {}
    for row in scores:
        rows_by_design.setdefault(lanes[row].design.id, []).append(row)

    def rank(rows: list[int]) -> tuple[float, float]:
        return violation_of([scores[row] for row in rows]), -statistics.fmean(scores[row].mean for row in rows)

    return sorted(rows_by_design.values(), key=rank)


def by_row(values: Mapping[int, Snapshot], members: Sequence[int]) -> dict[int, Snapshot]:
    """Select the entries of `members` from a mapping by index in the wave, and key them by position in `members`."""
    return {row: values[i] for row, i in enumerate(members) if i in values}


def by_index(values: Mapping[int, T], members: Sequence[int]) -> dict[int, T]:
    """Turn a mapping by position in `members` into one by index in the wave."""
    return {members[row]: value for row, value in values.items()}


def _upgrade_snapshots(
    task: LoadedTask, lanes: Sequence[Lane], snapshots: Mapping[int, Snapshot], load_program: ProgramLoader
) -> dict[int, Snapshot]:
    """Convert any snapshots of run format 1, which hold raw observations, to hold their lanes' features."""

    def observer(source: str) -> Callable[[Any], Any]:
        visible = np.s_[:, : task.interface.visible]
        return lambda obs: (
            obs[visible] if source == RAW_OBSERVATION else call_observe(load_program(source), obs[visible])
        )

    return {
        row: upgrade_format_1(snapshot, observer(lanes[row].design.observation)) for row, snapshot in snapshots.items()
    }


def _flat_weights(policy: Policy) -> np.ndarray:
    """Return the actor's weight matrices, concatenated into one vector."""
    return np.concatenate([np.ravel(x).astype(float) for x in jax.tree.leaves(policy.actor) if x.ndim == 2])
