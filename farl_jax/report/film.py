"""A MuJoCo episode as an animated image, where OpenGL is at hand."""

import copy
import ctypes.util
import functools
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from farl_jax.tasks.dynamics import Mujoco, Physics
from farl_jax.tasks.rollouts import Stream, numbered_keys, step_keys, stream_key
from farl_jax.tasks.task import LoadedTask

_SECONDS, _RATE = 6.0, 12  # of the episode's start that are shown, and the most frames a second
_TIME_LIMIT = 60


def backend() -> str | None:
    """The value of MUJOCO_GL to try."""
    if chosen := os.environ.get("MUJOCO_GL"):
        return None if chosen == "disable" else chosen
    if sys.platform != "linux" or os.environ.get("DISPLAY"):
        return "glfw" if sys.platform == "linux" else "cgl"
    return next((name.lower() for name in ("OSMesa", "EGL") if ctypes.util.find_library(name)), None)


def film(task: LoadedTask, seed: int, actions: np.ndarray, warn: Callable[[str], None]) -> bytes | None:
    """The first held-out episode's `actions` again, on the engine that they were taken on. None if nothing renders.

    A driver that fails can take its process with it, so the frames are drawn in another.
    """
    dynamics = task.definition.dynamics
    if not (isinstance(dynamics, Mujoco) and (chosen := backend())):
        return None
    model, seconds = copy.copy(dynamics.model), dynamics.substeps * dynamics.model.opt.timestep
    actions, stride = actions[: max(1, round(_SECONDS / seconds))], math.ceil(1 / _RATE / seconds)
    edits, poses = jax.device_get(_replayed(task, stream_key(seed, Stream.HELD_OUT), actions))
    for name, values in edits.items():
        getattr(model, name)[:] = values[0]
    model.site_sameframe[:] = 0  # else a compiler's shortcut ignores a site that has been moved
    with tempfile.TemporaryDirectory() as folder:
        mujoco.mj_saveModel(model, os.fspath(Path(folder, "model.mjb")))
        qpos, mocap = (x[::stride, 0] for x in poses)
        np.savez(Path(folder, "poses.npz"), qpos=qpos, mocap_pos=mocap, seconds=stride * seconds)
        line = [sys.executable, "-P", str(Path(__file__).with_name("renderer.py")), folder]
        try:
            subprocess.run(
                line, env=os.environ | {"MUJOCO_GL": chosen}, capture_output=True, timeout=_TIME_LIMIT, check=True
            )
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
            cause = (error.stderr or b"").decode(errors="replace").strip().rpartition("\n")[2] or error
            warn(f"MUJOCO_GL={chosen} cannot render, so the report plots the episode instead: {cause}")
            return None
        return Path(folder, "film.webp").read_bytes()


@functools.partial(jax.jit, static_argnums=0)
def _replayed(task: LoadedTask, key: jax.Array, actions: jax.Array) -> Any:
    keys, active = numbered_keys(key, 1), jnp.ones(1, bool)

    def step(physics: Physics, now: tuple[jax.Array, jax.Array]) -> tuple[Physics, Any]:
        after = task.simulator.step(physics, now[1][None], step_keys(keys, now[0])[:, 1], active)
        return after, (physics.state.qpos, physics.state.mocap_pos)

    first = task.simulator.reset(keys, active)
    return first.hidden.edits, jax.lax.scan(step, first, (jnp.arange(len(actions)), actions))[1]
