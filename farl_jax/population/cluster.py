"""A wave over several processes. Process 0 hands out lanes and takes back results; nothing passes in between."""

import dataclasses
import itertools
import pickle
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax._src import distributed  # its key-value store has no public name, and a collective cannot wait for an LLM

from farl_jax.designs.design import RAW_OBSERVATION
from farl_jax.errors import RunError, UserError
from farl_jax.population.layout import ProgramLoader, grouped
from farl_jax.population.snapshot import Snapshot
from farl_jax.population.training import Progress
from farl_jax.population.wave import Save, Trained, Wave, by_index, by_row, train_wave
from farl_jax.programs.program import Program
from farl_jax.tasks.task import LoadedTask

_END = "farl/end"
_POLL_MS = 500  # a wait cannot hear Ctrl-C
_jobs = itertools.count()
_followers: list[int] = []


class _Job(NamedTuple):
    physics: str
    digest: str
    wave: Wave
    programs: dict[str, Program]


class _Ended(Exception):
    """Process 0 has no more work."""


def lead() -> None:
    """From now on, this process shares its waves with the others, which must `follow`."""
    _followers[:] = range(1, jax.process_count())


def process_count() -> int:
    """The processes among which this one's waves are shared."""
    return len(_followers) + 1


def dismiss() -> None:
    _followers.clear()
    _store().key_value_set(_END, "ended")


def train_shared(
    task: LoadedTask,
    wave: Wave,
    load_program: ProgramLoader,
    progress: Progress,
    begins: Callable[[str], None],
    save: Save,
) -> Iterator[Trained]:
    """As `train_wave`, with the help of any followers. Their progress is taken to match this process's.

    A follower has no folder, so it saves nothing.
    """
    number, shares = next(_jobs), _shares(wave, process_count())
    for process in _followers:
        part = _part(wave, shares[process])
        job = _Job(task.physics, task.digest, part, {source: load_program(source) for source in _sources(part)})
        _store().key_value_set_bytes(f"farl/job/{process}/{number}", pickle.dumps(job))

    def all_progress(steps: int, seconds: float) -> None:
        progress(steps * len(wave.lanes) // len(shares[0]), seconds)

    def save_own(snapshots: dict[int, Snapshot]) -> None:
        save(by_index(snapshots, shares[0]))

    for trained in train_wave(task, _part(wave, shares[0]), load_program, all_progress, begins, save_own):
        yield _renumbered(trained, shares[0])
    for process in _followers:
        if isinstance(reply := _take(f"farl/reply/{process}/{number}"), Exception):
            raise reply
        yield from (_renumbered(trained, shares[process]) for trained in reply)


def follow(load: Callable[[str], LoadedTask]) -> None:
    """Train what process 0 sends, until it ends. `load` gives the task on an engine."""
    process = jax.process_index()
    try:
        for number in itertools.count():
            job = _take(f"farl/job/{process}/{number}")
            _store().key_value_set_bytes(f"farl/reply/{process}/{number}", pickle.dumps(_reply(job, load, process)))
    except _Ended:
        return


def _reply(job: _Job, load: Callable[[str], LoadedTask], process: int) -> list[Trained] | Exception:
    try:
        if (task := load(job.physics)).digest != job.digest:
            raise UserError("its task differs from that of process 0; give each process the same keys and files")
        return list(train_wave(task, job.wave, job.programs.__getitem__, lambda *_: _check_end()))
    except _Ended:
        raise
    except Exception as error:  # process 0 would otherwise wait for ever
        return (UserError if isinstance(error, UserError) else RunError)(f"process {process} failed: {error}")


def _shares(wave: Wave, processes: int) -> list[list[int]]:
    """Each process takes a run of each shape's lanes, so that it has few programs to compile."""
    shares: list[list[int]] = [[] for _ in range(processes)]
    for group in grouped(wave.lanes):
        for share, run in zip(sorted(shares, key=len), np.array_split(group, processes), strict=True):
            share += run.tolist()
    return shares


def _part(wave: Wave, share: list[int]) -> Wave:
    earlier, saved = by_row(wave.earlier, share), by_row(wave.saved, share)
    lanes, resumable = (
        [wave.lanes[i] for i in share],
        frozenset(row for row, i in enumerate(share) if i in wave.resumable),
    )
    return dataclasses.replace(wave, lanes=lanes, earlier=earlier, resumable=resumable, saved=saved)


def _renumbered(trained: Trained, share: list[int]) -> Trained:
    rollouts, snapshots = by_index(trained.rollouts, share), by_index(trained.snapshots, share)
    return trained._replace(members=[share[row] for row in trained.members], rollouts=rollouts, snapshots=snapshots)


def _sources(wave: Wave) -> set[str]:
    return {source for lane in wave.lanes for source in lane.design.sources} - {RAW_OBSERVATION}


def _take(key: str) -> Any:
    while (message := _read(key, _POLL_MS)) is None:
        _check_end()
    _store().key_value_delete(key)
    return pickle.loads(message)


def _check_end() -> None:
    if _read(_END, 1) is not None:
        raise _Ended


def _read(key: str, milliseconds: int) -> bytes | None:
    try:
        return _store().blocking_key_value_get_bytes(key, milliseconds)
    except jax.errors.JaxRuntimeError as error:
        if "DEADLINE_EXCEEDED" not in str(error):
            raise RunError(f"the processes lost touch: {error}") from error
        return None


def _store() -> Any:
    return distributed.global_state.client
