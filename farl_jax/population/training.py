"""The host's loop over one population's step. It counts in control steps, each of which advances every world once."""

import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from farl_jax.designs.results import Checkpoint
from farl_jax.population.lane_data import LaneData, Population
from farl_jax.population.layout import iterations
from farl_jax.population.mesh import fetch, place
from farl_jax.population.metrics import Fault, Metrics, checkpoint
from farl_jax.population.policy import Policy
from farl_jax.population.snapshot import Snapshot, read_lanes, repadded, write_lanes
from farl_jax.population.stages import apart
from farl_jax.population.step import Step, collect_steps, train_chunk

CHECKPOINTS = 10
_CHUNK_SECONDS = 1.0  # how often the host gets to report progress and to notice Ctrl-C

Progress = Callable[[int, float], None]


def even_stops(total: int, count: int) -> list[int]:
    return sorted({-(-total * (i + 1) // count) for i in range(count)})


def placed(population: Population) -> LaneData:
    """The lanes' data on the devices."""
    layout, data, _ = population
    groups = tuple(place(layout.mesh, len(group.row), group) for group in data.groups)
    return place(layout.mesh, layout.rows, data._replace(groups=()))._replace(groups=groups)


class Training:
    """A population in training. How its steps are cut into chunks changes no result.

    A lane with an `earlier` snapshot, by its row, waits for the others to get that far, and then joins them. One that
    was `saved` during this very training replaces it. `progress` hears of each chunk's environment steps and seconds,
    compiling left out. `between` is called before each chunk at whose start snapshots can be taken.
    """

    def __init__(
        self,
        population: Population,
        progress: Progress = lambda steps, seconds: None,
        earlier: Mapping[int, Snapshot] = {},
        saved: Mapping[int, Snapshot] = {},
        between: Callable[["Training"], None] = lambda training: None,
    ) -> None:
        self.population, self._progress, self._between = population, progress, between
        self._layout, self._data, self._members = layout, data, members = population
        self._group = {row: g for g, rows in enumerate(members) for row in rows}
        self._rollout, self._ends = data.schedule.rollout, data.schedule.iterations * data.schedule.rollout
        self._waiting, self._joins = {**earlier, **saved}, {row: found.done for row, found in earlier.items()}
        self._cycle = math.lcm(*(group.rollout for group in layout.groups))
        self._done, self._chunk = 0, layout.period
        self._metric_history: dict[int, dict[int, Metrics]] = {row: {} for row in self._group}
        self._stops: list[list[int]] = []
        self._step, self._placed = Step(layout, data.weights.shape[1], apart(layout.mesh)), placed(population)
        self.state = self._step.start(self._placed)
        self._compile()

    @property
    def faults(self) -> np.ndarray:
        """Each real lane's `Fault`."""
        return self._fetch(self.state.rollout.faults)[: len(self._group)]

    @property
    def policies(self) -> list[Policy]:
        """Each real lane's policy."""
        groups = [fetch(self._layout.mesh, len(own.obs_statistics.samples), own.policy) for own in self.state.groups]
        places = [(g, self._members[g][row]) for row, g in sorted(self._group.items())]
        return [jax.tree.map(lambda x, own=own: x[own], groups[g]) for g, own in places]

    def finish(self, later_steps: Sequence[int] = ()) -> None:
        """Train to the end. Also stop at the checkpoints of `later_steps`, so that a resumed lane has a whole curve."""
        for _ in self.checkpoints(CHECKPOINTS, later_steps):
            pass

    def checkpoints(self, count: int, later_steps: Sequence[int] = ()) -> Iterator[None]:
        """Train each group in `count` even parts, and pause after each."""
        counted, pauses = list[set[int]](), set[int]()  # when each group's metrics are read
        for group, rows in zip(self._data.groups, self._members, strict=True):
            total, rollout = int(self._data.schedule.iterations[min(rows)]), group.learner.rollout
            self._stops.append(stops := even_stops(total, count))
            others = [
                stop for steps in later_steps for stop in even_stops(iterations(group.learner, steps), CHECKPOINTS)
            ]
            others += [done for row, done in self._joins.items() if row in rows]
            counted.append({stop * rollout for stop in [*stops, *others] if stop <= total})
            pauses |= {stop * rollout for stop in stops}
        # Sums round by how they are cut, so nothing is counted at the chance moment of a save.
        for stop in sorted({*map(self._joining_step, self._waiting)}.union(*counted)):
            self._train_to(stop)
            self._count([row for row, g in self._group.items() if stop in counted[g] and row not in self._waiting])
            self._join()
            if stop in pauses:
                yield

    def curve(self, row: int) -> list[Checkpoint]:
        layout, g, curve = self._layout, self._group[row], list[Checkpoint]()
        terms = list(layout.rewards.programs[self._data.programs.reward[row]].terms)
        names = terms, list(layout.task.definition.milestones), self._data.groups[g].learner.metric_names
        for first, last in zip([0, *self._stops[g]], self._stops[g], strict=False):
            parts = [metrics for stop, metrics in self._metric_history[row].items() if first < stop <= last]
            if parts and (metrics := jax.tree.map(lambda *x: np.sum(x, axis=0), *parts)).steps:
                reached = int(metrics.steps) + (curve[-1].steps if curve else 0)
                curve.append(checkpoint(metrics, reached, *names))
        return curve

    def snapshots(self, with_replay: Collection[int] | None = None) -> dict[int, Snapshot]:
        """The state of each lane that is not waiting. Replays are included for the rows `with_replay`, or for all."""
        steps = {row: min(self._done, int(self._ends[row])) for row in self._group if row not in self._waiting}
        written = {row: done * (with_replay is None or row in with_replay) for row, done in steps.items()}
        return {
            row: Snapshot(
                arrays,
                list(self._metric_history[row]),
                list(self._metric_history[row].values()),
                steps[row] // int(self._rollout[row]),
            )
            for row, arrays in read_lanes(self.population, self.state, written).items()
        }

    def snapshot_bytes(self, row: int) -> int:
        """The size of the lane's networks and of the part of its replay that has been written."""
        own = self.state.groups[self._group[row]]
        networks = sum(x.nbytes // len(x) for x in jax.tree.leaves(own.state))
        replay = sum(x.nbytes // len(x) * min(1, self._done / x.shape[1]) for x in jax.tree.leaves(own.replay))
        return int(networks + replay)

    def _compile(self) -> None:
        """Run the step with no lane running, which changes no lane, so that no timed chunk has to compile."""
        self._set_running(np.zeros(self._layout.rows, bool))
        self._run(self._layout.period, range(len(self._members)), warm_up=True)

    def _set_running(self, running: np.ndarray) -> None:
        self._placed = self._placed._replace(schedule=self._placed.schedule._replace(running=self._place(running)))
        self.state = self.state._replace(done=self._place(np.full(len(running), self._done)))

    def _train_to(self, stop: int) -> None:
        running = self._data.schedule.running & (self._done < self._ends)
        running[[*self._waiting, *np.flatnonzero(self.faults != Fault.OK)]] = False
        self._set_running(running)
        groups = [g for g, rows in enumerate(self._members) if running[list(rows)].any()]
        while running.any() and self._done < stop:
            if self._done % self._cycle == 0:  # no group is in the middle of a rollout
                self._between(self)
            end = min(self._done + self._chunk, stop)
            if end < stop and end - end % self._cycle > self._done:
                end -= end % self._cycle
            length, began = end - self._done, time.perf_counter()
            self._run(length, groups)
            self._done = end
            seconds = time.perf_counter() - began
            self._progress(length * self._layout.envs * int(running.sum()), seconds)
            wanted = min(4 * self._chunk, int(length * _CHUNK_SECONDS / seconds))
            self._chunk = self._layout.period * max(1, wanted // self._layout.period)
        self._done = stop

    def _run(self, length: int, groups: Sequence[int], warm_up: bool = False) -> None:
        """Take `length` steps, in which the `groups` act and learn. A `warm_up` calls every stage once."""
        layout, data, state = self._layout, self._placed, self.state
        if layout.fusion == "whole":
            steps = self._place(np.full(layout.rows, 0 if warm_up else length))
            self.state = jax.block_until_ready(train_chunk.jitted(layout.mesh, layout)(data, state, steps))
            return
        for done in range(self._done + layout.period, self._done + length + 1, layout.period):
            if layout.fusion == "rollout":
                policies = {g: own.policy for g, own in enumerate(state.groups)}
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

    def _count(self, rows: list[int]) -> None:
        metrics = self._fetch(self.state.rollout.metrics)
        for row in rows:
            self._metric_history[row][self._done // int(self._rollout[row])] = Metrics._make(
                x[row].copy() for x in metrics
            )
        for x in metrics:
            x[rows] = 0
        self.state = self.state._replace(rollout=self.state.rollout._replace(metrics=self._place(metrics)))

    def _joining_step(self, row: int) -> int:
        return self._waiting[row].done * int(self._rollout[row])

    def _join(self) -> None:
        due = {row: self._waiting.pop(row) for row in list(self._waiting) if self._joining_step(row) == self._done}
        for row, found in due.items():
            own = (
                jax.tree.map(lambda x, to: repadded(x, to.shape[1:]), t, self.state.rollout.metrics)
                for t in found.metric_history
            )
            self._metric_history[row] = dict(zip(found.stops, own, strict=True))
        if due:
            self.state = write_lanes(self.population, self.state, {row: found.arrays for row, found in due.items()})

    def _place(self, tree: Any) -> Any:
        return place(self._layout.mesh, self._layout.rows, tree)

    def _fetch(self, tree: Any) -> Any:
        return fetch(self._layout.mesh, self._layout.rows, tree)
