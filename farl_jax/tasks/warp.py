"""MuJoCo Warp, through MJX. Its room for contacts is shared by all worlds, so each number of them has its own."""

import functools
import importlib.util

import jax

from farl_jax.errors import UserError
from farl_jax.tasks.dynamics import Mujoco, Physics, Start
from farl_jax.tasks.interface import Actions
from farl_jax.tasks.mjx import MjxSimulator
from farl_jax.tasks.solver import SolverCounts, fit_solver

CONTACTS = 64  # for each world, on average
CONSTRAINTS = 512  # for each world


class WarpSimulator:
    """Steps a task's worlds on Warp. `solver_counts` holds the solver's iterations, as `fit_solver` chose them."""

    def __init__(self, dynamics: Mujoco, *, actions: Actions | None = None) -> None:
        if not importlib.util.find_spec("warp"):
            raise UserError('physics=warp needs Warp; in the checkout, run: pip install -e ".[warp]"')
        warp = importlib.import_module("warp")
        warp.config.log_level = warp.LOG_WARNING  # else a line for each kernel
        # The counts are fitted once, here, because the simulators below are made while a step is being traced.
        self.solver_counts = fit_solver(dynamics, actions)
        self._for = functools.cache(functools.partial(_simulator, dynamics, self.solver_counts))
        self.bytes_per_env = self._for(1).bytes_per_env

    def reset(self, keys: jax.Array, active: jax.Array) -> Physics:
        return self._for(len(active)).reset(keys, active)

    def place(self, starts: Start, active: jax.Array) -> Physics:
        return self._for(len(active)).place(starts, active)

    def step(self, physics: Physics, actions: jax.Array, keys: jax.Array, active: jax.Array) -> Physics:
        return self._for(len(active)).step(physics, actions, keys, active)


def _simulator(dynamics: Mujoco, counts: SolverCounts, worlds: int) -> MjxSimulator:
    with jax.ensure_compile_time_eval():
        return MjxSimulator(dynamics, "warp", solver_counts=counts, naconmax=CONTACTS * worlds, njmax=CONSTRAINTS)
