"""Implements `bench suite=gpu`, which checks correctness, speed and a whole search on a GPU host.

These are its three stages, with the cheapest first. On a CPU they run at a small size.
"""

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
from farl_jax.benchmarks.work import SWEEP_LANES, Row, Workload, build_workload, compile_workload, row_of
from farl_jax.errors import RunError
from farl_jax.population.footprint import lane_bytes, usable_bytes
from farl_jax.population.layout import padded_width
from farl_jax.runs.entries import ranked
from farl_jax.runs.ledger import read_ledger
from farl_jax.tasks.batching import on_cpu
from farl_jax.tasks.dynamics import Start
from farl_jax.tasks.loading import load_task

# How far MJX's qpos may differ from native MuJoCo's after one step. docs/tasks.md has the errors on a CPU.
_TOLERANCES = {"median": 1e-5, "worst": 5e-2}
_PARITY_ENVS = 64  # The number of environments on which the two engines are compared.
_MIN_BALANCED = 0.9  # The fraction of an episode for which the trained cart-pole must stay balanced.
_MAX_NATIVE_LANES = 256  # More lanes of native physics would take minutes on the host's cores.


def accelerator_rows(stage: int | None, peer_python: str) -> Iterator[Row]:
    """Return the rows of one stage (1, 2 or 3), or of all three if `stage` is None."""
    budget = "smoke" if on_cpu() else "gpu_short"
    stages = _check_rows(peer_python), _sweep_rows(budget), _search_rows(budget)
    return stages[stage - 1] if stage else itertools.chain(*stages)


def _check_rows(peer_python: str) -> Iterator[Row]:
    """Run stage 1: train a cart-pole on MJX, compare our speed with rejax's, and compare MJX with native MuJoCo.

    After yielding its rows, it raises `RunError` if the engines disagree or the cart-pole did not learn.
    """
    with tempfile.TemporaryDirectory() as out:
        result = train(task="cartpole", physics="mjx", steps=30_000, seeds=4, batching="parallel", out=out)
    assert result.outcome
    seconds = {key: result.cost[key] for key in ("wall_s", "compile_s")}
    yield {"name": "PPO, cart-pole on MJX, held out", "balanced": result.outcome["mean"], **seconds}
    yield rejax_row(peer_python)
    yield (parity := _parity())
    if any(not parity[f"{name}_error"] < tolerance for name, tolerance in _TOLERANCES.items()):
        raise RunError(f"MJX differs from native MuJoCo on this device: {parity}, where {_TOLERANCES} are allowed")
    if not result.outcome["mean"] >= _MIN_BALANCED:
        raise RunError(
            f"the cart-pole learned to {result.outcome['mean']:.2f} on this device, short of {_MIN_BALANCED}"
        )


def _sweep_rows(budget: str) -> Iterator[Row]:
    """Run stage 2: measure SAC on Ant with more and more lanes, on each physics engine."""
    learner = load_budget(budget, {}, load_task("ant", physics="native").interface).learner("sac")
    learner, steps = learner.replace(warmup=0), 40 * learner.envs * learner.rollout
    for physics in ("native", "mjx", "warp"):
        if physics == "warp" and not importlib.util.find_spec("warp"):
            yield {"name": "SAC, Ant, warp", "unmeasured": "unmeasured, since the `warp` extra is not installed"}
            continue
        sweep = [
            n for n in (SWEEP_LANES[:2] if on_cpu() else SWEEP_LANES) if physics != "native" or n <= _MAX_NATIVE_LANES
        ]
        works = [
            Workload(f"SAC, Ant, {physics}, {n:,} lanes", "ant", learner, n, steps, 0, "none", physics) for n in sweep
        ]
        yield from _measure_sizes(works)


def _measure_sizes(works: list[Workload]) -> Iterator[Row]:
    """Measure one workload at several numbers of lanes, which `works` lists in increasing order.

    All sizes compile concurrently, so only those that fit in device memory together are measured. None is timed until
    all have compiled.
    """
    first, task = works[0], load_task(works[0].task, physics=works[0].physics)
    bytes_per_lane = lane_bytes(task, first.learner, first.steps, padded_width(task))
    totals = itertools.accumulate(bytes_per_lane * work.lanes for work in works)
    fitting = [work for work, total in zip(works, totals, strict=True) if total <= usable_bytes(task)]
    with concurrent.futures.ThreadPoolExecutor(len(works)) as compilers:
        workloads = list(compilers.map(compile_workload, fitting, list(map(build_workload, fitting))))
    for workload in workloads:
        workload.training.finish()
        yield row_of(workload)
    for work in works[len(fitting) :]:
        yield {"name": work.name, "unmeasured": "unmeasured, since it does not fit this device's memory"}


def _parity() -> Row:
    """Compare Ant's qpos after one step of MJX and of native MuJoCo, from the states that 20 random steps reach."""
    native, mjx = (load_task("ant", physics=physics) for physics in ("native", "mjx"))
    keys, active = jax.random.split(jax.random.key(0), _PARITY_ENVS), jnp.ones(_PARITY_ENVS, bool)
    *warm_up_actions, last_actions = native.interface.actions.sample(keys[0], (21, _PARITY_ENVS))
    physics, step = native.simulator.reset(keys, active), jax.jit(native.simulator.step)
    for actions in warm_up_actions:
        physics = step(physics, actions, keys, active)
    starts = Start({"qpos": physics.state.qpos, "qvel": physics.state.qvel}, {}, physics.state.extra)
    mjx_start = jax.jit(mjx.simulator.place)(starts, active)  # type: ignore[attr-defined]
    mjx_result = jax.jit(mjx.simulator.step)(mjx_start, last_actions, keys, active)
    errors = np.abs(mjx_result.state.qpos - step(physics, last_actions, keys, active).state.qpos).max(axis=1)
    return {"name": "MJX against MuJoCo", "median_error": float(np.median(errors)), "worst_error": float(errors.max())}


def _search_rows(budget: str) -> Iterator[Row]:
    """Run stage 3: search on Ant, and yield the best design after each wave, and then the champion's outcome."""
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
