"""Runs the host's loop that trains one population, and collects its learning curves and snapshots.

The loop counts in control steps, each of which advances every environment once. It runs them in chunks of about a
second, between which it reports progress.
"""

import itertools
import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from farl_jax.designs.results import Checkpoint
from farl_jax.population.best_episodes import kept_rollouts
from farl_jax.population.lane_data import LaneData, Population
from farl_jax.population.layout import iteration_count
from farl_jax.population.mesh import to_devices, to_host
from farl_jax.population.metrics import Fault, Metrics, make_checkpoint
from farl_jax.population.policy import Policy
from farl_jax.population.snapshot import Snapshot, read_lanes, resize_padding, write_lanes
from farl_jax.population.stages import jit_separately
from farl_jax.population.step import Step, collect_steps, train_chunk
from farl_jax.tasks.host_errors import raise_host_errors
from farl_jax.tasks.rollouts import Rollouts

CHECKPOINTS = 10  # The number of points on a learning curve.
_CHUNK_SECONDS = 1.0  # How often the host gets to report progress and to notice Ctrl-C.

# A callback that takes the environment steps and the seconds of one piece of work.
Progress = Callable[[int, float], None]


def even_stops(total: int, count: int) -> list[int]:
    """Return the end points of `count` nearly equal parts of `total`, rounded up and without duplicates."""
    return sorted({-(-total * (i + 1) // count) for i in range(count)})


def data_on_devices(population: Population) -> LaneData:
    """Copy the lanes' data to the devices, and return it."""
    layout, data, _ = population
    groups = tuple(to_devices(layout.mesh, len(group.row), group) for group in data.groups)
    return to_devices(layout.mesh, layout.rows, data._replace(groups=()))._replace(groups=groups)


class Training:
    """Trains one population. How its steps are cut into chunks changes no result.

    All lanes share one step count. So a lane that resumes from a snapshot waits until the count reaches the snapshot's,
    and then joins the others.

    Args:
        population: The lanes to train.
        progress: Called with the environment steps and the seconds of each chunk. Compile time is left out.
        earlier: The snapshots from an earlier wave from which lanes resume, by row.
        saved: The snapshots from an interrupted attempt at this same training, by row. They override `earlier`.
        before_chunk: Called before each chunk at whose start snapshots can be taken.

    Attributes:
        state: The current `TrainState`, on the devices.
    """

    @raise_host_errors()
    def __init__(
        self,
        population: Population,
        progress: Progress = lambda steps, seconds: None,
        earlier: Mapping[int, Snapshot] = {},
        saved: Mapping[int, Snapshot] = {},
        before_chunk: Callable[["Training"], None] = lambda training: None,
    ) -> None:
        self.population, self._progress, self._before_chunk = population, progress, before_chunk
        self._layout, self._data, self._members = layout, data, members = population
        self._group_of = {row: g for g, rows in enumerate(members) for row in rows}
        self._rollout, self._end_steps = data.schedule.rollout, data.schedule.iterations * data.schedule.rollout
        self._waiting, self._resume_iterations = (
            {**earlier, **saved},
            {row: snapshot.done for row, snapshot in earlier.items()},
        )
        # After every multiple of this many control steps, all groups have just completed a rollout.
        self._cycle = math.lcm(*(group.rollout for group in layout.groups))
        self._done, self._chunk_steps = 0, layout.period
        # For each row, the sums of the metrics by the iteration at which they were read.
        self._metric_history: dict[int, dict[int, Metrics]] = {row: {} for row in self._group_of}
        self._stops: list[list[int]] = []  # For each group, the iterations at which its learning curves have a point.
        self._step, self._device_data = (
            Step(layout, data.weights.shape[1], jit_separately(layout.mesh)),
            data_on_devices(population),
        )
        self.state = self._step.start(self._device_data)
        self._compile()

    @property
    def faults(self) -> np.ndarray:
        """The `Fault` of each lane, without the padding."""
        return self._fetch(self.state.rollout.faults)[: len(self._group_of)]

    @property
    def policies(self) -> list[Policy]:
        """The current policy of each lane, without the padding, copied to the host."""
        groups = [
            to_host(self._layout.mesh, len(group.obs_statistics.samples), group.policy) for group in self.state.groups
        ]
        positions = [(g, self._members[g][row]) for row, g in sorted(self._group_of.items())]
        return [jax.tree.map(lambda x, group_row=group_row: x[group_row], groups[g]) for g, group_row in positions]

    @property
    def share_done(self) -> float:
        """The share of its steps that the longest training has taken."""
        return self._done / int(self._end_steps.max())

    @property
    def best_episodes(self) -> dict[int, Rollouts]:
        """The best training episodes of each lane that has kept some, by row."""
        if not self.state.rollout.best:
            return {}
        pools = self._fetch(self.state.rollout.best)
        return {row: kept for row in self._group_of if (kept := kept_rollouts(pools, row))}

    def inherit(self, snapshots: Mapping[int, Snapshot]) -> None:
        """Give some rows the learner states and statistics of other lanes. Their episodes and replay start afresh."""
        learners = {
            row: {name: x for name, x in snapshot.arrays.items() if not name.startswith((".rollout", ".replay"))}
            for row, snapshot in snapshots.items()
        }
        if learners:
            self.state = write_lanes(self.population, self.state, learners)

    def finish(self, later_steps: Sequence[int] = ()) -> None:
        """Train every lane to its end. `later_steps` is as in `checkpoints`."""
        for _ in self.checkpoints(CHECKPOINTS, later_steps):
            pass

    def checkpoints(self, count: int, later_steps: Sequence[int] = ()) -> Iterator[None]:
        """Train each group in `count` even parts, and yield after each part.

        `later_steps` are the training lengths to which a lane may later be resumed. The metrics are also read at the
        checkpoints of those lengths, so that a resumed lane has a whole learning curve.
        """
        # These hold the control steps at which each group's metrics are read, and those at which to yield.
        read_steps, pauses = list[set[int]](), set[int]()
        for group, rows in zip(self._data.groups, self._members, strict=True):
            total, rollout = int(self._data.schedule.iterations[min(rows)]), group.learner.rollout
            self._stops.append(stops := even_stops(total, count))
            extra_stops = [
                stop for steps in later_steps for stop in even_stops(iteration_count(group.learner, steps), CHECKPOINTS)
            ]
            extra_stops += [done for row, done in self._resume_iterations.items() if row in rows]
            read_steps.append({stop * rollout for stop in [*stops, *extra_stops] if stop <= total})
            pauses |= {stop * rollout for stop in stops}
        # A sum's rounding depends on where it is split. So metrics are not read when a saved lane joins, because
        # the step of a save depends on timing.
        for stop in sorted({*map(self._joining_step, self._waiting)}.union(*read_steps)):
            self._train_to(stop)
            self._read_metrics(
                [row for row, g in self._group_of.items() if stop in read_steps[g] and row not in self._waiting]
            )
            self._join_waiting_lanes()
            if stop in pauses:
                yield

    def live_curves(self) -> dict[int, list[Checkpoint]]:
        """Return each lane's learning curve by row, with a last point for the steps since its last checkpoint."""
        unread = self._fetch(self.state.rollout.metrics)
        return {row: self.curve(row, Metrics._make(x[row] for x in unread)) for row in self._group_of}

    def curve(self, row: int, unread: Metrics | None = None) -> list[Checkpoint]:
        """Return the learning curve of the lane in `row`, as far as it has trained. `unread` metrics add a point."""
        layout, g, curve = self._layout, self._group_of[row], list[Checkpoint]()
        terms = list(layout.rewards.programs[self._data.programs.reward[row]].terms)
        names = terms, list(layout.task.definition.milestones), self._data.groups[g].learner.metric_names
        intervals = [
            [metrics for stop, metrics in self._metric_history[row].items() if first < stop <= last]
            for first, last in itertools.pairwise([0, *self._stops[g]])
        ]
        for parts in [*intervals, [unread] if unread else []]:
            if parts and (metrics := jax.tree.map(lambda *x: np.sum(x, axis=0), *parts)).steps:
                total_steps = int(metrics.steps) + (curve[-1].steps if curve else 0)
                curve.append(make_checkpoint(metrics, total_steps, *names))
        return curve

    def snapshots(self, with_replay: Collection[int] | None = None) -> dict[int, Snapshot]:
        """Return a snapshot of each lane, by row, except those that are still waiting to join.

        Replay buffers are included only for the rows in `with_replay`, or for all rows if it is None.
        """
        steps = {row: min(self._done, int(self._end_steps[row])) for row in self._group_of if row not in self._waiting}
        replay_steps = {row: done * (with_replay is None or row in with_replay) for row, done in steps.items()}
        return {
            row: Snapshot(
                arrays,
                list(self._metric_history[row]),
                list(self._metric_history[row].values()),
                steps[row] // int(self._rollout[row]),
            )
            for row, arrays in read_lanes(self.population, self.state, replay_steps).items()
        }

    def snapshot_bytes(self, row: int) -> int:
        """Return the size of the lane's learner state, plus that of the filled part of its replay buffer."""
        group = self.state.groups[self._group_of[row]]
        networks = sum(x.nbytes // len(x) for x in jax.tree.leaves(group.state))
        replay = sum(x.nbytes // len(x) * min(1, self._done / x.shape[1]) for x in jax.tree.leaves(group.replay))
        return int(networks + replay)

    def _compile(self) -> None:
        """Compile the step by running it with no lane running, so that no timed chunk includes a compile."""
        self._set_running(np.zeros(self._layout.rows, bool))
        self._run(self._layout.period, range(len(self._members)), warm_up=True)

    def _set_running(self, running: np.ndarray) -> None:
        """Set which lanes are running, and set the devices' step count to the host's."""
        self._device_data = self._device_data._replace(
            schedule=self._device_data.schedule._replace(running=self._place(running))
        )
        self.state = self.state._replace(done=self._place(np.full(len(running), self._done)))

    @raise_host_errors()
    def _train_to(self, stop: int) -> None:
        """Train until control step `stop`, in chunks whose length adapts to take about `_CHUNK_SECONDS`."""
        running = self._data.schedule.running & (self._done < self._end_steps)
        running[[*self._waiting, *np.flatnonzero(self.faults != Fault.OK)]] = False
        self._set_running(running)
        groups = [g for g, rows in enumerate(self._members) if running[list(rows)].any()]
        while running.any() and self._done < stop:
            if self._done % self._cycle == 0:  # No group is in the middle of a rollout.
                self._before_chunk(self)
            end = min(self._done + self._chunk_steps, stop)
            if end < stop and end - end % self._cycle > self._done:
                end -= end % self._cycle
            length, began = end - self._done, time.perf_counter()
            self._run(length, groups)
            self._done = end
            seconds = time.perf_counter() - began
            self._progress(length * self._layout.envs * int(running.sum()), seconds)
            target_length = min(4 * self._chunk_steps, int(length * _CHUNK_SECONDS / seconds))
            self._chunk_steps = self._layout.period * max(1, target_length // self._layout.period)
        self._done = stop

    def _run(self, length: int, groups: Sequence[int], warm_up: bool = False) -> None:
        """Take `length` control steps, in which the `groups` act and learn. A `warm_up` only compiles every stage."""
        layout, data, state = self._layout, self._device_data, self.state
        if layout.fusion == "whole":
            steps = self._place(np.full(layout.rows, 0 if warm_up else length))
            self.state = jax.block_until_ready(train_chunk.jitted(layout.mesh, layout)(data, state, steps))
            return
        for done in range(self._done + layout.period, self._done + length + 1, layout.period):
            if layout.fusion == "rollout":
                policies = {g: group.policy for g, group in enumerate(state.groups)}
                collected = collect_steps.jitted(layout.mesh, layout)(data, state._replace(groups=()), policies)
                state = collected._replace(groups=state.groups)
            else:
                policies = {g: state.groups[g].policy for g in groups}
                for _ in range(1 if warm_up else layout.period):
                    state = self._step.collect(data, state, policies)
            for g in groups:
                if warm_up or done % layout.groups[g].rollout == 0:
                    state = self._step.learn(data, state, g)
        self.state = jax.block_until_ready(state)

    def _read_metrics(self, rows: list[int]) -> None:
        """Move the metrics of these rows from the devices into their history, and restart their sums from zero."""
        metrics = self._fetch(self.state.rollout.metrics)
        for row in rows:
            self._metric_history[row][self._done // int(self._rollout[row])] = Metrics._make(
                x[row].copy() for x in metrics
            )
        for x in metrics:
            x[rows] = 0
        self.state = self.state._replace(rollout=self.state.rollout._replace(metrics=self._place(metrics)))

    def _joining_step(self, row: int) -> int:
        """Return the control step at which a waiting lane's snapshot was taken."""
        return self._waiting[row].done * int(self._rollout[row])

    def _join_waiting_lanes(self) -> None:
        """Restore the state and metrics of each waiting lane whose snapshot was taken at the current step."""
        due = {row: self._waiting.pop(row) for row in list(self._waiting) if self._joining_step(row) == self._done}
        for row, snapshot in due.items():
            history = (
                jax.tree.map(lambda x, like: resize_padding(x, like.shape[1:]), metrics, self.state.rollout.metrics)
                for metrics in snapshot.metric_history
            )
            self._metric_history[row] = dict(zip(snapshot.stops, history, strict=True))
        if due:
            self.state = write_lanes(
                self.population, self.state, {row: snapshot.arrays for row, snapshot in due.items()}
            )

    def _place(self, tree: Any) -> Any:
        return to_devices(self._layout.mesh, self._layout.rows, tree)

    def _fetch(self, tree: Any) -> Any:
        return to_host(self._layout.mesh, self._layout.rows, tree)
