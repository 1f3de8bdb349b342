"""Runs native MuJoCo from inside a jitted step, through a stateless host callback to `mujoco.batch`.

JAX may repeat or drop a callback, so no state is trusted to stay on the host. Each environment's whole float64
integration state travels in `Physics`, bit-cast to uint32. If it were rounded to float32, the trajectory would depart
from the reference environment's within 50 steps.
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
from farl_jax.tasks.mujoco_log import disable_default_log_file

disable_default_log_file()

_STATE = mujoco.mjtState.mjSTATE_INTEGRATION
# A change to one of these model fields requires MuJoCo's derived constants to be recomputed.
_MASS_FIELDS = {"body_mass", "body_inertia", "body_ipos", "dof_armature"}
# After one of these warnings MuJoCo resets the simulation, which must not be mistaken for a valid step.
_DIVERGENCE_WARNINGS = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC")]


def usable_cores() -> int:
    """Return the number of CPU cores on which this process may run."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1


class Hidden(NamedTuple):
    """The part of `Physics` that only this simulator reads.

    Attributes:
        rows: Each environment's float64 integration state as uint32, of shape [envs, 2 * state size].
        edits: The values that each environment's episode gives to fields of the model, by name.
    """

    rows: Any
    edits: dict[str, Any]


class NativeSimulator:
    """The `Simulator` for native MuJoCo. It skips inactive environments, and returns NaN for those that diverge."""

    def __init__(self, dynamics: Mujoco) -> None:
        self.dynamics, self._model = dynamics, copy.copy(dynamics.model)
        for name in jax.eval_shape(dynamics.start, jax.random.key(0)).model:
            # MuJoCo's compiler flags frames that equal their body's, and a change to a flagged frame is ignored.
            if name in ("site_pos", "site_quat", "body_ipos"):
                getattr(self._model, f"{name[:4]}_sameframe")[:] = 0
        self._initial = np.empty(mujoco.mj_stateSize(self._model, _STATE))
        mujoco.mj_getState(self._model, dynamics.initial or mujoco.MjData(self._model), self._initial, _STATE)
        # The factor counts copies of the state and its `Sim`: in the batch, in `Physics`, and in transit between them.
        data = mujoco.MjData(self._model)
        self.bytes_per_env = 4 * (self._initial.nbytes + sum(getattr(data, name).nbytes for name in dynamics.read))
        self._idle_batches: dict[tuple[int, int], list[Any]] = {}

    def reset(self, keys: jax.Array, active: jax.Array) -> Physics:
        return self.place(jax.vmap(self.dynamics.start)(keys), active)

    def place(self, starts: Start, active: jax.Array) -> Physics:
        """Return environments that begin at a given batch of `starts`."""
        sim, rows = self._call(self._place_on_host, active, starts.data, starts.model)
        return Physics(self.dynamics.begun(sim, starts), Hidden(rows, dict(starts.model)))

    def step(self, physics: Physics, actions: jax.Array, keys: jax.Array, active: jax.Array) -> Physics:
        inputs = jax.vmap(self.dynamics.inputs)(physics.state, actions)
        sim, rows = self._call(self._step_on_host, active, physics.hidden, inputs)
        sim = jax.vmap(self.dynamics.followed)(physics.state, actions, sim, keys)
        return Physics(sim, physics.hidden._replace(rows=rows))

    def _place_on_host(self, batch: Any, active: np.ndarray, data: Any, edits: Any) -> tuple[Sim, np.ndarray]:
        load_batch(batch, active, self._initial, data, edits)
        stage = mujoco.mjtStage.mjSTAGE_ACC if self.dynamics.sensors else mujoco.mjtStage.mjSTAGE_POS
        return self._run(batch, active, lambda ids: batch.forward(ids, stage=stage))

    def _step_on_host(self, batch: Any, active: np.ndarray, hidden: Hidden, inputs: Any) -> tuple[Sim, np.ndarray]:
        dynamics = self.dynamics
        mocap_step = inputs.pop("mocap_step", None)
        load_batch(batch, active, np.ascontiguousarray(hidden.rows).view(np.float64), inputs, hidden.edits)
        if mocap_step is not None:
            batch.mocap_pos = np.clip(batch.mocap_pos + mocap_step, *dynamics.mocap_bounds)
        if dynamics.scaled:  # The scaling is done here, in float64, to match the reference environments.
            low, high = self._model.actuator_ctrlrange.T
            batch.ctrl = (low + high) / 2 + batch.ctrl * (0.5 * (high - low))
        return self._run(batch, active, lambda ids: batch.step(ids, dynamics.substeps, _last_stage(dynamics)))

    def _run(self, batch: Any, active: np.ndarray, call: Callable[[np.ndarray], None]) -> tuple[Sim, np.ndarray]:
        """Run `call` on the active environments' indices, and read the results. A failed environment's `Sim` is NaN."""
        batch.warning[:] = 0
        with contextlib.suppress(mujoco.batch.SimulationError):  # Failures are read from `batch.status` below.
            call(np.flatnonzero(active))
        sim, rows = self._read(batch)
        if (failed := active & ((batch.status != 0) | batch.warning[:, _DIVERGENCE_WARNINGS, 1].any(axis=1))).any():
            for values in jax.tree.leaves(sim):
                values[failed] = np.nan
        return sim, rows

    def _read(self, batch: Any) -> tuple[Sim, np.ndarray]:
        """Copy out the batch's float32 `Sim`, and its integration states as uint32."""
        sim = Sim(**{name: batch.bind(name).astype(np.float32) for name in self.dynamics.read})
        return sim, batch.state.copy().view(np.uint32)

    def _call(self, function: Callable[..., Any], active: jax.Array, *trees: Any) -> tuple[Sim, jax.Array]:
        """Call `function(batch, active, *trees)` on the host, with NumPy arrays, from inside traced code."""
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
    def _borrowed(self, envs: int, threads: int) -> Iterator[Any]:
        """Lend an idle `Batch` of this size, or a new one. Devices call concurrently, so each needs its own."""
        idle = self._idle_batches.setdefault((envs, threads), [])
        try:
            batch = idle.pop()
        except IndexError:
            self._read(batch := mujoco.batch.Batch(self._model, envs, threads))  # The first read binds the fields.
        yield batch
        idle.append(batch)


def load_batch(
    batch: Any, active: np.ndarray, rows: np.ndarray, data: Mapping[str, Any], edits: Mapping[str, Any]
) -> None:
    """Write integration states, values of `MjData` fields (`data`) and model values (`edits`) into a batch.

    A model entry that equals the original in float32 gets the original's float64 value.
    """
    batch.state[:] = rows
    for name, values in data.items():
        setattr(batch, name, values)
    changed = np.zeros(len(active), bool)
    for name, values in edits.items():
        original, current = getattr(batch.model, name), batch.expand(name)
        differs = active & (current.astype(np.float32) != values).reshape(len(active), -1).any(axis=1)
        current[differs] = np.where(values[differs] == original.astype(np.float32), original, values[differs])
        changed |= differs
    # MuJoCo takes a simple body's inertia from derived constants, so they must be recomputed when a mass changes.
    if changed.any() and _MASS_FIELDS & edits.keys():
        batch.set_const(np.flatnonzero(changed))


def _last_stage(dynamics: Mujoco) -> Any:
    """Return the stage of MuJoCo's pipeline up to which values are recomputed after the last substep."""
    if not dynamics.current:
        return mujoco.mjtStage.mjSTAGE_NONE
    return mujoco.mjtStage.mjSTAGE_VEL if dynamics.sensors else mujoco.mjtStage.mjSTAGE_POS
