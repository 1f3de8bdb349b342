"""Checks and traces programs in a worker process, so that their Python code never runs in the main process.

This is the main process's side. `worker.py` is the other side.
"""

import json
import logging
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
from farl_jax.precision import in_32_bits
from farl_jax.programs.contract import CHECK_EPISODES, ProgramError
from farl_jax.programs.functions import FunctionName, definitions_of, describe_user_function, trace_user_function
from farl_jax.programs.hooks import misspelt_hooks
from farl_jax.programs.program import Program, Role, program_from_json
from farl_jax.programs.source import parse, program_id, read_source
from farl_jax.tasks.episodes import Transition
from farl_jax.tasks.interface import Access, Interface
from farl_jax.tasks.loading import TaskLike, load_for_host
from farl_jax.tasks.rollouts import Rollouts, random_rollouts
from farl_jax.tasks.task import LoadedTask

TIME_LIMIT = 15.0  # The seconds that the worker may spend on one program.
WORKER_RAM_LIMIT = 2 * 2**30  # The bytes of RAM that the worker may use.
# Each term is summed over this many of a probe's episodes. The sums show whether a reward runs against the outcome.
_SUMMED_EPISODES = 64
# The extra seconds before the worker is killed. They let its own alarm fire first, which can report the program's line.
_GRACE = 5.0
_START_LIMIT = 120.0  # The seconds that the worker may take to start.
_LOG = logging.getLogger(__name__)


class Checker:
    """A context manager that checks programs for one task, and caches those that pass.

    It starts one worker on first use, and replaces it after a program exceeds the time or RAM limit. Programs are
    tested on the transitions `steps` where `valid` is true. Both have axes [episode, time].

    Attributes:
        exported: The traced forms of the user's own Python functions, keyed by the text that describes each.
        definitions: Those functions themselves, by the same keys, if they were given in this process.
        stored: The sources of programs that a run has already stored. Python state in one of them, or in a program in
            the role `policy`, gets a warning and not a refusal, so that the run can still be used.
    """

    def __init__(self, interface: Interface, steps: Transition, valid: np.ndarray) -> None:
        self._setup = (TIME_LIMIT, interface, steps, valid)
        self.exported: dict[str, dict[str, Any]] = {}
        self.definitions: dict[str, dict[str, Any]] = {}
        self.stored: set[str] = set()
        self._worker: subprocess.Popen[bytes] | None = None
        self._folder = tempfile.TemporaryDirectory()
        self._passed: dict[tuple[str, Role], Program] = {}

    @classmethod
    def from_probe(cls, interface: Interface, probe: Rollouts) -> Self:
        """Return a checker that tests programs on the first episodes of a probe."""
        return cls(interface, *jax.tree.map(lambda x: x[:_SUMMED_EPISODES], (probe.steps, probe.valid)))

    def check(self, source: str, role: Role = "program") -> Program:
        """Return the traced program, or raise a `ProgramError` with the cause if it is refused."""
        if source in self.exported:
            return program_from_json(source, self.exported[source])
        if (source, role) not in self._passed:
            parse(source)
            reply = self._trace(source, role, pure=True)
            if (fault := reply.get("error")) and (role == "policy" or source in self.stored):
                reply = self._trace(source, role, pure=False)
                if "error" not in reply:
                    _LOG.warning("The stored program %s loads, but has a fault: %s", program_id(source), fault)
            if "error" in reply:
                raise ProgramError(" ".join([reply["error"], *(f"({text})" for text in misspelt_hooks(source))]))
            _warn_of_misspelt_hooks(source)
            self._passed[source, role] = program_from_json(source, reply)
        return self._passed[source, role]

    def source_of(self, user_program: Any, name: FunctionName) -> str:
        """Return the source to pass to `check` for a program that is given as text or as a Python object.

        Text is returned unchanged. A function or module is traced in this process, and its description is returned.
        """
        if isinstance(user_program, str):
            return user_program
        _, interface, steps, valid = self._setup
        traced = trace_user_function(user_program, name, interface, (steps, valid))
        self.exported[source := describe_user_function(user_program, name, interface, traced)] = traced
        self.definitions[source] = definitions_of(user_program, name)
        _warn_of_misspelt_hooks(source)
        return source

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._folder.cleanup()

    def _trace(self, source: str, role: Role, pure: bool) -> dict[str, Any]:
        """Have the worker trace a program, and return its reply. `tracing.trace` explains the arguments."""
        if self._worker is None:
            self._start()
        reply = self._ask((source, role, pure), TIME_LIMIT + _GRACE)
        # The worker's caches grow with each program. Replace it before they push a later program over the limit.
        if reply.get("spent") or self._resident_bytes() > WORKER_RAM_LIMIT / 2:
            self._stop()
        return reply

    def _start(self) -> None:
        """Start the worker on the CPU, in a temporary folder and with a minimal set of environment variables."""
        log = Path(self._folder.name) / "stderr"
        with log.open("wb") as stderr:
            self._worker = subprocess.Popen(
                [sys.executable, "-B", "-m", "farl_jax.programs.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env=worker_environment(),
                cwd=self._folder.name,
                start_new_session=True,
            )
        if self._ask(self._setup, _START_LIMIT):  # A worker that has started sends an empty reply.
            self._stop()
            raise RunError(f"the worker that checks programs did not start: {log.read_text()[-1000:]}")

    def _ask(self, job: Any, seconds: float) -> dict[str, Any]:
        """Send a job to the worker and return its reply, or an error reply if it exceeds a limit or crashes.

        Replies are JSON and never pickles, because the worker has run untrusted code.
        """
        worker = self._worker
        assert worker and worker.stdin and worker.stdout
        deadline, reply = time.monotonic() + seconds, b""
        try:
            worker.stdin.write(pickle.dumps(job))
            worker.stdin.flush()
            while not reply.endswith(b"\n"):
                if self._resident_bytes() > WORKER_RAM_LIMIT:
                    return _fatal_reply(f"the program exceeded the memory limit of {WORKER_RAM_LIMIT / 2**30:g} GiB")
                if time.monotonic() > deadline:
                    return _fatal_reply(f"the program exceeded the time limit of {TIME_LIMIT:g} seconds")
                if select.select([worker.stdout], [], [], 0.02)[0]:
                    if not (chunk := os.read(worker.stdout.fileno(), 2**20)):
                        raise BrokenPipeError
                    reply += chunk
        except (BrokenPipeError, psutil.NoSuchProcess):
            return _fatal_reply("the program crashed the worker that traced it, perhaps for lack of memory")
        return json.loads(reply)

    def _resident_bytes(self) -> int:
        return psutil.Process(self._worker.pid).memory_info().rss if self._worker else 0

    def _stop(self) -> None:
        if self._worker is not None:
            self._worker.kill()
            self._worker.communicate()
            self._worker = None


def worker_environment() -> dict[str, str]:
    """Return the environment variables of a process that runs programs. They hold no key, and keep it on the CPU."""
    paths = [str(Path(__file__).parents[2]), *(str(Path(path).resolve()) for path in sys.path if path)]
    environment = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
    environment |= {"JAX_PLATFORMS": "cpu", "PYTHONHASHSEED": "0", "PYTHONPATH": os.pathsep.join(paths)}
    # What a worker compiles runs only once, so it is not worth optimising.
    return environment | {"XLA_FLAGS": "--xla_backend_optimization_level=1"}


def _warn_of_misspelt_hooks(source: str) -> None:
    for warning in misspelt_hooks(source):
        _LOG.warning("In the program %s, %s", program_id(source), warning)


def _fatal_reply(cause: str) -> dict[str, Any]:
    """Return an error reply after which the worker must be replaced."""
    return {"error": cause, "spent": True}


@in_32_bits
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
        parse(source)  # Check the text before the slow rollouts, so that a fault in it is reported at once.
        with Checker.from_probe(loaded.interface, random_rollouts(loaded, 0, CHECK_EPISODES)) as checker:
            return checker.check(source)
    except ProgramError as error:
        raise ProgramError(f"{program}: {error}") from None
