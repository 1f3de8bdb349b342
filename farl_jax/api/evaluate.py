"""Implements `eval`, which scores a saved policy, also on another task or engine or over a grid of physical values."""

import dataclasses
import itertools
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from annotated_types import Ge

from farl_jax.api.keys import Seed, Text, split_keys
from farl_jax.api.run import run_folder
from farl_jax.api.runtime import configure_jax, require_cpu_backend, task_line
from farl_jax.console.printing import say
from farl_jax.console.robustness import print_table
from farl_jax.designs.results import Score
from farl_jax.errors import RunError, UserError
from farl_jax.methods.budget import EpisodeCount
from farl_jax.population.evaluation import score_of
from farl_jax.population.policy import Actor
from farl_jax.precision import in_32_bits
from farl_jax.report.film import can_film, film
from farl_jax.runs.champion import find_champion_folder, load_actor, require_same_inputs
from farl_jax.runs.files import write_atomically
from farl_jax.runs.origin import stored_keys
from farl_jax.runs.result import outcome_row
from farl_jax.tasks.host_errors import raise_host_errors
from farl_jax.tasks.loading import Engine, PathLike, is_adapted, load_task, on_native_mujoco
from farl_jax.tasks.rollouts import Rollouts, Stream, numbered_keys, roll_out_with_state, stream_key
from farl_jax.tasks.task import LoadedTask
from farl_jax.tasks.variations import varied

MAX_CELLS = 256


@dataclass(frozen=True)
class EvalKeys:
    """The keys of the `eval` command. Those that are None are taken from the run."""

    run: Text
    episodes: EpisodeCount = 50
    task: Any = None
    evaluator: Any = None
    physics: Engine | None = None
    seed: Seed | None = None
    policy: Annotated[int, Ge(0)] | None = None
    out: Text | None = None


def evaluate(
    *, run: PathLike, vary: Mapping[str, Any] | None = None, verbose: bool = True, **keys: Any
) -> dict[str, Any]:
    """Score a saved policy on episodes that took no part in its training or selection.

    Args:
        run: The folder of a run, or its `champion` folder. A search that has no champion yet gives its leader.
        vary: For a MuJoCo task, lists of physical values by name, such as `{"delay": [0, 0.02], "trunk.mass": [4, 8]}`.
            The policy is also scored under every combination of them.
        verbose: Whether to print the scores, and to call `configure_jax`.
        **keys: The command's other keys: `episodes`, `task`, `evaluator`, `physics`, `seed`, `policy` and `out`.

    Returns:
        The contents of the eval.json that it writes in `out`, with the policy's `outcome` and a `grid` of others.
    """
    return evaluate_from_keys({"run": run, **keys, **{f"vary.{k}": v for k, v in (vary or {}).items()}}, verbose)


@in_32_bits
def evaluate_from_keys(raw_keys: Mapping[str, Any], verbose: bool = True) -> dict[str, Any]:
    """Evaluate from the keys of the `eval` command."""
    keys, nested = split_keys(EvalKeys, raw_keys, {"vary": []})
    tell, cells = say if verbose else lambda text: None, _grid(nested["vary"])
    folder = find_champion_folder(Path(keys.run).expanduser())
    stored = stored_keys(folder, keys.task, keys.evaluator)
    seed, physics = stored["seed"] if keys.seed is None else keys.seed, keys.physics or "auto"
    if is_adapted(stored["task"]) and not keys.physics and stored["physics"] not in ("jax", "host"):
        physics = stored["physics"]  # Another of Brax's pipelines would be another task.
    if verbose:
        configure_jax(physics)
    actor, policy = load_actor(folder, keys.policy)
    task = load_task(stored["task"], actor.interface.access, physics, evaluator=stored["evaluator"])
    require_cpu_backend(task)
    require_same_inputs(folder, actor.interface, task.interface)
    tasks = [varied(task, values) for values in [{}, *cells]]  # A bad value is refused before any episode runs.
    out = run_folder(keys.out, dataclasses.replace(task, name=f"eval-{task.name}"))
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"cannot write in {out}: {error.strerror}") from error
    tell(f"{task_line(task)} | the policy of seed {policy} | {len(tasks)} x {keys.episodes} episodes")
    scores = [_score(each, actor, seed, keys.episodes) for each in tasks]
    worst = min(range(1, len(tasks)), key=lambda i: scores[i].standing, default=None)
    filmed = {"film.webp": task} | ({"worst.webp": tasks[worst]} if worst else {})
    result = {
        "run": str(folder),
        "task": task.name,
        "physics": task.physics,
        "seed": seed,
        "policy": policy,
        "outcome": _outcome(scores[0]),
        "grid": [{"values": values, "outcome": _outcome(s)} for values, s in zip(cells, scores[1:], strict=True)],
        "worst": cells[worst - 1] if worst else None,
        "films": [name for name, each in filmed.items() if _write_film(out / name, each, actor, seed, tell)],
    }
    write_atomically(out / "eval.json", json.dumps(result, indent=1).encode())
    if verbose:
        print_table(result)
    tell(f"wrote {', '.join(['eval.json', *result['films']])} in {out}")
    return result


def _grid(vary: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return every combination of the values in `vary`."""
    lists = {name: values.tolist() if isinstance(values, np.ndarray) else values for name, values in vary.items()}
    lists = {name: values if isinstance(values, list | tuple) else [values] for name, values in lists.items()}
    if not 0 < (count := math.prod(map(len, lists.values()))) <= MAX_CELLS:
        raise UserError(f"`vary` must have from 1 to {MAX_CELLS} combinations of values, not {count:,}")
    return [dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values()) if lists]


@raise_host_errors()
def _episodes(task: LoadedTask, actor: Actor, seed: int, episodes: int, recorded: int) -> Rollouts:
    """Run a seed's first held-out episodes, and return them with the steps of the first `recorded`."""

    def act(state: jax.Array, obs: jax.Array, _: jax.Array) -> tuple[jax.Array, jax.Array]:
        return actor.step(obs[:, : task.interface.visible], state)[::-1]

    def run() -> Rollouts:
        keys, state = (
            numbered_keys(stream_key(seed, Stream.HELD_OUT), episodes),
            jnp.zeros((episodes, actor.state_size)),
        )
        return roll_out_with_state(task, lambda _: state, act, keys, jnp.ones(episodes, bool), np.arange(recorded))

    rollouts: Rollouts = jax.device_get(jax.jit(run)())
    return rollouts


def _score(task: LoadedTask, actor: Actor, seed: int, episodes: int) -> Score:
    rollouts = _episodes(task, actor, seed, episodes, 0)
    if rollouts.diverged.any():
        raise RunError(f"{rollouts.diverged.sum()} of {episodes} episodes turned non-finite, so there is no score")
    return score_of(task, rollouts)


def _outcome(score: Score) -> dict[str, Any]:
    """Return an `outcome` as in result.json, with the standard error of its mean over the episodes."""
    count = len(score.outcomes)
    error = float(np.std(score.outcomes, ddof=1) / math.sqrt(count)) if count > 1 else None
    return outcome_row([score]) | {"standard_error": error}


def _write_film(path: Path, task: LoadedTask, actor: Actor, seed: int, warn: Callable[[str], None]) -> bool:
    """Film the first episode on native MuJoCo, and tell whether that was possible."""
    if not can_film(task):
        return False
    episode = _episodes(native := on_native_mujoco(task), actor, seed, 1, 1)
    if frames := film(native, seed, episode.steps.action[0, : episode.length[0]], warn):
        write_atomically(path, frames)
    return bool(frames)
