"""`bench suite=gpu`: MJX's parity, the lane sweep and a short search, all on Ant. A CPU runs it at a small size."""

import concurrent.futures
import dataclasses
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.cli.bench.work import SWEEP, Row, Work, compiled, laid_out, row_of, trained
from farl_jax.cli.search import search
from farl_jax.cli.settings import budget_learner, load_budget
from farl_jax.errors import RunError
from farl_jax.learners import SAC
from farl_jax.runs.entries import ranked
from farl_jax.runs.ledger import read_ledger
from farl_jax.tasks.dynamics import Start
from farl_jax.tasks.loading import load_task

_TOLERANCES = {"median": 1e-5, "worst": 5e-2}  # of qpos after one step; docs/tasks.md has a CPU's errors
_WORLDS = 64


def accelerator_rows() -> Iterator[Row]:
    budget, sweep = ("smoke", SWEEP[:2]) if jax.default_backend() == "cpu" else ("gpu_short", SWEEP)
    learner = budget_learner(load_budget(budget, {}, load_task("ant").interface), "sac")
    assert isinstance(learner, SAC)
    learner, steps = dataclasses.replace(learner, warmup=0), 40 * learner.envs * learner.rollout
    works = [Work(f"SAC, Ant, {lanes:,} lanes", "ant", learner, lanes, steps) for lanes in sweep]
    with concurrent.futures.ThreadPoolExecutor(len(works)) as compilers:  # nothing is timed until all are done
        compiling = [compilers.submit(compiled, work, laid_out(work)) for work in works]
        yield (parity := _parity())
    if any(not parity[f"{name}_error"] < most for name, most in _TOLERANCES.items()):
        raise RunError(f"MJX strays from native MuJoCo on this device: {parity}, where {_TOLERANCES} are allowed")
    for ready in (future.result() for future in compiling):
        yield row_of(ready, trained(ready)[1])
    yield from _search_rows(budget)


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
        entries, ends = ledger.entries(), ledger.fact("wave_ends")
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
