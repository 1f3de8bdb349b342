"""Implements `bench suite=engine`, which compares the three ways of compiling the step and times the step's parts."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import Any, get_args

import jax

from farl_jax.benchmarks.limits import matmul_row
from farl_jax.benchmarks.work import Row, Workload, build_workload, measure
from farl_jax.learners import PPO, SAC
from farl_jax.population.lane_data import Population
from farl_jax.population.layout import Fusion
from farl_jax.population.stages import Stage, jit_separately
from farl_jax.population.step import Step
from farl_jax.population.training import data_on_devices

WORKS = [
    Workload("PPO, DoorKey", "doorkey", PPO(), 8, 32768, 8),
    Workload("PPO, DoorKey", "doorkey", PPO(), 256, 4096, 16),
    Workload("PPO, Ant", "ant", PPO(), 16, 4096, 16),
    Workload("SAC, Ant", "ant", SAC(warmup=0), 16, 4096, 16),
]
# For each part of the step that is reported, the names of the stage functions that belong to it.
_PARTS = {
    "physics": ("simulate", "reset_envs"),
    "programs": ("run_programs",),
    "acting": ("begin_step", "act", "record"),
    "learner": ("sample_replay", "learn"),
}


def engine_rows() -> Iterator[Row]:
    """Yield the machine's rate of matrix products, and then a row for each of the `WORKS`."""
    yield matmul_row()
    yield from map(split, WORKS)


def split(work: Workload) -> Row:
    """Return a workload's speed and compile time at each fusion level, and each part's share of the step's time.

    JAX's caches are cleared before each level, so that its compile time includes everything that it needs.
    """
    row: Row = {"name": work.name, "lanes": work.lanes}
    for fusion in reversed(get_args(Fusion)):
        jax.clear_caches()
        measured = measure(work._replace(fusion=fusion))
        row |= {f"{fusion}_{key}": measured[key] for key in ("steps_per_s", "compile_s")}
    seconds = _stage_seconds(build_workload(work._replace(fusion="none")))
    parts = {part: sum(seconds[name] for name in names) for part, names in _PARTS.items()}
    return row | {f"{part}_share": part_seconds / sum(parts.values()) for part, part_seconds in parts.items()}


def _stage_seconds(population: Population) -> dict[str, float]:
    """Train a population of one group from the start, and return the total seconds of each stage by its name.

    Every stage is awaited before the next starts. The stages must be compiled already, or compiling would be timed too.
    """
    layout, data, seconds = population.layout, data_on_devices(population), defaultdict[str, float](float)

    def timed(stage: Stage, *static: Hashable) -> Callable[..., Any]:
        function = jit_separately(layout.mesh)(stage, *static)

        def call(*rows: Any) -> Any:
            began = time.perf_counter()
            results = jax.block_until_ready(function(*rows))
            seconds[stage.function.__name__] += time.perf_counter() - began
            return results

        return call

    step = Step(layout, data.weights.shape[1], timed)
    state = step.start(data)
    for _ in range(population.data.schedule.iterations[0]):
        for _ in range(layout.rollout):
            state = step.collect(data, state, {0: state.groups[0].policy})
        state = step.learn(data, state, 0)
    return seconds
