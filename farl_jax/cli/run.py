"""What `search` and `train` share: opening a run, and closing it with its champion and result."""

import contextlib
import math
import re
import secrets
import time
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from farl_jax.cli.display import Display
from farl_jax.cli.resume import hold_to_settings
from farl_jax.cli.runtime import record_runtime, runtime_row
from farl_jax.cli.settings import RunKeys
from farl_jax.learners import Learner
from farl_jax.methods.loop import HostLoop
from farl_jax.population.batching import default_batching
from farl_jax.population.cluster import process_count
from farl_jax.population.design import RAW_OBSERVATION
from farl_jax.population.layout import EngineSettings
from farl_jax.population.planning import reserve
from farl_jax.report.film import film
from farl_jax.report.pages import write_run_report
from farl_jax.report.scalars import write_scalars
from farl_jax.runs.champion import write_champion
from farl_jax.runs.cost import cost_row
from farl_jax.runs.entries import Entry
from farl_jax.runs.ledger import FILENAME, Ledger, open_ledger
from farl_jax.runs.policies import policies_of
from farl_jax.runs.result import (
    Result,
    champion_row,
    design_row,
    hypothesis_rows,
    outcome_row,
    refusal_rows,
    write_result,
)
from farl_jax.tasks.dynamics import Mujoco
from farl_jax.tasks.loading import is_adapted, load_task
from farl_jax.tasks.rollouts import Rollouts
from farl_jax.tasks.task import LoadedTask


class Earlier(NamedTuple):
    settings: dict[str, Any]
    clock: dict[str, float] | None
    waves: int

    def engine(self, physics: str) -> str:
        """`physics=auto` means what it meant when the run began."""
        stored = self.settings.get("physics")
        return str(stored) if physics == "auto" and stored in ("native", "mjx") else physics


def earlier_run(out: str | None) -> Earlier:
    """The run that `out` already holds, if it does."""
    if out is None or not (Path(out).expanduser() / FILENAME).exists():
        return Earlier({}, None, 0)
    with open_ledger(Path(out).expanduser()) as ledger:
        return Earlier(ledger.fact("settings", {}), ledger.fact("clock"), len(ledger.waves()))


def task_for(keys: RunKeys, earlier: Earlier) -> LoadedTask:
    return _on_engine(keys, keys.physics if is_adapted(keys.task) else earlier.engine(keys.physics))


def _on_engine(keys: RunKeys, physics: str) -> LoadedTask:
    return load_task(keys.task, keys.access, physics, goal=keys.goal, evaluator=keys.evaluator)


def on_native(keys: RunKeys, task: LoadedTask) -> LoadedTask:
    """The task on native MuJoCo, if it is a MuJoCo task.

    Work with few worlds runs there: MJX takes minutes to compile for each size of batch, and its step takes about as
    long for one world as for thousands.
    """
    is_portable = isinstance(task.definition.dynamics, Mujoco) and task.physics != "native"
    return _on_engine(keys, "native") if is_portable else task


def engine_settings(keys: RunKeys, task: LoadedTask, waves: Iterable[tuple[int, Learner]]) -> EngineSettings:
    """The settings for a run whose `waves` each have so many lanes of a learner, over all its processes."""
    shares = [(math.ceil(lanes / process_count()), learner) for lanes, learner in waves]
    return reserve(task, shares, default_batching() if keys.batching == "auto" else keys.batching)


def task_settings(keys: RunKeys, task: LoadedTask) -> dict[str, Any]:
    return {
        "task": task.name,
        "goal": keys.goal,
        "task_file_hash": task.digest,
        "access": keys.access,
        "physics": task.physics,
        "seed": keys.seed,
    }


def run_folder(out: str | None, task: LoadedTask) -> Path:
    stem = re.sub(r"[:/]", "-", task.name)
    return Path(out or f"outputs/{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}").expanduser()


@contextlib.contextmanager
def opened(folder: Path, settings: dict[str, Any], task: LoadedTask, probe: Rollouts) -> Iterator[Ledger]:
    """Called once the input has passed its checks, so that a mistake leaves no folder behind."""
    with open_ledger(folder) as ledger:
        hold_to_settings(ledger, settings)
        ledger.set_fact("probe_steps", int(probe.length.sum()))
        told = {name: getattr(task.definition, name) for name in ("goal", "outcome")}
        ledger.set_fact(
            "task", told | {"milestones": dict(task.definition.milestones), "interface": asdict(task.interface)}
        )
        record_runtime(ledger, task.physics)
        yield ledger


def publish(keys: RunKeys, ledger: Ledger) -> None:
    write_run_report(ledger)
    if keys.tensorboard:
        write_scalars(ledger)


@dataclass(frozen=True)
class Ending:
    """Why a run stopped and with whom, and what its held-out evaluation takes. `example` is one real observation."""

    stopped: str
    champion: Entry | None
    episodes: int
    example: np.ndarray


def conclude(keys: RunKeys, loop: HostLoop, display: Display, ending: Ending) -> Result:
    """Score the champion on held-out episodes, write it and result.json, and show them."""
    ledger, task = loop.ledger, loop.task
    entries, settings = ledger.entries(), ledger.fact("settings")
    champion = ending.champion
    outcome = native = None
    if champion:
        outcome = outcome_row(loop.held_out(task, champion, ending.episodes))
        if isinstance(task.definition.dynamics, Mujoco):
            if (native_task := on_native(keys, task)) is not task:
                native = outcome_row(loop.held_out(native_task, champion, ending.episodes))
            if (clip := ledger.clip(champion.key)) and not clip.film and clip.physics == "native":
                frames = film(native_task, keys.seed, clip.episode.action, display.warn)
                ledger.set_clip(champion.key, clip._replace(film=frames))
        observation = champion.design.observation
        write_champion(
            ledger.folder,
            champion,
            policies_of(ledger.folder, champion.lanes),
            task.interface,
            ending.example,
            task.interface.visible if observation == RAW_OBSERVATION else loop.checker.check(observation).width,
        )
    ledger.set_fact("clock", loop.clock.read())
    result = Result(
        out=ledger.folder,
        task=task.name,
        method=settings["method"],
        llm=settings.get("llm"),
        stopped=ending.stopped,
        champion=champion_row(champion) if champion else None,
        outcome=outcome,
        native_outcome=native,
        designs=list(map(design_row, entries)),
        cost=cost_row(ledger, loop.clock),
        settings=settings,
        hypotheses=hypothesis_rows(ledger.hypotheses()),
        sensing=ledger.fact("sensing"),
        refusals=refusal_rows(ledger.refusals()),
        fully_withheld=task.fully_withheld,
        runtime=runtime_row(task.physics),
    )
    write_result(result)
    publish(keys, ledger)
    display.finish(result, champion)
    return result
