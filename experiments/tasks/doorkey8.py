"""DoorKey on an 8x8 grid, which is MiniGrid-DoorKey-8x8-v0."""

import runpy
from pathlib import Path

from farl_jax.tasks import Task

DOORKEY = runpy.run_path(str(Path(__file__).parents[2] / "envs" / "doorkey.py"))


def task(access: str) -> Task:
    return DOORKEY["task"](access, size=8)
