"""The host's loop over one population's compiled chunk."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from farl_jax.population.design import Checkpoint
from farl_jax.population.layout import LaneData, Layout, iterations
from farl_jax.population.mesh import fetch, place
from farl_jax.population.policy import Policy
from farl_jax.population.snapshot import Snapshot, repadded, rows_of, with_rows
from farl_jax.population.step import start, train_chunk
from farl_jax.population.tally import Fault, Tally, checkpoint

CHECKPOINTS = 10
_CHUNK_SECONDS = 1.0  # how often the host gets to report progress and to notice Ctrl-C

Progress = Callable[[int, float], None]


def even_stops(total: int, count: int) -> list[int]:
    return sorted({-(-total * (i + 1) // count) for i in range(count)})


class Training:
    """A population on its way to `steps`. How its iterations are cut into chunks changes no result.

    A lane with an `earlier` snapshot, by its row, waits for the others to get that far, and then joins them. One that
    was `saved` during this very training replaces it. `progress` hears of each chunk's environment steps and seconds,
    compiling left out. `between` is called before each chunk, when snapshots can be taken.
    """

    def __init__(
        self,
        layout: Layout,
        data: LaneData,
        steps: int,
        progress: Progress = lambda steps, seconds: None,
        earlier: Mapping[int, Snapshot] = {},
        saved: Mapping[int, Snapshot] = {},
        between: Callable[["Training"], None] = lambda training: None,
    ) -> None:
        self._layout, self._data, self._progress, self._between = layout, data, progress, between
        self._waiting, self._joins = {**earlier, **saved}, [found.done for found in earlier.values()]
        self._total, self._done, self._chunk = iterations(data.learner, steps), 0, 1
        self._tallies: list[dict[int, Tally]] = [{} for _ in range(np.count_nonzero(data.real))]
        self._stops: list[int] = []
        self._placed = self._place(data._replace(real=self._running))
        self.carry = start(layout.without_programs(), self._placed)  # one compile for any programs
        self._run(0)  # compiles, so that no timed chunk does

    @property
    def faults(self) -> np.ndarray:
        return self._fetch(self.carry.actors.faults)

    @property
    def policy(self) -> Policy:
        return self._fetch(self.carry.policy)

    def finish(self, ahead: Sequence[int] = ()) -> None:
        """Also stop at the checkpoints of the depths `ahead`, so that a lane that goes on has a whole curve."""
        others = [stop for steps in ahead for stop in even_stops(iterations(self._data.learner, steps), CHECKPOINTS)]
        for _ in self.checkpoints(CHECKPOINTS, others):
            pass

    def checkpoints(self, count: int, others: Sequence[int] = ()) -> Iterator[None]:
        """Train in `count` even parts, and pause after each. Ends early if every lane has a fault."""
        self._stops = even_stops(self._total, count)
        # Sums round by how they are cut, so nothing is counted at the chance moment of a save.
        counted = {*self._stops, *others, *self._joins}
        for stop in sorted(s for s in counted | {found.done for found in self._waiting.values()} if s <= self._total):
            self._train_to(stop)
            if stop in counted:
                self._count()
            self._join()
            if not self._waiting and np.all(self.faults[self._data.real] != Fault.OK):
                return
            if stop in self._stops:
                yield

    def curve(self, row: int) -> list[Checkpoint]:
        layout, curve = self._layout, list[Checkpoint]()
        names = list(layout.rewards[self._data.reward[row]].terms), list(layout.task.definition.milestones)
        for first, last in zip([0, *self._stops], self._stops, strict=False):
            parts = [tally for stop, tally in self._tallies[row].items() if first < stop <= last]
            if parts and (tally := jax.tree.map(lambda *x: np.sum(x, axis=0), *parts)).steps:
                reached = int(tally.steps) + (curve[-1].steps if curve else 0)
                curve.append(checkpoint(tally, reached, *names, self._data.learner.statistics))
        return curve

    def snapshots(self, rows: list[int] | None = None, replay: bool = True) -> dict[int, Snapshot]:
        """Of these rows, or of all that are running."""
        rows = np.flatnonzero(self._running).tolist() if rows is None else rows
        carry = self.carry if replay else self.carry._replace(replay=None)
        arrays = rows_of(self._layout.mesh, carry, rows, self._done * self._data.learner.rollout) if rows else []
        return {
            row: Snapshot(own, list(self._tallies[row]), list(self._tallies[row].values()), self._done)
            for row, own in zip(rows, arrays, strict=True)
        }

    @property
    def _running(self) -> np.ndarray:
        return self._data.real & ~np.isin(np.arange(len(self._data.real)), list(self._waiting))

    def _train_to(self, stop: int) -> None:
        batch = self._data.learner.envs * self._data.learner.rollout * int(self._running.sum())
        while batch and self._done < stop:
            self._between(self)
            length, began = min(self._chunk, stop - self._done), time.perf_counter()
            self._run(length)
            seconds = time.perf_counter() - began
            self._progress(length * batch, seconds)
            self._chunk = max(1, min(4 * self._chunk, int(length * _CHUNK_SECONDS / seconds)))
        self._done = stop

    def _run(self, length: int) -> None:
        span = np.array([self._done, self._done + length, self._total], np.int32)
        self.carry = jax.block_until_ready(train_chunk(self._layout, self._placed, self.carry, *span))
        self._done += length

    def _count(self) -> None:
        tally = self._fetch(self.carry.actors.tally)
        for row in np.flatnonzero(self._running):
            self._tallies[row][self._done] = Tally._make(x[row] for x in tally)
        cleared = self._place(jax.tree.map(np.zeros_like, tally))
        self.carry = self.carry._replace(actors=self.carry.actors._replace(tally=cleared))

    def _join(self) -> None:
        due = {row: found for row, found in self._waiting.items() if found.done == self._done}
        for row, found in due.items():
            tallies = (t._replace(terms=repadded(t.terms, self._data.weights.shape[1:])) for t in found.tallies)
            self._tallies[row] = dict(zip(found.stops, tallies, strict=True))
            del self._waiting[row]
        if due:
            self.carry = with_rows(self._layout.mesh, self.carry, {row: found.arrays for row, found in due.items()})
            self._placed = self._placed._replace(real=self._place(self._running))

    def _place(self, tree: Any) -> Any:
        return place(self._layout.mesh, len(self._data.real), tree)

    def _fetch(self, tree: Any) -> Any:
        return fetch(self._layout.mesh, len(self._data.real), tree)
