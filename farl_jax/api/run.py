"""Holds the steps that `search` and `train` share: loading the task, and opening a run. `execution` trains it.

`evolve` and `compare` reuse a few of them, such as the choice of the run's folder.
"""

import contextlib
import importlib.util
import math
import re
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from farl_jax.api.keys import RunKeys
from farl_jax.api.resume import TASK_DIGEST, TASK_PARTS, check_and_store_settings, with_stored_digest
from farl_jax.api.runtime import (
    configure_jax,
    record_runtime,
    require_cpu_backend,
    task_line,
    unused_gpu,
)
from farl_jax.console.display import Display
from farl_jax.errors import UserError
from farl_jax.learners import Learner
from farl_jax.methods.callbacks import Callback, combine_callbacks
from farl_jax.methods.setup import Setup
from farl_jax.population.batching import default_batching
from farl_jax.population.cluster import process_count
from farl_jax.population.layout import EngineSettings
from farl_jax.population.planning import settings_for_run
from farl_jax.runs.exported_programs import save_exported
from farl_jax.runs.ledger import FILENAME, Ledger, open_ledger
from farl_jax.tasks.identity import Parts
from farl_jax.tasks.loading import is_adapted, load_task
from farl_jax.tasks.task import LoadedTask


class EarlierRun(NamedTuple):
    """What the `out` folder already holds of a run that is being resumed. It is empty for a new run.

    Attributes:
        settings: The settings that the run stored.
        clock: The seconds that the run has taken so far, or None if none are stored.
        waves: The number of finished waves.
        task_parts: The digests of what the run's task was made from, or None if none are stored.
        programs: The sources of the programs that the run stored.
    """

    settings: dict[str, Any]
    clock: dict[str, float] | None
    waves: int
    task_parts: Parts | None = None
    programs: frozenset[str] = frozenset()

    def engine(self, physics: str) -> str:
        """Return the physics engine to use. `auto` keeps the MuJoCo engine with which the run began."""
        stored = self.settings.get("physics")
        return str(stored) if physics == "auto" and stored in ("native", "mjx") else physics


def earlier_run(out: str | None) -> EarlierRun:
    """Read the run that the folder `out` holds. If there is none, return an empty `EarlierRun`."""
    if out is None or not (Path(out).expanduser() / FILENAME).exists():
        return EarlierRun({}, None, 0)
    with open_ledger(Path(out).expanduser()) as ledger:
        programs = frozenset(source for stored in ledger.candidates().values() for source in stored.design.sources)
        settings, clock = ledger.metadata("settings", {}), ledger.metadata("clock")
        return EarlierRun(settings, clock, len(ledger.waves()), ledger.metadata(TASK_PARTS), programs)


def load_run_task(keys: RunKeys, earlier: EarlierRun) -> LoadedTask:
    """Load the task that the keys name, on the engine that the run began with."""
    physics = (
        keys.physics if is_adapted(keys.task) or isinstance(keys.task, LoadedTask) else earlier.engine(keys.physics)
    )
    if keys.wandb and importlib.util.find_spec("wandb") is None:
        raise UserError('wandb=true needs the package wandb; in the checkout, run: pip install -e ".[wandb]"')
    task = load_task(keys.task, keys.access, physics, goal=keys.goal, evaluator=keys.evaluator)
    require_cpu_backend(task)
    return with_stored_digest(task, earlier.settings.get(TASK_DIGEST), earlier.task_parts)


@contextlib.contextmanager
def progress_callback(callbacks: Sequence[Callback], verbose: bool, physics: Any) -> Iterator[Callback]:
    """Yield one callback that forwards to all of the user's callbacks.

    With `verbose`, the callback also prints the progress, and JAX is first configured as it is for a command.
    """
    combined = combine_callbacks(callbacks)
    if not verbose:
        yield combined
        return
    configure_jax(physics)
    with Display() as display:
        yield combine_callbacks([display, combined])


def announce(callback: Callback, task: LoadedTask, summary: str) -> None:
    """Report the task, the device and a `summary` of the work, and warn of a GPU that JAX cannot use."""
    callback.on_message(f"{task_line(task)} | {summary}", "heading")
    if gpu_name := unused_gpu():
        callback.on_message(f"JAX cannot use the {gpu_name}; install the `cuda` extra", "warning")


def engine_settings(keys: RunKeys, task: LoadedTask, waves: Iterable[tuple[int, Learner]]) -> EngineSettings:
    """Choose the batching and the population size for a whole run.

    `waves` has a pair (number of lanes, learner) for each planned wave and learner. The lanes are counted over all of a
    cluster's processes, which share them evenly.
    """
    waves_per_process = [(math.ceil(lanes / process_count()), learner) for lanes, learner in waves]
    return settings_for_run(task, waves_per_process, default_batching() if keys.batching == "auto" else keys.batching)


def task_settings(keys: RunKeys, task: LoadedTask) -> dict[str, Any]:
    """Return the stored settings that identify a run's task and seed."""
    return {
        "task": task.name,
        "goal": keys.goal,
        TASK_DIGEST: task.digest,
        "access": task.interface.access,
        "physics": task.physics,
        "seed": keys.seed,
    }


def run_folder(out: str | None, task: LoadedTask) -> Path:
    """Return `out` as a path or, if it is None, a new path under `outputs`. The folder is not created here."""
    stem = re.sub(r"[:/]", "-", task.name)
    return Path(out or f"outputs/{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}").expanduser()


@contextlib.contextmanager
def open_run(
    folder: Path,
    settings: dict[str, Any],
    task: LoadedTask,
    setup: Setup,
    callback: Callback,
    records: Mapping[str, Any] | None = None,
    steerable: bool = False,
) -> Iterator[Ledger]:
    """Create or reopen a run, store its settings and its task's description, and yield its ledger.

    Call this only after the input has been checked, so that a mistake leaves no folder behind. `records` and
    `steerable` are passed to `check_and_store_settings`.
    """
    with open_ledger(folder) as ledger:
        check_and_store_settings(ledger, settings, task, records, steerable)
        ledger.set_metadata("probe_steps", int(setup.probe.length.sum()))
        descriptions = {name: getattr(task.definition, name) for name in ("goal", "outcome")}
        descriptions["metrics"] = {name: metric.meaning for name, metric in task.definition.metrics.items()}
        ledger.set_metadata(
            "task", descriptions | {"milestones": dict(task.definition.milestones), "interface": asdict(task.interface)}
        )
        record_runtime(ledger, task.physics)
        save_exported(folder, setup.checker, task.interface, setup.checker.exported)
        callback.on_run_start(ledger)
        yield ledger
