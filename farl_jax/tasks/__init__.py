"""What a task file imports."""

from farl_jax.tasks.dynamics import Functions, Mujoco, Sim
from farl_jax.tasks.interface import Box, Discrete, Field
from farl_jax.tasks.task import Feedback, Task

__all__ = ["Box", "Discrete", "Feedback", "Field", "Functions", "Mujoco", "Sim", "Task"]
