"""Checks programs in a worker process, so that their Python never runs in ours."""

import json
import os
import pickle
import select
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
import psutil

from farl_jax.errors import RunError
from farl_jax.programs.contract import CHECK_EPISODES, ProgramError
from farl_jax.programs.functions import FunctionName, describe, trace_user_function
from farl_jax.programs.program import Program, Role, program_from_json
from farl_jax.programs.source import parse, read_source
from farl_jax.tasks.episodes import Transition
from farl_jax.tasks.interface import Access, Interface
from farl_jax.tasks.loading import TaskLike, load_for_host
from farl_jax.tasks.rollouts import Rollouts, random_rollouts
from farl_jax.tasks.task import LoadedTask

TIME_LIMIT = 15.0  # seconds a program
MEMORY_LIMIT = 2 * 2**30
_SUMMED_EPISODES = 64  # of a probe, over which each term is summed, to tell whether a reward is reversed
_GRACE = 5.0  # for the worker's own alarm, which knows the line, before it is killed
_START_LIMIT = 120.0


class Checker:
    """One worker, started on first use and replaced after a program that passes a limit."""

    def __init__(self, interface: Interface, steps: Transition, valid: np.ndarray) -> None:
        self._setup = (TIME_LIMIT, interface, steps, valid)
        self.exported: dict[str, dict[str, Any]] = {}  # The traced forms of the user's own functions, by source.
        self._worker: subprocess.Popen[bytes] | None = None
        self._folder = tempfile.TemporaryDirectory()
        self._passed: dict[tuple[str, Role], Program] = {}

    @classmethod
    def on(cls, interface: Interface, probe: Rollouts) -> Self:
        """A checker that tries programs on the first episodes of a probe."""
        return cls(interface, *jax.tree.map(lambda x: x[:_SUMMED_EPISODES], (probe.steps, probe.valid)))

    def check(self, source: str, role: Role = "program") -> Program:
        """The traced program; raises `ProgramError` with the cause if it is refused."""
        if source in self.exported:
            return program_from_json(source, self.exported[source])
        if (source, role) not in self._passed:
            parse(source)
            if self._worker is None:
                self._start()
            reply = self._ask((source, role), TIME_LIMIT + _GRACE)
            # Caches grow with each program, and must not count against a later one.
            if reply.get("spent") or self._resident() > MEMORY_LIMIT / 2:
                self._stop()
            if "error" in reply:
                raise ProgramError(reply["error"])
            self._passed[source, role] = program_from_json(source, reply)
        return self._passed[source, role]

    def source_of(self, given: Any, name: FunctionName) -> str:
        """Return the source to pass to `check`: text as it is, or a description of a function, which is traced here."""
        if isinstance(given, str):
            return given
        _, interface, steps, valid = self._setup
        traced = trace_user_function(given, name, interface, (steps, valid))
        self.exported[source := describe(given, name, interface, traced)] = traced
        return source

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._folder.cleanup()

    def _start(self) -> None:
        paths = [str(Path(__file__).parents[2]), *(str(Path(path).resolve()) for path in sys.path if path)]
        environment = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
        environment |= {"JAX_PLATFORMS": "cpu", "PYTHONHASHSEED": "0", "PYTHONPATH": os.pathsep.join(paths)}
        environment["XLA_FLAGS"] = "--xla_backend_optimization_level=1"  # what it compiles runs once
        log = Path(self._folder.name) / "stderr"
        with log.open("wb") as stderr:
            self._worker = subprocess.Popen(
                [sys.executable, "-B", "-m", "farl_jax.programs.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env=environment,
                cwd=self._folder.name,
                start_new_session=True,
            )
        if self._ask(self._setup, _START_LIMIT):
            self._stop()
            raise RunError(f"the worker that checks programs did not start: {log.read_text()[-1000:]}")

    def _ask(self, job: Any, seconds: float) -> dict[str, Any]:
        """The worker's reply. It is JSON, never a pickle: the worker has run foreign code."""
        worker = self._worker
        assert worker and worker.stdin and worker.stdout
        deadline, reply = time.monotonic() + seconds, b""
        try:
            worker.stdin.write(pickle.dumps(job))
            worker.stdin.flush()
            while not reply.endswith(b"\n"):
                if self._resident() > MEMORY_LIMIT:
                    return _spent(f"the program passed the memory limit of {MEMORY_LIMIT / 2**30:g} GiB")
                if time.monotonic() > deadline:
                    return _spent(f"the program passed the time limit of {TIME_LIMIT:g} seconds")
                if select.select([worker.stdout], [], [], 0.02)[0]:
                    if not (chunk := os.read(worker.stdout.fileno(), 2**20)):
                        raise BrokenPipeError
                    reply += chunk
        except (BrokenPipeError, psutil.NoSuchProcess):
            return _spent("the program crashed the worker that traced it, perhaps for lack of memory")
        return json.loads(reply)

    def _resident(self) -> int:
        return psutil.Process(self._worker.pid).memory_info().rss if self._worker else 0

    def _stop(self) -> None:
        if self._worker is not None:
            self._worker.kill()
            self._worker.communicate()
            self._worker = None


def _spent(cause: str) -> dict[str, Any]:
    return {"error": cause, "spent": True}


def load_program(program: str | os.PathLike[str], task: TaskLike, access: Access = "withheld") -> Program:
    """Check a program file against a task, in the worker process.

    Args:
        program: The path of the file.
        task: The task, in any form that `load_task` takes. A `LoadedTask` brings its own access setting.
        access: `available` lets the program read the native reward, `terminated` and `info`.

    Returns:
        The checked program, with its observation's length and its reward terms' ranges under random actions.

    Raises:
        ProgramError: If the program is refused. The message gives the cause and the line.
    """
    source = read_source(program)
    loaded = task if isinstance(task, LoadedTask) else load_for_host(task, access)
    try:
        parse(source)  # before the rollouts, so that a fault in the text is refused at once
        with Checker.on(loaded.interface, random_rollouts(loaded, 0, CHECK_EPISODES)) as checker:
            return checker.check(source)
    except ProgramError as error:
        raise ProgramError(f"{program}: {error}") from None
