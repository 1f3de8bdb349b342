"""`bench suite=gpu`, in three stages, the cheapest first. A CPU runs them at a small size."""

import concurrent.futures
import importlib.util
import itertools
import tempfile
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.api.budgets import load_budget
from farl_jax.api.search import search
from farl_jax.api.train import train
from farl_jax.benchmarks.peers import rejax_row
from farl_jax.benchmarks.work import SWEEP, Row, Work, compiled, laid_out, row_of
from farl_jax.errors import RunError
from farl_jax.population.footprint import lane_bytes, usable_bytes
from farl_jax.population.layout import padded_width
from farl_jax.runs.entries import ranked
from farl_jax.runs.ledger import read_ledger
from farl_jax.tasks.batching import on_cpu
from farl_jax.tasks.dynamics import Start
from farl_jax.tasks.loading import load_task

_TOLERANCES = {"median": 1e-5, "worst": 5e-2}  # of qpos after one step; docs/tasks.md has a CPU's errors
_WORLDS = 64
_BALANCED = 0.9  # the share of the episode that a cart-pole must reach
_MOST_NATIVE_LANES = 256  # more would take the host's cores minutes


def accelerator_rows(stage: int | None, peer_python: str) -> Iterator[Row]:
    """The rows of one stage, or of all."""
    budget = "smoke" if on_cpu() else "gpu_short"
    stages = _check_rows(peer_python), _sweep_rows(budget), _search_rows(budget)
    return stages[stage - 1] if stage else itertools.chain(*stages)


def _check_rows(peer_python: str) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as out:
        result = train(task="cartpole", physics="mjx", steps=30_000, seeds=4, batching="parallel", out=out)
    assert result.outcome
    seconds = {key: result.cost[key] for key in ("wall_s", "compile_s")}
    yield {"name": "PPO, cart-pole on MJX, held out", "balanced": result.outcome["mean"], **seconds}
    yield rejax_row(peer_python)
    yield (parity := _parity())
    if any(not parity[f"{name}_error"] < most for name, most in _TOLERANCES.items()):
        raise RunError(f"MJX strays from native MuJoCo on this device: {parity}, where {_TOLERANCES} are allowed")
    if not result.outcome["mean"] >= _BALANCED:
        raise RunError(f"the cart-pole learned to {result.outcome['mean']:.2f} on this device, short of {_BALANCED}")


def _sweep_rows(budget: str) -> Iterator[Row]:
    learner = load_budget(budget, {}, load_task("ant", physics="native").interface).learner("sac")
    learner, steps = learner.replace(warmup=0), 40 * learner.envs * learner.rollout
    for physics in ("native", "mjx", "warp"):
        if physics == "warp" and not importlib.util.find_spec("warp"):
            yield {"name": "SAC, Ant, warp", "unmeasured": "unmeasured, since the `warp` extra is not installed"}
            continue
        sweep = [n for n in (SWEEP[:2] if on_cpu() else SWEEP) if physics != "native" or n <= _MOST_NATIVE_LANES]
        works = [Work(f"SAC, Ant, {physics}, {n:,} lanes", "ant", learner, n, steps, 0, "none", physics) for n in sweep]
        yield from _swept(works)


def _swept(works: list[Work]) -> Iterator[Row]:
    """All sizes compile at once, so only as many are taken as fit the memory together. None is timed until then."""
    first, task = works[0], load_task(works[0].task, physics=works[0].physics)
    each = lane_bytes(task, first.learner, first.steps, padded_width(task))
    totals = itertools.accumulate(each * work.lanes for work in works)
    fitting = [work for work, total in zip(works, totals, strict=True) if total <= usable_bytes(task)]
    with concurrent.futures.ThreadPoolExecutor(len(works)) as compilers:
        readies = list(compilers.map(compiled, fitting, list(map(laid_out, fitting))))
    for ready in readies:
        ready.training.finish()
        yield row_of(ready)
    for work in works[len(fitting) :]:
        yield {"name": work.name, "unmeasured": "unmeasured, since it does not fit this device's memory"}


def _parity() -> Row:
    """One step on each engine, from the states that 20 random steps reach."""
    native, mjx = (load_task("ant", physics=physics) for physics in ("native", "mjx"))
    keys, active = jax.random.split(jax.random.key(0), _WORLDS), jnp.ones(_WORLDS, bool)
    *before, last = native.interface.actions.sample(keys[0], (21, _WORLDS))
    physics, step = native.simulator.reset(keys, active), jax.jit(native.simulator.step)
    for actions in before:
        physics = step(physics, actions, keys, active)
    starts = Start({"qpos": physics.state.qpos, "qvel": physics.state.qvel}, {}, physics.state.extra)
    placed = jax.jit(mjx.simulator.place)(starts, active)  # type: ignore[attr-defined]
    ours = jax.jit(mjx.simulator.step)(placed, last, keys, active)
    errors = np.abs(ours.state.qpos - step(physics, last, keys, active).state.qpos).max(axis=1)
    return {"name": "MJX against MuJoCo", "median_error": float(np.median(errors)), "worst_error": float(errors.max())}


def _search_rows(budget: str) -> Iterator[Row]:
    result = search(task="ant", budget=budget)
    with read_ledger(result.out) as ledger:
        entries, ends = ledger.entries(), ledger.metadata("wave_ends")
    for wave, seconds in enumerate(ends):
        best = ranked([entry for entry in entries if entry.wave <= wave])[0]
        yield {"name": f"leader of wave {wave + 1}", "minutes": seconds / 60, "steps": best.steps, "metres": best.score}
    assert result.outcome
    yield {
        "name": f"champion at budget={budget}, held out",
        "minutes": result.cost["wall_s"] / 60,
        "metres": result.outcome["mean"],
        "on_native_MuJoCo": (result.native_outcome or result.outcome)["mean"],
        "compile_share": result.cost["compile_s"] / result.cost["wall_s"],
    }
