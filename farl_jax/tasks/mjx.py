"""Runs a MuJoCo task on MJX, entirely on the device and with no host callback."""

import contextlib
import io
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from farl_jax.errors import UserError
from farl_jax.tasks.batching import vmap_envs
from farl_jax.tasks.dynamics import PRECISION, Mujoco, Physics, Sim, Start
from farl_jax.tasks.interface import Actions
from farl_jax.tasks.solver import SolverCounts, fit_solver, model_for_mjx

with contextlib.redirect_stdout(io.StringIO()):  # The import prints two lines if Warp is not installed.
    from mujoco import mjx
    from mujoco.mjx import warp as mjx_warp

_STATE = mujoco.mjtState.mjSTATE_INTEGRATION
_WORKING_COPIES = 4  # A step is assumed to hold this many copies of an environment's `mjx.Data`.
_CONTACT_SENSORS = [int(mujoco.mjtSensor.mjSENS_TOUCH), int(mujoco.mjtSensor.mjSENS_CONTACT)]
_ADVICE = "Use physics=native, or change the model for MJX with `mjx_options` or `mjx_edit`."


class Hidden(NamedTuple):
    """The part of `Physics` that only this simulator reads.

    Attributes:
        row: An environment's integration state. It is kept instead of `mjx.Data`, which is far larger.
        edits: The values that the environment's episode gives to fields of the model, by name.
    """

    row: jax.Array
    edits: dict[str, jax.Array]


class MjxSimulator:
    """The `Simulator` for MJX, on its `jax` or its `warp` implementation. It returns NaN where a step diverges.

    Unless `solver_counts` are given, `fit_solver` chooses them by trying random `actions`. `capacities` are passed to
    `mjx.make_data`, and size Warp's buffers for contacts and constraints.
    """

    def __init__(
        self,
        dynamics: Mujoco,
        impl: str = "jax",
        *,
        actions: Actions | None = None,
        solver_counts: SolverCounts | None = None,
        **capacities: int,
    ) -> None:
        self.dynamics, self._is_warp = dynamics, impl == "warp"
        model, self.solver_counts = model_for_mjx(dynamics), solver_counts or fit_solver(dynamics, actions)
        model.opt.iterations, model.opt.ls_iterations = self.solver_counts
        with _as_mjx_failure():
            self._model, self._blank = mjx.put_model(model, impl=impl), mjx.make_data(model, impl=impl, **capacities)
        if ignored := _ignored_features(model, self._is_warp):
            raise UserError(f"MJX cannot run this model: it would ignore {' and '.join(ignored)}. {_ADVICE}")
        if self._is_warp:
            self._model = without_iteration_warnings(self._model)
        # In a model without constraints, MJX skips the sensors of forces and accelerations, and leaves them at 0.
        has_force_sensors = dynamics.sensors and (model.sensor_needstage == int(mujoco.mjtStage.mjSTAGE_ACC)).any()
        self._skips_sensors = has_force_sensors and not self._is_warp and self._blank._impl.efc_J.size == 0
        self.bytes_per_env = _WORKING_COPIES * sum(x.nbytes for x in jax.tree.leaves(self._blank))
        self._initial = np.empty(mujoco.mj_stateSize(model, _STATE))
        mujoco.mj_getState(model, dynamics.initial or mujoco.MjData(model), self._initial, _STATE)
        # Training and evaluation share this trace, which takes seconds.
        self._step = jax.jit(self._step_one)

    def reset(self, keys: jax.Array, active: jax.Array) -> Physics:
        return self.place(jax.vmap(self.dynamics.start)(keys), active)

    def place(self, starts: Start, active: jax.Array) -> Physics:
        """Return environments that begin at a given batch of `starts`."""

        def place_one(start: Start, _: jax.Array) -> Physics:
            model = self._model.replace(**start.model)
            data = self._load(jnp.asarray(self._initial, jnp.float32), start.data)
            # MJX's kinematics normalises quaternions in `qpos` and MuJoCo's does not, so `qpos` is restored.
            placed = (self._forward if self.dynamics.sensors else mjx.kinematics)(model, data).replace(qpos=data.qpos)
            row = mjx.get_state(model, data, _STATE)
            return Physics(self.dynamics.begun(self._read(placed), start), Hidden(row, dict(start.model)))

        with jax.default_matmul_precision(PRECISION), _as_mjx_failure():
            return vmap_envs(place_one, starts, active)  # `active` gives the batch size if `starts` has no arrays.

    def step(self, physics: Physics, actions: jax.Array, keys: jax.Array, active: jax.Array) -> Physics:
        return vmap_envs(self._step, physics, actions, keys)

    def _step_one(self, physics: Physics, action: jax.Array, key: jax.Array) -> Physics:
        """Advance one environment by one action, which takes `substeps` physics steps."""
        dynamics, model = self.dynamics, self._model.replace(**physics.hidden.edits)
        inputs = dynamics.inputs(physics.state, action)
        if "mocap_step" in inputs:
            moved = inputs.get("mocap_pos", physics.state.mocap_pos) + inputs.pop("mocap_step")
            inputs["mocap_pos"] = jnp.clip(moved, *map(jnp.asarray, dynamics.mocap_bounds))
        if dynamics.scaled:
            low, high = dynamics.model.actuator_ctrlrange.T
            inputs["ctrl"] = (low + high) / 2 + inputs["ctrl"] * (0.5 * (high - low))

        def substep(carry: tuple[Sim, jax.Array], _: None) -> tuple[tuple[Sim, jax.Array], None]:
            data = mjx.step(model, before := self._load(carry[1], inputs))
            if self._skips_sensors:
                data = data.replace(sensordata=self._forward(model, before).sensordata)
            return (self._read(data), mjx.get_state(model, data, _STATE)), None

        # The task's own functions run outside this block, so that their errors are not blamed on MJX.
        with jax.default_matmul_precision(PRECISION), _as_mjx_failure():
            first = physics.state._replace(extra=(), pending=None), physics.hidden.row
            sim, row = jax.lax.scan(substep, first, length=dynamics.substeps)[0]
            if dynamics.current and dynamics.sensors and self._is_warp:  # Warp cannot run single pipeline stages.
                sim = self._read(mjx.forward(model, self._load(row, {})))
            elif dynamics.current and dynamics.sensors:
                data = mjx.fwd_position(model, self._load(row, {"sensordata": sim.sensordata}))
                sim = self._read(mjx.sensor_vel(model, mjx.fwd_velocity(model, mjx.sensor_pos(model, data))))
            elif dynamics.current:
                sim = self._read(mjx.kinematics(model, self._load(row, {})))
        # Native MuJoCo calls a simulation unstable at this size. MJX has no such test, and may stay finite for long.
        is_stable = (jnp.abs(row) <= mujoco.mjMAXVAL).all()
        sim = jax.tree.map(lambda x: jnp.where(is_stable, x, jnp.nan), sim)
        return Physics(dynamics.followed(physics.state, action, sim, key), physics.hidden._replace(row=row))

    def _forward(self, model: Any, data: Any) -> Any:
        """Run `mjx.forward`, and compute any sensors that it skips."""
        data = mjx.forward(model, data)
        if not self._skips_sensors:
            return data
        # Sensors of contacts stay at 0, which is right. MJX fails on them if there can be no contact.
        stages = np.where(np.isin(model.sensor_type, _CONTACT_SENSORS), 0, model.sensor_needstage)
        return mjx.sensor_acc(model.replace(sensor_needstage=stages), data)

    def _load(self, row: jax.Array, values: Mapping[str, jax.Array]) -> Any:
        """Build an `mjx.Data` from an integration state, with `values` replacing some of its fields."""
        return mjx.set_state(self._model, self._blank, row, _STATE).replace(**values)

    def _read(self, data: Any) -> Sim:
        return Sim(**{name: getattr(data, name) for name in self.dynamics.read})


@contextlib.contextmanager
def _as_mjx_failure() -> Iterator[None]:
    """Turn an exception from MJX into a `UserError` that names MJX, since the model itself is valid in MuJoCo."""
    try:
        yield
    except Exception as error:
        cause = str(error).strip().split("\n\n")[0].rstrip(".")
        if not isinstance(error, NotImplementedError):
            cause = f"MJX's own code raised {type(error).__name__}: {cause}"
        raise UserError(f"MJX cannot run this model: {cause}. {_ADVICE}") from error


def without_iteration_warnings(model: Any) -> Any:
    """Return a Warp model that does not print two lines whenever an environment uses all of its solver's iterations."""
    limits = mjx_warp.mjwp_types.OverflowType.ITERATIONS | mjx_warp.mjwp_types.OverflowType.LS_ITERATIONS
    return model.tree_replace({"opt._impl.warn_overflow": model.opt._impl.warn_overflow & ~int(limits)})


def _ignored_features(model: Any, is_warp: bool) -> list[str]:
    """Name the features of a model's actuators and sensors that MJX accepts, but leaves out of the simulation."""
    groups = [group for group in model.actuator_group.tolist() if group >= 0]
    features = {
        "an actuator's `armature`": model.actuator_armature.any(),
        "the option `actuatorgroupdisable`": any(model.opt.disableactuator >> group & 1 for group in groups),
    }
    only_in_warp = {
        "an actuator's `damping`": model.actuator_damping.any() or model.actuator_dampingpoly.any(),
        "an actuator's `delay`": model.actuator_delay.any(),
        "an actuator's `actearly`": model.actuator_actearly[model.actuator_actnum > 0].any(),
        "a sensor's `delay` or `interval`": model.sensor_delay.any() or model.sensor_interval.any(),
    }
    return [name for name, is_used in (features if is_warp else features | only_in_warp).items() if is_used]
