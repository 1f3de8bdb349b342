"""MuJoCo on the accelerator, with no host callback."""

import contextlib
import copy
import io
from typing import Any

import jax
import mujoco

from farl_jax.errors import UserError
from farl_jax.tasks.dynamics import Mujoco, Physics, Sim

with contextlib.redirect_stdout(io.StringIO()):  # without Warp, the import prints two lines
    from mujoco import mjx

_STATE = mujoco.mjtState.mjSTATE_INTEGRATION


class MjxSimulator:
    """Carries only the integration state between steps, which is far smaller than `mjx.Data`."""

    def __init__(self, dynamics: Mujoco) -> None:
        self.dynamics = dynamics
        model = copy.copy(dynamics.model)
        for name, value in dynamics.mjx_options.items():
            setattr(model.opt, name, value)
        try:
            self._model, self._blank = mjx.put_model(model, impl="jax"), mjx.make_data(model, impl="jax")
        except NotImplementedError as error:
            raise UserError(f"MJX cannot run this model ({error}). Use physics=native.") from error
        # Training and evaluation share this trace, which takes seconds.
        self._step = jax.jit(self._step_one)

    def reset(self, keys: jax.Array, active: jax.Array) -> Physics:
        return jax.vmap(lambda key: self.place(*self.dynamics.reset(key)))(keys)

    def step(self, physics: Physics, actions: jax.Array, keys: jax.Array, active: jax.Array) -> Physics:
        return jax.vmap(self._step)(physics, actions)

    def place(self, qpos: jax.Array, qvel: jax.Array) -> Physics:
        """One world at the start of an episode."""
        data = self._blank.replace(qpos=qpos, qvel=qvel)
        with jax.default_matmul_precision("highest"):
            # MJX's kinematics normalises quaternions in `qpos`; MuJoCo's first observation has them raw.
            return self._read(mjx.kinematics(self._model, data).replace(qpos=qpos))

    def _step_one(self, physics: Physics, controls: jax.Array) -> Physics:
        def substep(physics: Physics, _: None) -> tuple[Physics, None]:
            data = mjx.set_state(self._model, self._blank, physics.hidden, _STATE)
            return self._read(mjx.step(self._model, data.replace(ctrl=controls))), None

        with jax.default_matmul_precision("highest"):
            return jax.lax.scan(substep, physics, length=self.dynamics.substeps)[0]

    def _read(self, data: Any) -> Physics:
        sim = Sim(*(getattr(data, name) for name in Sim._fields))
        return Physics(sim, mjx.get_state(self._model, data, _STATE))
