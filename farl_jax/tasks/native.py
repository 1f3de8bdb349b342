"""Native MuJoCo inside a jitted step: `mujoco.batch` behind a stateless callback.

JAX may repeat or drop a callback, so the carry holds each world's whole float64 integration state,
bit-cast to uint32. Rounding it to float32 would leave the reference trajectory within 50 steps.
"""

import contextlib
import threading
from collections.abc import Callable
from typing import Any

import jax
import mujoco
import mujoco.batch
import numpy as np
import psutil

from farl_jax.tasks.dynamics import Mujoco, Physics, Sim

# MuJoCo answers these by resetting the world, which must not pass for a step.
_DIVERGED = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC")]


def usable_cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1


class NativeSimulator:
    def __init__(self, dynamics: Mujoco) -> None:
        self.dynamics = dynamics
        self._batches: dict[int, Any] = {}
        self._lock = threading.Lock()

    def reset(self, keys: jax.Array, active: jax.Array) -> Physics:
        return self._call(self._reset_on_host, active, *jax.vmap(self.dynamics.reset)(keys))

    def step(self, physics: Physics, actions: jax.Array, keys: jax.Array, active: jax.Array) -> Physics:
        return self._call(self._step_on_host, active, physics.hidden, actions)

    def _reset_on_host(self, active: np.ndarray, qpos: np.ndarray, qvel: np.ndarray) -> Physics:
        batch, ids = self._batch(len(active)), np.flatnonzero(active)
        batch.reset(ids, stage=mujoco.mjtStage.mjSTAGE_NONE)
        batch.qpos, batch.qvel = qpos, qvel
        batch.forward(ids, stage=mujoco.mjtStage.mjSTAGE_POS)
        return _read(batch)

    def _step_on_host(self, active: np.ndarray, rows: np.ndarray, controls: np.ndarray) -> Physics:
        batch = self._batch(len(active))
        batch.state[:] = np.ascontiguousarray(rows).view(np.float64)
        batch.ctrl = controls
        batch.warning[:] = 0
        with contextlib.suppress(mujoco.batch.SimulationError):  # read from `status` below
            batch.step(np.flatnonzero(active), nstep=self.dynamics.substeps)
        physics = _read(batch)
        failed = (batch.status != 0) | batch.warning[:, _DIVERGED, 1].any(axis=1)
        for values in physics.state:
            values[failed & active] = np.nan
        return physics

    def _batch(self, worlds: int) -> Any:
        if worlds not in self._batches:
            batch = mujoco.batch.Batch(self.dynamics.model, worlds, min(worlds, usable_cores()))
            for name in Sim._fields:
                batch.bind(name)
            self._batches[worlds] = batch
        return self._batches[worlds]

    def _call(self, function: Callable[..., Physics], active: jax.Array, *arrays: jax.Array) -> Physics:
        def on_host(*values: Any) -> Physics:
            with self._lock:
                return function(*map(np.asarray, values))

        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), _read(self._batch(len(active))))
        return jax.pure_callback(on_host, shapes, active, *arrays)


def _read(batch: Any) -> Physics:
    sim = Sim(*(batch.bind(name).astype(np.float32) for name in Sim._fields))
    return Physics(sim, batch.state.copy().view(np.uint32))
