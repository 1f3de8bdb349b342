"""Renders a champion's MuJoCo episode as an animated image for the report, if OpenGL is available.

It replays the episode's actions to recover the poses, and runs `renderer.py` to draw them.
"""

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

# The film shows the first `_FILM_SECONDS` of the episode, with at most `_MAX_FPS` frames per second.
_FILM_SECONDS, _MAX_FPS = 6.0, 12
_RENDER_TIMEOUT_SECONDS = 60


def backend() -> str | None:
    """Return the OpenGL backend to try, as a value of MUJOCO_GL, or None if there is none or it is disabled."""
    if chosen := os.environ.get("MUJOCO_GL"):
        return None if chosen == "disable" else chosen
    if sys.platform != "linux" or os.environ.get("DISPLAY"):
        return "glfw" if sys.platform == "linux" else "cgl"
    return next((name.lower() for name in ("OSMesa", "EGL") if ctypes.util.find_library(name)), None)


def can_film(task: LoadedTask) -> bool:
    """Tell whether a task is MuJoCo's and there is an OpenGL backend to try."""
    return isinstance(task.definition.dynamics, Mujoco) and backend() is not None


def film(
    task: LoadedTask,
    seed: int,
    actions: np.ndarray,
    warn: Callable[[str], None],
    stream: Stream = Stream.HELD_OUT,
    episode: int = 0,
    times: np.ndarray | None = None,
) -> bytes | None:
    """Replay an episode, by default the first held-out one, and return it as an animated WebP image.

    The frames are drawn in a subprocess, because a failing graphics driver can crash its process.

    Args:
        task: The task, on the physics engine that the episode ran on.
        seed: The run's seed, which determines the episode's initial state.
        actions: The episode's actions, of shape [steps, ...].
        warn: Called with a message if rendering fails.
        stream: The seed's random stream that the episode is from.
        episode: The episode's number in that stream.
        times: The steps to draw. By default the film shows the episode's start in real time.

    Returns:
        The image's bytes, or None if the task is not MuJoCo's, there is no backend, or rendering fails.
    """
    dynamics = task.definition.dynamics
    if not (isinstance(dynamics, Mujoco) and (gl_backend := backend())):
        return None
    model, step_seconds = copy.copy(dynamics.model), dynamics.substeps * dynamics.model.opt.timestep
    stride = math.ceil(1 / _MAX_FPS / step_seconds)
    if times is None:
        actions = actions[: max(1, round(_FILM_SECONDS / step_seconds))]
        times = np.arange(0, len(actions), stride)
    edits, poses = jax.device_get(_replayed(task, numbered_keys(stream_key(seed, stream), episode + 1)[-1:], actions))
    for name, values in edits.items():
        getattr(model, name)[:] = values[0]
    model.site_sameframe[:] = 0  # Otherwise a shortcut of MuJoCo's compiler ignores a site that has been moved.
    with tempfile.TemporaryDirectory() as folder:
        mujoco.mj_saveModel(model, os.fspath(Path(folder, "model.mjb")))
        qpos, mocap = (x[times, 0] for x in poses)
        np.savez(Path(folder, "poses.npz"), qpos=qpos, mocap_pos=mocap, seconds=stride * step_seconds)
        command = [sys.executable, "-P", str(Path(__file__).with_name("renderer.py")), folder]
        try:
            subprocess.run(
                command,
                env=os.environ | {"MUJOCO_GL": gl_backend},
                capture_output=True,
                timeout=_RENDER_TIMEOUT_SECONDS,
                check=True,
            )
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
            cause = (error.stderr or b"").decode(errors="replace").strip().rpartition("\n")[2] or error
            warn(f"MUJOCO_GL={gl_backend} cannot render, so there is no film: {cause}")
            return None
        return Path(folder, "film.webp").read_bytes()


@functools.partial(jax.jit, static_argnums=0)
def _replayed(task: LoadedTask, keys: jax.Array, actions: jax.Array) -> Any:
    """Replay the episode with the one of `keys`, and return its edits to the model and each step's (qpos, mocap_pos).

    The poses have the leading axes [steps, 1], and the edits have a leading axis of size 1.
    """
    active = jnp.ones(1, bool)

    def step(physics: Physics, t_and_action: tuple[jax.Array, jax.Array]) -> tuple[Physics, Any]:
        next_physics = task.simulator.step(
            physics, t_and_action[1][None], step_keys(keys, t_and_action[0])[:, 1], active
        )
        return next_physics, (physics.state.qpos, physics.state.mocap_pos)

    initial = task.simulator.reset(keys, active)
    return initial.hidden.edits, jax.lax.scan(step, initial, (jnp.arange(len(actions)), actions))[1]
