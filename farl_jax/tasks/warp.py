"""Runs a MuJoCo task on MuJoCo Warp, through MJX.

Warp's contact buffer is shared by all environments of a batch, so each batch size gets its own `MjxSimulator`.
"""

import functools
import importlib.util
from typing import Any

import jax

from farl_jax.errors import UserError
from farl_jax.tasks.dynamics import Mujoco, Physics, Start
from farl_jax.tasks.interface import Actions
from farl_jax.tasks.mjx import MjxSimulator
from farl_jax.tasks.solver import SolverCounts, fit_solver

CONTACTS = 64  # The contact buffer holds this many contacts per environment, on average.
CONSTRAINTS = 512  # Each environment can have at most this many constraints.


def import_warp() -> Any:
    """Return the module `warp`, set to print only warnings, or raise a `UserError` if it is not installed."""
    if not importlib.util.find_spec("warp"):
        raise UserError('physics=warp needs Warp; in the checkout, run: pip install -e ".[warp]"')
    warp = importlib.import_module("warp")
    warp.config.log_level = warp.LOG_WARNING  # Otherwise Warp prints a line for each kernel.
    return warp


class WarpSimulator:
    """The `Simulator` for Warp. Its methods compute results only for the environments whose `active` flag is set.

    `solver_counts` has the constraint solver's iteration limits. `fit_solver` chooses the smallest that stay accurate
    under random actions from the task's action space, `actions`.
    """

    def __init__(self, dynamics: Mujoco, *, actions: Actions | None = None) -> None:
        import_warp()
        # The counts are fitted once, here, because the simulators below are made while a step is being traced.
        self.solver_counts = fit_solver(dynamics, actions)
        self._simulator_for = functools.cache(functools.partial(_simulator, dynamics, self.solver_counts))
        self.bytes_per_env = self._simulator_for(1).bytes_per_env

    def reset(self, keys: jax.Array, active: jax.Array) -> Physics:
        return self._simulator_for(len(active)).reset(keys, active)

    def place(self, starts: Start, active: jax.Array) -> Physics:
        """Return environments that begin in given states, such as positions and velocities."""
        return self._simulator_for(len(active)).place(starts, active)

    def step(self, physics: Physics, actions: jax.Array, keys: jax.Array, active: jax.Array) -> Physics:
        return self._simulator_for(len(active)).step(physics, actions, keys, active)


def _simulator(dynamics: Mujoco, counts: SolverCounts, envs: int) -> MjxSimulator:
    """Build the simulator for one batch size. Its arrays are concrete even if a step is being traced."""
    with jax.ensure_compile_time_eval():
        return MjxSimulator(dynamics, "warp", solver_counts=counts, naconmax=CONTACTS * envs, njmax=CONSTRAINTS)
