"""Takes the digests whose form is fixed by stored runs: that of a program's function, and a task's in run format 1.

A task's full identity is in `identity.py`.
"""

import dataclasses
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.tasks.dynamics import Functions, Mujoco
from farl_jax.tasks.evaluator import Evaluator
from farl_jax.tasks.sources import Source, digest_of
from farl_jax.tasks.task import LoadedTask, Task, score_after_end

# These are the only arrays of an `MjModel` that enter a digest of format 1.
_MODEL_ARRAYS = (
    *("body_pos", "body_quat", "body_mass", "body_inertia", "jnt_axis", "jnt_range", "dof_damping"),
    *("geom_pos", "geom_size", "geom_friction", "site_pos", "actuator_gear", "actuator_ctrlrange"),
)


def fingerprint(function: Callable[..., Any], *example: Any) -> str:
    """Return a digest of a function's StableHLO, which includes the constants that the function closes over."""
    text = jax.jit(function).lower(*example).as_text()
    # A host callback is named by its address, which differs from process to process.
    return digest_of(re.sub(r'backend_config = "\d+"|dense<\d{12,}>', "", text).encode())


def format1_digest(
    task: LoadedTask,
    origin: Source | str | Task,
    is_builtin: bool,
    evaluator: Source | Evaluator | None,
    goal: str | None,
) -> str:
    """Return the digest that a run of format 1 stored for a task.

    Args:
        task: The loaded task.
        origin: Its file, its `LIBRARY:ID` or its `Task`.
        is_builtin: Whether that file is a built-in task's.
        evaluator: What replaced its evaluator, if anything did.
        goal: What replaced its goal, if anything did.

    Returns:
        Twelve hexadecimal digits.
    """
    parts: list[Any] = [origin.digest] if isinstance(origin, Source) else [origin] if isinstance(origin, str) else []
    parts += [] if is_builtin else model_values(task.definition.dynamics)
    parts += [evaluator.digest] if isinstance(evaluator, Source) else []
    parts += [goal] if goal else []
    # Runs of format 1 had a Playground robot without its privileged state and its randomiser, which is another task.
    parts += ["privileged"] if isinstance(origin, str) and task.interface.visible < task.interface.size else []
    if isinstance(origin, Task) or isinstance(evaluator, Evaluator):
        parts.append(_task_fingerprint(task))
    return origin.digest if len(parts) == 1 and isinstance(origin, Source) else digest_of(repr(parts).encode())


def model_values(dynamics: Any) -> list[Any]:
    """Return the values of a MuJoCo model that enter a digest of format 1. Other dynamics give an empty list."""
    arrays = _MODEL_ARRAYS if isinstance(dynamics, Mujoco) else ()
    return [np.round(getattr(dynamics.model, array), 9).tolist() for array in arrays]


def _task_fingerprint(task: LoadedTask) -> str:
    """Return text that changes with the task's description, its functions, its evaluator and its physics settings."""
    definition, dynamics = task.definition, task.definition.dynamics

    def first_step(key: jax.Array, state: Any, action: jax.Array) -> Any:
        results = [definition.observe(state), definition.feedback(state, action, state)]
        if definition.score_after_end is not None:
            results.append(score_after_end(definition, state, action, state))
        if isinstance(dynamics, Functions):
            results += [dynamics.reset(key), dynamics.step(state, action, key)]
        elif isinstance(dynamics, Mujoco):
            results += [
                dynamics.start(key),
                dynamics.inputs(state, action),
                dynamics.followed(state, action, state, key),
            ]
        return jax.tree.leaves(results)

    key = jax.random.key(0)
    state = jax.eval_shape(
        lambda: jax.tree.map(lambda x: x[0], task.simulator.reset(key[None], jnp.ones(1, bool)).state)
    )
    description = [
        definition.goal,
        definition.outcome,
        definition.horizon,
        definition.total,
        dict(definition.milestones),
    ]
    settings = _mujoco_settings(dynamics) if isinstance(dynamics, Mujoco) else []
    function_digest = fingerprint(first_step, key, state, definition.actions.zero())
    return repr([*description, *settings, dataclasses.asdict(task.interface), function_digest])


def _mujoco_settings(dynamics: Mujoco) -> list[Any]:
    """Return what decides a MuJoCo task's physics besides its functions and its model's arrays."""
    options, initial = dynamics.model.opt, dynamics.initial
    start = [initial.qpos.tolist(), initial.qvel.tolist()] if initial else []
    flags = [dynamics.substeps, dynamics.scaled, dynamics.current, dynamics.mocap_bounds, dict(dynamics.mjx_options)]
    return [*flags, *start, options.timestep, options.gravity.tolist(), int(options.integrator)]
