"""Defines the training workloads that the benchmarks time, and measures their speed, compile time and device memory.

It also implements `bench suite=lanes`.
"""

import functools
import itertools
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from farl_jax.designs.design import NATIVE_REWARD, RAW_OBSERVATION, Design, Lane
from farl_jax.learners import PPO, Learner
from farl_jax.population.lane_data import Population, build_population
from farl_jax.population.layout import EngineSettings, Fusion
from farl_jax.population.mesh import to_devices
from farl_jax.population.step import train_chunk
from farl_jax.population.training import CHECKPOINTS, Training, data_on_devices
from farl_jax.programs.checker import Checker
from farl_jax.programs.contract import CHECK_EPISODES
from farl_jax.tasks.loading import load_for_host, load_task
from farl_jax.tasks.rollouts import random_rollouts

Row = dict[str, Any]  # One line of a benchmark's table, by column name.
SWEEP_LANES = (1, 16, 64, 256, 1024)  # The numbers of lanes that a sweep measures.
SWEEP_LEARNER = PPO(rollout=32)  # The learner of the DoorKey sweep.


class Workload(NamedTuple):
    """A training workload to measure.

    Attributes:
        name: The name of its row in the table.
        task: The task's name.
        learner: The learner of every lane.
        lanes: The number of lanes, each with its own seed.
        steps: The training steps per lane.
        programs: The number of distinct generated rewards among the lanes. With 0, all use the native reward.
        fusion: How much of the step is compiled as one program. The default is all of it, as for any long training.
        physics: The physics engine.
    """

    name: str
    task: str
    learner: Learner
    lanes: int
    steps: int
    programs: int = 0
    fusion: Fusion = "whole"
    physics: str = "auto"


class CompiledWorkload(NamedTuple):
    """A workload that is compiled and ready to train.

    Attributes:
        work: The workload.
        training: Its training, which has not started when `compile_workload` returns.
        seconds: The time that initialising and compiling took.
        chunks: The seconds that each timed run of steps took, about one each. The list grows as training proceeds.
    """

    work: Workload
    training: Training
    seconds: float
    chunks: list[float]


def build_workload(work: Workload) -> Population:
    """Trace a workload's reward programs, and build its population."""
    # The probe runs on `host_task`, which is the same task on the engine that starts fastest.
    task, host_task = load_task(work.task, physics=work.physics), load_for_host(work.task, "withheld")
    rewards = [_reward_source(i, task.interface.size) for i in range(work.programs)] or [NATIVE_REWARD]
    lanes = [Lane(Design(RAW_OBSERVATION, rewards[i % len(rewards)], work.learner), i) for i in range(work.lanes)]
    with Checker.from_probe(task.interface, random_rollouts(host_task, 0, CHECK_EPISODES)) as checker:
        load_program = functools.partial(checker.check, role="control")  # A control may read the native reward.
        return build_population(task, lanes, work.steps, load_program, settings=EngineSettings(fusion=work.fusion))


def compile_workload(work: Workload, population: Population | None = None) -> CompiledWorkload:
    """Compile a workload and time that. `population` is the result of `build_workload(work)`, if the caller has it."""
    population, chunks = population or build_workload(work), list[float]()
    began = time.perf_counter()
    training = Training(population, lambda _, seconds: chunks.append(seconds))
    return CompiledWorkload(work, training, time.perf_counter() - began, chunks)


def fused_bytes(training: Training) -> int:
    """Return the device memory that the step needs when compiled as one program, summed over all devices."""
    layout = training.population.layout
    steps = to_devices(layout.mesh, layout.rows, np.zeros(layout.rows, int))
    step = (
        train_chunk.jitted(layout.mesh, layout)
        .lower(data_on_devices(training.population), training.state, steps)
        .compile()
    )
    memory = step.memory_analysis()
    return layout.mesh.size * (memory.argument_size_in_bytes + memory.temp_size_in_bytes)


def row_of(workload: CompiledWorkload) -> Row:
    """Return the table row of a workload that has been trained. The speed counts the steps of all lanes together."""
    work = workload.work
    row = {
        "name": work.name,
        "engine": workload.training.population.layout.task.physics,
        "lanes": work.lanes,
        "steps_per_s": work.lanes * work.steps / sum(workload.chunks),
        "compile_s": workload.seconds,
    }
    return row | {"MiB_a_lane": fused_bytes(workload.training) / work.lanes / 2**20} if work.fusion == "whole" else row


def measure(work: Workload) -> Row:
    """Compile and train a workload, and return its row."""
    return measure_in_turn(work)[0]


def measure_in_turn(*works: Workload) -> list[Row]:
    """Train several workloads, and return their rows.

    They take turns, a tenth of the training at a time, so that drift in the machine's speed affects them alike.
    """
    workloads = list(map(compile_workload, works))
    for _ in itertools.zip_longest(*(workload.training.checkpoints(CHECKPOINTS) for workload in workloads)):
        pass
    return list(map(row_of, workloads))


def sweep_workload(lanes: int) -> Workload:
    """Return the sweep's workload for a number of lanes. With more lanes, each trains for fewer steps."""
    return Workload(
        f"PPO, DoorKey, {lanes:,} lanes", "doorkey", SWEEP_LEARNER, lanes, max(2560, 2**19 // max(lanes, 4))
    )


def lane_rows() -> Iterator[Row]:
    """Yield the rows of `bench suite=lanes`, one for each size in `SWEEP_LANES`."""
    return (measure(sweep_workload(lanes)) for lanes in SWEEP_LANES)


def _reward_source(number: int, obs_size: int) -> str:
    """Return a reward program with four typical terms, whose coordinates and constants depend on `number`."""
    a, b, c = ((7 * number + 11 * i) % (obs_size - 3) for i in range(3))
    return f"""import jax.numpy as jnp

def reward(step):
    return {{
        "change": step.next_obs[{a}] - step.obs[{a}],
        "near": jnp.exp(-jnp.linalg.norm(step.next_obs[{b}:{b + 3}] - {number / 100})),
        "over": step.next_obs[{c}] > {number / 200},
        "effort": -0.01 * jnp.sum(jnp.square(step.action)),
    }}
"""
