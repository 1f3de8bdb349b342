"""Native MuJoCo inside a jitted step: `mujoco.batch` behind a stateless callback.

JAX may repeat or drop a callback, so the carry holds each world's whole float64 integration state,
bit-cast to uint32. Rounding it to float32 would leave the reference trajectory within 50 steps.
"""

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import mujoco
import mujoco.batch
import numpy as np
import psutil
from jax.experimental.buffer_callback import buffer_callback

from farl_jax.tasks.batching import on_cpu
from farl_jax.tasks.dynamics import Mujoco, Physics, Sim, Start

_STATE = mujoco.mjtState.mjSTATE_INTEGRATION
_MASSES = {"body_mass", "body_inertia", "body_ipos", "dof_armature"}
# MuJoCo answers these by resetting the world, which must not pass for a step.
_DIVERGED = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC")]


def usable_cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1


class Hidden(NamedTuple):
    """Each world's integration state, and its episode's values for fields of the model."""

    rows: Any
    edits: dict[str, Any]


class NativeSimulator:
    def __init__(self, dynamics: Mujoco) -> None:
        self.dynamics, self._model = dynamics, copy.copy(dynamics.model)
        for name in jax.eval_shape(dynamics.start, jax.random.key(0)).model:
            if name in ("site_pos", "site_quat", "body_ipos"):  # else a compiler's shortcut ignores the change
                getattr(self._model, f"{name[:4]}_sameframe")[:] = 0
        self._initial = np.empty(mujoco.mj_stateSize(self._model, _STATE))
        mujoco.mj_getState(self._model, dynamics.initial or mujoco.MjData(self._model), self._initial, _STATE)
        # The state and what is read of it are held by the batch, by the carry, and on their way between the two.
        data = mujoco.MjData(self._model)
        self.bytes_per_env = 4 * (self._initial.nbytes + sum(getattr(data, name).nbytes for name in dynamics.read))
        self._idle: dict[tuple[int, int], list[Any]] = {}

    def reset(self, keys: jax.Array, active: jax.Array) -> Physics:
        return self.place(jax.vmap(self.dynamics.start)(keys), active)

    def place(self, starts: Start, active: jax.Array) -> Physics:
        sim, rows = self._call(self._place_on_host, active, starts.data, starts.model)
        return Physics(sim._replace(extra=starts.extra), Hidden(rows, dict(starts.model)))

    def step(self, physics: Physics, actions: jax.Array, keys: jax.Array, active: jax.Array) -> Physics:
        inputs = jax.vmap(self.dynamics.inputs)(physics.state, actions)
        sim, rows = self._call(self._step_on_host, active, physics.hidden, inputs)
        sim = jax.vmap(self.dynamics.followed)(physics.state, actions, sim, keys)
        return Physics(sim, physics.hidden._replace(rows=rows))

    def _place_on_host(self, batch: Any, active: np.ndarray, data: Any, edits: Any) -> tuple[Sim, np.ndarray]:
        load(batch, active, self._initial, data, edits)
        stage = mujoco.mjtStage.mjSTAGE_ACC if self.dynamics.sensors else mujoco.mjtStage.mjSTAGE_POS
        return self._run(batch, active, lambda ids: batch.forward(ids, stage=stage))

    def _step_on_host(self, batch: Any, active: np.ndarray, hidden: Hidden, inputs: Any) -> tuple[Sim, np.ndarray]:
        dynamics = self.dynamics
        move = inputs.pop("mocap_step", None)
        load(batch, active, np.ascontiguousarray(hidden.rows).view(np.float64), inputs, hidden.edits)
        if move is not None:
            batch.mocap_pos = np.clip(batch.mocap_pos + move, *dynamics.mocap_bounds)
        if dynamics.scaled:  # here, in float64, as the reference environments do it
            low, high = self._model.actuator_ctrlrange.T
            batch.ctrl = (low + high) / 2 + batch.ctrl * (0.5 * (high - low))
        return self._run(batch, active, lambda ids: batch.step(ids, dynamics.substeps, _last_stage(dynamics)))

    def _run(self, batch: Any, active: np.ndarray, call: Callable[[np.ndarray], None]) -> tuple[Sim, np.ndarray]:
        batch.warning[:] = 0
        with contextlib.suppress(mujoco.batch.SimulationError):  # read from `status` below
            call(np.flatnonzero(active))
        sim, rows = self._read(batch)
        if (failed := active & ((batch.status != 0) | batch.warning[:, _DIVERGED, 1].any(axis=1))).any():
            for values in jax.tree.leaves(sim):
                values[failed] = np.nan
        return sim, rows

    def _read(self, batch: Any) -> tuple[Sim, np.ndarray]:
        sim = Sim(**{name: batch.bind(name).astype(np.float32) for name in self.dynamics.read})
        return sim, batch.state.copy().view(np.uint32)

    def _call(self, function: Callable[..., Any], active: jax.Array, *trees: Any) -> tuple[Sim, jax.Array]:
        threads = min(len(active), max(1, usable_cores() // max(1, jax.sharding.get_abstract_mesh().size)))

        def on_host(*values: Any) -> Any:
            with self._borrowed(len(active), threads) as batch:
                return function(batch, *jax.tree.map(np.asarray, values))

        with self._borrowed(len(active), threads) as batch:
            shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), self._read(batch))
        if not on_cpu():
            return jax.pure_callback(on_host, shapes, active, *trees)

        def in_place(context: Any, out: Any, *values: Any) -> None:
            jax.tree.map(lambda buffer, result: np.copyto(np.asarray(buffer), result), out, on_host(*values))

        # `pure_callback` first makes a JAX array of each argument, which takes as long as a small model's step.
        return buffer_callback(in_place, shapes)(active, *trees)

    @contextlib.contextmanager
    def _borrowed(self, worlds: int, threads: int) -> Iterator[Any]:
        """Devices call at the same time, and each needs a batch of its own."""
        idle = self._idle.setdefault((worlds, threads), [])
        try:
            batch = idle.pop()
        except IndexError:
            self._read(batch := mujoco.batch.Batch(self._model, worlds, threads))  # which binds the fields
        yield batch
        idle.append(batch)


def load(batch: Any, active: np.ndarray, rows: np.ndarray, data: Mapping[str, Any], edits: Mapping[str, Any]) -> None:
    batch.state[:] = rows
    for name, values in data.items():
        setattr(batch, name, values)
    changed = np.zeros(len(active), bool)
    for name, values in edits.items():
        original, held = getattr(batch.model, name), batch.expand(name)
        new = active & (held.astype(np.float32) != values).reshape(len(active), -1).any(axis=1)
        held[new] = np.where(values[new] == original.astype(np.float32), original, values[new])
        changed |= new
    if changed.any() and _MASSES & edits.keys():  # MuJoCo takes a simple body's inertia from these constants
        batch.set_const(np.flatnonzero(changed))


def _last_stage(dynamics: Mujoco) -> Any:
    if not dynamics.current:
        return mujoco.mjtStage.mjSTAGE_NONE
    return mujoco.mjtStage.mjSTAGE_VEL if dynamics.sensors else mujoco.mjtStage.mjSTAGE_POS
