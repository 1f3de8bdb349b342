"""Chooses how many solver iterations a model gets on MJX and Warp, by trying the counts on native MuJoCo.

MuJoCo's defaults are generous because the C engine stops as soon as it has converged. In a batch, MJX runs every
line-search iteration, and as many solver iterations as its slowest environment needs.
"""

import copy
import dataclasses
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from farl_jax.tasks.dynamics import Mujoco, Physics
from farl_jax.tasks.interface import Actions, Box
from farl_jax.tasks.native import NativeSimulator, usable_cores


class SolverCounts(NamedTuple):
    """The limits on the constraint solver's two loops, under their names in `model.opt`."""

    iterations: int
    ls_iterations: int


DEFAULT_COUNTS = SolverCounts(100, 50)
# The candidate counts, from the cheapest to the most accurate. They have nothing to do with a search's ladder.
CANDIDATE_COUNTS = tuple(SolverCounts(*counts) for counts in ((4, 6), (6, 8), (8, 12), (12, 16), (20, 20), (40, 25)))
# The largest error allowed in any joint's velocity after one control step, in m/s or rad/s.
TOLERANCE = 1e-3
# The candidates are tested in this many environments, for this many random steps.
_ENVS, _STEPS = 8, 64


def model_for_mjx(dynamics: Mujoco) -> Any:
    """Return a copy of the task's model, with its `mjx_options` and `mjx_edit` applied."""
    model = copy.copy(dynamics.model)
    for name, value in dynamics.mjx_options.items():
        setattr(model.opt, name, value)
    if dynamics.mjx_edit:
        dynamics.mjx_edit(model)
    return model


def fit_solver(dynamics: Mujoco, actions: Actions | None = None) -> SolverCounts:
    """Return the solver counts that a task should have on MJX or Warp. The same task always gets the same counts.

    It finds the first entry of `CANDIDATE_COUNTS` that stays within `TOLERANCE` of the full solver, and returns the
    entry after it. That margin allows for MJX's float32 line search, and for states that random actions do not reach.
    The model's own counts are returned if no entry is accurate, and a count that the task has set is never changed.

    Args:
        dynamics: The task's model, reset and control.
        actions: The task's actions. Without them, each actuator is driven over its range, and a task that has its own
            `control` function keeps the model's counts.
    """
    model = model_for_mjx(dynamics)
    model_counts = SolverCounts(model.opt.iterations, model.opt.ls_iterations)
    unset, actions = _unset_counts(dynamics, model_counts), actions or _actuator_actions(dynamics)
    if not unset or actions is None or model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_CONSTRAINT):
        return model_counts
    # MJX has no no-slip pass, and solves all constraints together, which takes more iterations than islands do.
    model.opt.noslip_iterations = 0
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_ISLAND)
    try:
        steps = _random_steps(_simulator(dynamics, model, model_counts), actions)
    except (AttributeError, IndexError, TypeError, ValueError):
        return model_counts  # The task breaks its contract, and `interface_of` will say how.
    candidates = [
        model_counts._replace(**{name: getattr(counts, name) for name in unset}) for counts in CANDIDATE_COUNTS
    ]
    for tried, following in itertools.pairwise(candidates):
        if _is_accurate(_simulator(dynamics, model, tried), steps):
            return following
    return model_counts


def _unset_counts(dynamics: Mujoco, model_counts: SolverCounts) -> list[str]:
    """Return the names of the counts that the model, `mjx_options` and `mjx_edit` all leave at MuJoCo's default."""
    names = [name for name in model_counts._fields if getattr(model_counts, name) == getattr(DEFAULT_COUNTS, name)]
    if not names:
        return []
    # An option or an edit may set a count to the default on purpose. To detect that, apply them to a copy of the model
    # that is marked with other counts, and see which marks survive.
    marked = copy.copy(dynamics.model)
    marked.opt.iterations, marked.opt.ls_iterations = (count + 1 for count in DEFAULT_COUNTS)
    marked = model_for_mjx(dataclasses.replace(dynamics, model=marked))
    return [name for name in names if getattr(marked.opt, name) == getattr(DEFAULT_COUNTS, name) + 1]


def _actuator_actions(dynamics: Mujoco) -> Box | None:
    """Return actions that span each actuator's range, or None if the task's actions are not its controls."""
    if dynamics.control:
        return None
    model = dynamics.model
    has_range = model.actuator_ctrllimited.astype(bool) & (not dynamics.scaled)
    low, high = np.where(has_range[:, None], model.actuator_ctrlrange, [-1.0, 1.0]).T
    return Box(tuple(map(str, range(model.nu))), tuple(low), tuple(high))


class _HostSimulator(NativeSimulator):
    """Native MuJoCo outside `jit`. It is called directly, so no step is compiled."""

    def _call(self, function: Callable[..., Any], active: jax.Array, *trees: Any) -> Any:
        with self._borrowed(len(active), min(len(active), usable_cores())) as batch:
            return function(batch, *jax.tree.map(np.asarray, (active, *trees)))


def _simulator(dynamics: Mujoco, model: Any, counts: SolverCounts) -> _HostSimulator:
    model = copy.copy(model)
    model.opt.iterations, model.opt.ls_iterations = counts
    return _HostSimulator(dataclasses.replace(dynamics, model=model))


class _Step(NamedTuple):
    """One control step of a batch of environments, with the velocities that the full solver gave."""

    before: Physics
    action: jax.Array
    keys: jax.Array
    active: Any
    qvel: Any


def _random_steps(simulator: _HostSimulator, actions: Actions) -> list[_Step]:
    """Take random actions from the task's own starts. An environment that diverges is left out from that step on."""
    rng = np.random.default_rng(0)  # JAX's generator would take longer to compile than the whole fit takes to run.

    def new_keys() -> jax.Array:
        key_data = jnp.asarray(rng.integers(2**32, size=(_ENVS, 2), dtype=np.uint32))
        return jax.random.wrap_key_data(key_data, impl="threefry2x32")

    random_actions: np.ndarray
    if isinstance(actions, Box):
        random_actions = rng.uniform(actions.low, actions.high, (_STEPS, _ENVS, actions.size)).astype(np.float32)
    else:
        random_actions = rng.integers(actions.size, size=(_STEPS, _ENVS), dtype=np.int32)
    starts = jax.jit(jax.vmap(simulator.dynamics.start))(new_keys())
    active: Any = np.ones(_ENVS, bool)
    physics, steps = simulator.place(starts, active), []
    for action in map(jnp.asarray, random_actions):
        keys = new_keys()
        after = simulator.step(physics, action, keys, active)
        active = active & np.isfinite(after.state.qvel).all(axis=1)
        if not active.any():
            break
        steps.append(_Step(physics, action, keys, active, np.asarray(after.state.qvel)))
        physics = after
    return steps


def _is_accurate(simulator: _HostSimulator, steps: list[_Step]) -> bool:
    """Tell whether the simulator reproduces the velocities of every step within `TOLERANCE`."""

    def reproduces(step: _Step) -> bool:
        qvel = np.asarray(simulator.step(step.before, step.action, step.keys, step.active).state.qvel)
        return bool((np.abs(qvel - step.qvel)[step.active] <= TOLERANCE).all())

    return bool(steps) and all(map(reproduces, steps))
