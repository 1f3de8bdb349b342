"""A piece of training, and its steps a second, compile time and memory."""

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
from farl_jax.population.mesh import place
from farl_jax.population.step import train_chunk
from farl_jax.population.training import CHECKPOINTS, Training, placed
from farl_jax.programs.checker import Checker
from farl_jax.programs.contract import CHECK_EPISODES
from farl_jax.tasks.loading import load_for_host, load_task
from farl_jax.tasks.rollouts import random_rollouts

Row = dict[str, Any]
SWEEP = (1, 16, 64, 256, 1024)
SWEPT = PPO(rollout=32)


class Work(NamedTuple):
    """Each lane is a seed on the native reward, or on one of so many distinct `programs`.

    By default the whole step is compiled as one program, as for any long training.
    """

    name: str
    task: str
    learner: Learner
    lanes: int
    steps: int
    programs: int = 0
    fusion: Fusion = "whole"
    physics: str = "auto"


class Compiled(NamedTuple):
    """Work that is ready to train. `seconds` is the time that took, and `chunks` gains the time of each chunk."""

    work: Work
    training: Training
    seconds: float
    chunks: list[float]


def laid_out(work: Work) -> Population:
    task, on_host = load_task(work.task, physics=work.physics), load_for_host(work.task, "withheld")
    rewards = [_program(i, task.interface.size) for i in range(work.programs)] or [NATIVE_REWARD]
    lanes = [Lane(Design(RAW_OBSERVATION, rewards[i % len(rewards)], work.learner), i) for i in range(work.lanes)]
    with Checker.on(task.interface, random_rollouts(on_host, 0, CHECK_EPISODES)) as checker:
        traced = functools.partial(checker.check, role="control")
        return build_population(task, lanes, work.steps, traced, settings=EngineSettings(fusion=work.fusion))


def compiled(work: Work, population: Population | None = None) -> Compiled:
    population, chunks = population or laid_out(work), list[float]()
    began = time.perf_counter()
    training = Training(population, lambda _, seconds: chunks.append(seconds))
    return Compiled(work, training, time.perf_counter() - began, chunks)


def fused_bytes(training: Training) -> int:
    """The memory that the step takes as one program, on all devices together."""
    layout = training.population.layout
    steps = place(layout.mesh, layout.rows, np.zeros(layout.rows, int))
    step = train_chunk.jitted(layout.mesh, layout).lower(placed(training.population), training.state, steps).compile()
    memory = step.memory_analysis()
    return layout.mesh.size * (memory.argument_size_in_bytes + memory.temp_size_in_bytes)


def row_of(ready: Compiled) -> Row:
    """The figures of work that has been trained. Steps are counted once, over all lanes."""
    work = ready.work
    row = {
        "name": work.name,
        "engine": ready.training.population.layout.task.physics,
        "lanes": work.lanes,
        "steps_per_s": work.lanes * work.steps / sum(ready.chunks),
        "compile_s": ready.seconds,
    }
    return row | {"MiB_a_lane": fused_bytes(ready.training) / work.lanes / 2**20} if work.fusion == "whole" else row


def measure(work: Work) -> Row:
    return measure_in_turn(work)[0]


def measure_in_turn(*works: Work) -> list[Row]:
    """A tenth of each at a time, so that a machine whose speed drifts treats them alike."""
    readies = list(map(compiled, works))
    for _ in itertools.zip_longest(*(ready.training.checkpoints(CHECKPOINTS) for ready in readies)):
        pass
    return list(map(row_of, readies))


def swept(lanes: int) -> Work:
    return Work(f"PPO, DoorKey, {lanes:,} lanes", "doorkey", SWEPT, lanes, max(2560, 2**19 // max(lanes, 4)))


def lane_rows() -> Iterator[Row]:
    return (measure(swept(lanes)) for lanes in SWEEP)


def _program(number: int, size: int) -> str:
    """Four terms of the kinds that proposers write, on coordinates and constants that follow the number."""
    a, b, c = ((7 * number + 11 * i) % (size - 3) for i in range(3))
    return f"""import jax.numpy as jnp

def reward(step):
    return {{
        "change": step.next_obs[{a}] - step.obs[{a}],
        "near": jnp.exp(-jnp.linalg.norm(step.next_obs[{b}:{b + 3}] - {number / 100})),
        "over": step.next_obs[{c}] > {number / 200},
        "effort": -0.01 * jnp.sum(jnp.square(step.action)),
    }}
"""
