"""Shares a wave among several JAX processes, which may be on different hosts.

Process 0 leads: it sends each of the others, its followers, a share of the lanes and collects their results. Nothing
else is exchanged while they train. The messages are pickled, and pass through the key-value store of `jax.distributed`.
"""

import dataclasses
import itertools
import pickle
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax._src import distributed  # Its key-value store is not public, but a collective cannot wait for an LLM.

from farl_jax.designs.design import RAW_OBSERVATION
from farl_jax.designs.results import Checkpoint
from farl_jax.errors import RunError, UserError
from farl_jax.population.layout import ProgramLoader, group_indices
from farl_jax.population.snapshot import Snapshot
from farl_jax.population.training import Progress
from farl_jax.population.wave import GroupResults, Save, Watch, Wave, by_index, by_row, train_wave
from farl_jax.programs.program import Program
from farl_jax.tasks.identity import Parts, parts_of, what_changed
from farl_jax.tasks.task import LoadedTask

_END_KEY = "farl/end"
_POLL_MS = 500  # Each wait for a message is short, because Ctrl-C cannot interrupt it.
_job_numbers = itertools.count()
_followers: list[int] = []


class _Job(NamedTuple):
    """A follower's share of a wave.

    Attributes:
        physics: The engine on which the follower loads the task.
        digest: The digest of the leader's task, which the follower's must match.
        parts: What the leader's task was made from.
        wave: The lanes to train.
        programs: The lanes' traced programs, by their source code.
    """

    physics: str
    digest: str
    parts: Parts
    wave: Wave
    programs: dict[str, Program]


class _Ended(Exception):
    """Raised in a follower when process 0 has no more work for it."""


def lead() -> None:
    """Make this process share its waves with all the others, which must call `follow`."""
    _followers[:] = range(1, jax.process_count())


def process_count() -> int:
    """Return the number of processes that train this process's waves, itself included."""
    return len(_followers) + 1


def stop_followers() -> None:
    """Tell the followers that there is no more work, and stop sharing waves."""
    _followers.clear()
    _store().key_value_set(_END_KEY, "ended")


def train_shared(
    task: LoadedTask,
    wave: Wave,
    load_program: ProgramLoader,
    progress: Progress,
    on_status: Callable[[str], None],
    save: Save,
    watch: Watch,
) -> Iterator[GroupResults]:
    """Train a wave as `train_wave` does, but share its lanes with any followers.

    The reported progress assumes that the followers are as fast as this process. A follower has no run folder, so
    `save` and `watch` are called only with this process's lanes.
    """
    job_number, shares = next(_job_numbers), _divide_lanes(wave, process_count())
    for process in _followers:
        part = _subwave(wave, shares[process])
        job = _Job(
            task.physics,
            task.digest,
            parts_of(task),
            part,
            {source: load_program(source) for source in _program_sources(part)},
        )
        _store().key_value_set_bytes(f"farl/job/{process}/{job_number}", pickle.dumps(job))

    def all_progress(steps: int, seconds: float) -> None:
        progress(steps * len(wave.lanes) // len(shares[0]), seconds)

    def save_local(snapshots: dict[int, Snapshot]) -> None:
        save(by_index(snapshots, shares[0]))

    def watch_local(curves: dict[int, list[Checkpoint]]) -> None:
        watch(by_index(curves, shares[0]))

    own = _subwave(wave, shares[0])
    for trained in train_wave(task, own, load_program, all_progress, on_status, save_local, watch_local):
        yield _renumbered(trained, shares[0])
    for process in _followers:
        if isinstance(reply := _receive(f"farl/reply/{process}/{job_number}"), Exception):
            raise reply
        yield from (_renumbered(trained, shares[process]) for trained in reply)


def follow(load: Callable[[str], LoadedTask]) -> None:
    """Train the lanes that process 0 sends, until it ends. `load` returns the task on a named engine."""
    process = jax.process_index()
    try:
        for job_number in itertools.count():
            job = _receive(f"farl/job/{process}/{job_number}")
            _store().key_value_set_bytes(
                f"farl/reply/{process}/{job_number}", pickle.dumps(_run_job(job, load, process))
            )
    except _Ended:
        return


def _run_job(job: _Job, load: Callable[[str], LoadedTask], process: int) -> list[GroupResults] | Exception:
    """Train a job's lanes, and return their results or the error for process 0 to raise."""
    try:
        if what_changed(task := load(job.physics), job.digest, job.parts):
            raise UserError("its task differs from that of process 0; give each process the same keys and files")
        return list(train_wave(task, job.wave, job.programs.__getitem__, lambda *_: _check_end()))
    except _Ended:
        raise
    except Exception as error:  # Without a reply, process 0 would wait for ever.
        return (UserError if isinstance(error, UserError) else RunError)(f"process {process} failed: {error}")


def _divide_lanes(wave: Wave, processes: int) -> list[list[int]]:
    """Return the indices of the lanes that each process trains.

    Each process takes consecutive lanes from each group, so that it has few programs to compile.
    """
    shares: list[list[int]] = [[] for _ in range(processes)]
    for group in group_indices(wave.lanes):
        for share, consecutive in zip(sorted(shares, key=len), np.array_split(group, processes), strict=True):
            share += consecutive.tolist()
    return shares


def _subwave(wave: Wave, share: list[int]) -> Wave:
    """Return the wave that has only the lanes with the indices `share`, renumbered from 0."""
    earlier, saved = by_row(wave.earlier, share), by_row(wave.saved, share)
    lanes, resumable = (
        [wave.lanes[i] for i in share],
        frozenset(row for row, i in enumerate(share) if i in wave.resumable),
    )
    return dataclasses.replace(
        wave, lanes=lanes, earlier=earlier, resumable=resumable, saved=saved, initial=by_row(wave.initial, share)
    )


def _renumbered(trained: GroupResults, share: list[int]) -> GroupResults:
    """Map the lane indices in the results of a `_subwave` back to indices in the whole wave."""
    return trained._replace(
        members=[share[row] for row in trained.members],
        rollouts=by_index(trained.rollouts, share),
        snapshots=by_index(trained.snapshots, share),
        best=by_index(trained.best, share),
        learners=by_index(trained.learners, share),
    )


def _program_sources(wave: Wave) -> set[str]:
    return {source for lane in wave.lanes for source in lane.design.sources} - {RAW_OBSERVATION}


def _receive(key: str) -> Any:
    """Wait for the message under `key`, remove it from the store and return it. Raise `_Ended` if dismissed first."""
    while (message := _read(key, _POLL_MS)) is None:
        _check_end()
    _store().key_value_delete(key)
    return pickle.loads(message)


def _check_end() -> None:
    """Raise `_Ended` if process 0 has dismissed its followers."""
    if _read(_END_KEY, 1) is not None:
        raise _Ended


def _read(key: str, milliseconds: int) -> bytes | None:
    """Return the value under `key`, or None if it does not appear within the time limit."""
    try:
        return _store().blocking_key_value_get_bytes(key, milliseconds)
    except jax.errors.JaxRuntimeError as error:
        if "DEADLINE_EXCEEDED" not in str(error):
            raise RunError(f"the connection between the processes was lost: {error}") from error
        return None


def _store() -> Any:
    return distributed.global_state.client
