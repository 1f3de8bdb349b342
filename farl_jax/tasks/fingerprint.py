"""Identifies functions by what they compute, so that a resumed run can detect that a task or program has changed.

This is for Python objects, which have no file to take a digest of.
"""

import dataclasses
import hashlib
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from farl_jax.tasks.dynamics import Functions, Mujoco
from farl_jax.tasks.task import LoadedTask, score_after_end


def fingerprint(function: Callable[..., Any], *example: Any) -> str:
    """Return a digest of a function's StableHLO, which includes the constants that the function closes over."""
    text = jax.jit(function).lower(*example).as_text()
    # A host callback is named by its address, which differs from process to process.
    return hashlib.sha256(re.sub(r'backend_config = "\d+"|dense<\d{12,}>', "", text).encode()).hexdigest()[:12]


def task_fingerprint(task: LoadedTask) -> str:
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
