"""Spreads Gymnasium environments over worker processes, with Gymnasium's vector classes.

The workers are spawned, because it is not safe to fork a process that has started JAX. They are used only for an
environment that gives the same episodes there, so that neither the cores nor the clock can change a result.
"""

import contextlib
import functools
import importlib.machinery
import inspect
import math
import multiprocessing
import multiprocessing.util
import os
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from farl_jax.environment_group import CLOSING_SECONDS, Blueprint, EnvironmentGroup, Episode, WorkerGroup, is_in_library
from farl_jax.errors import RunError
from farl_jax.tasks.native import usable_cores

MESSAGE_SECONDS = 2.5e-4  # Roughly what each worker adds to a step, for the messages to it and back.


def worker_count(envs: int, step_seconds: float, cores: int) -> int:
    """Return the number of processes that steps a batch fastest, where 1 means this process alone.

    With w workers, a batch takes `envs * step_seconds / w + w * MESSAGE_SECONDS`.
    """
    return max(1, min(envs, cores, int(math.sqrt(envs * step_seconds / MESSAGE_SECONDS))))


class Pool:
    """A vector environment of groups, in which row i of any batch belongs to group `i % size`.

    Attributes:
        size: The number of groups.
        tickets: The ticket of the episode that each row's environment is in. `HostSimulator` issues them.
    """

    def __init__(self, blueprint: Blueprint, vector: Any) -> None:
        self._blueprint, self._vector, self.size = blueprint, vector, vector.num_envs
        self.tickets: dict[int, int] = {}
        # Unlike `atexit`, this runs before `multiprocessing` waits for its children, and in its own processes too.
        self.close = multiprocessing.util.Finalize(self, _close, (vector,), exitpriority=10)

    def call(self, method: str, *arguments: Any) -> Sequence[Any]:
        """Call a method of every group, and return their results. Raise a `RunError` if a worker has died."""
        try:
            return self._vector.call(method, *arguments)
        except (EOFError, OSError) as error:
            self.close()
            codes = sorted({process.exitcode for process in self._vector.processes} - {0, None})
            raise RunError(
                f"a process that steps {self._blueprint.spec.id} ended with status {codes[0] if codes else 0}: the "
                "environment crashed, or memory ran out; the same command with the same `out` resumes"
            ) from error

    def run(self, resetting: bool, rows: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Reset or step the environments of `rows`, and return their results, of shape [rows, width]."""
        results = np.zeros((len(rows), self._blueprint.width), np.float32)
        for index, share in enumerate(self.call("run", resetting, rows, inputs)):
            if isinstance(share, Exception):
                raise share
            results[rows % self.size == index] = share
        return results


class Pools:
    """Chooses between a pool in this process and a pool of workers, which is started when a batch first needs it.

    Args:
        blueprint: How to make the environment.
        episodes: Episodes from this process, which a worker must be able to repeat.
        step_seconds: The time that one step of one environment takes.
        obstacle: Why the environment must stay in this process, if that is known already.
    """

    def __init__(
        self, blueprint: Blueprint, episodes: Sequence[Episode], step_seconds: float, obstacle: str | None
    ) -> None:
        self._blueprint, self._step_seconds, self._cores = blueprint, step_seconds, usable_cores()
        self._local = Pool(blueprint, SyncVectorEnv([lambda: EnvironmentGroup(blueprint)]))
        self._workers: Pool | None = None
        self._obstacle, self._edit_times = obstacle, {file: _edit_time(file) for file in _users_modules()}
        try:  # This is done at once, while the modules and the import path are those that defined the environment.
            self._load_arguments = cloudpickle.dumps(blueprint), list(map(os.path.abspath, sys.path)), episodes
        except Exception as error:
            self._obstacle = f"it cannot be sent to another process ({type(error).__name__}: {error})"

    def for_batch(self, envs: int) -> Pool:
        """Return the pool for a batch of `envs` environments. It stays the same for as long as the batch does."""
        if (count := worker_count(envs, self._step_seconds, self._cores)) == 1:
            return self._local
        if self._workers and self._workers.size >= count and self._workers.close.still_active():
            return self._workers
        if obstacle := self._obstacle or self._start_workers(count):
            self._cores = 1
            warnings.warn(f"{self._blueprint.spec.id} steps on one core, because {obstacle}", stacklevel=1)
        return self.for_batch(envs)

    def _start_workers(self, count: int) -> str | None:
        """Replace any workers with `count` new ones. Return why they cannot be used, or None if they can."""
        if self._workers:
            self._workers.close()
        if edited := [file for file, seconds in self._edit_times.items() if _edit_time(file) != seconds]:
            return f"another process would import {edited[0]}, which has changed since the task was loaded"
        groups = [functools.partial(WorkerGroup, os.getpid(), index, count) for index in range(count)]
        try:
            with _without_main_script():
                vector = AsyncVectorEnv(groups, shared_memory=False, context="spawn")
            # Groups return their errors. Unless this queue is freed, Ctrl-C ends in a warning about its semaphores.
            del vector.error_queue
            self._workers = Pool(self._blueprint, vector)
            obstacle = next(filter(None, self._workers.call("load", *self._load_arguments)), None)
        except (AssertionError, EOFError, OSError, RuntimeError) as error:  # A daemon process fails an assertion.
            return f"no worker process could be started ({type(error).__name__}: {error})"
        if obstacle:
            self._workers.close()
        return obstacle


def _users_modules() -> list[Path]:
    """Return the files of the user's own imported modules, except the main script, which workers do not import."""
    modules = [module for module in list(sys.modules.values()) if module is not sys.modules["__main__"]]
    # Unlike `getattr`, this does not make a lazily loaded module run.
    files = [inspect.getattr_static(module, "__file__", None) for module in modules]
    return [Path(file) for file in files if isinstance(file, str) and not is_in_library(file)]


def _edit_time(file: Path) -> float | None:
    return file.stat().st_mtime if file.exists() else None


@contextlib.contextmanager
def _without_main_script() -> Iterator[None]:
    """Keep spawned processes from running the user's script, which need not have a `__main__` guard.

    `multiprocessing` skips a main module whose import name is `__main__`. Classes from the script are sent by value.
    """
    main = sys.modules["__main__"]
    spec, main.__spec__ = getattr(main, "__spec__", None), importlib.machinery.ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec


def _close(vector: Any) -> None:
    """Close a vector environment. Its own `close` would wait for ever on a worker that is stuck in a step."""
    if isinstance(vector, SyncVectorEnv):
        vector.close()
        return
    vector.closed, deadline = True, time.monotonic() + CLOSING_SECONDS
    for pipe in filter(None, vector.parent_pipes):
        pipe.close()  # The worker then closes its environments, and ends.
    for process in vector.processes:
        process.join(max(0, deadline - time.monotonic()))
        process.kill()
        process.join()
