"""A piece of training, and its steps a second, compile time and memory."""

import itertools
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from farl_jax.learners import PPO, Learner
from farl_jax.population.design import NATIVE_REWARD, RAW_OBSERVATION, Design, Lane
from farl_jax.population.layout import LaneData, Layout, lay_out
from farl_jax.population.step import compile_training
from farl_jax.population.training import CHECKPOINTS, Training
from farl_jax.programs.checker import CHECK_EPISODES, Checker
from farl_jax.tasks.loading import load_for_host, load_task
from farl_jax.tasks.rollouts import random_rollouts

Row = dict[str, Any]
SWEEP = (1, 16, 64, 256, 1024)
SWEPT = PPO(rollout=32)


class Work(NamedTuple):
    """Each lane is a seed on the native reward, or on one of so many distinct `programs`."""

    name: str
    task: str
    learner: Learner
    lanes: int
    steps: int
    programs: int = 0


class Compiled(NamedTuple):
    work: Work
    layout: Layout
    data: LaneData
    seconds: float
    bytes: int


def laid_out(work: Work) -> tuple[Layout, LaneData]:
    task, on_host = load_task(work.task), load_for_host(work.task, "withheld")
    rewards = [_program(i, task.interface.size) for i in range(work.programs)] or [NATIVE_REWARD]
    lanes = [Lane(Design(RAW_OBSERVATION, rewards[i % len(rewards)], work.learner), i) for i in range(work.lanes)]
    with Checker.on(task.interface, random_rollouts(on_host, 0, CHECK_EPISODES)) as checker:
        return lay_out(task, lanes, work.steps, lambda source: checker.check(source, "control"))


def compiled(work: Work, laid: tuple[Layout, LaneData] | None = None) -> Compiled:
    layout, data = laid or laid_out(work)
    began = time.perf_counter()
    memory = compile_training(layout, data).bytes
    return Compiled(work, layout, data, time.perf_counter() - began, memory)


def timed(ready: Compiled, seconds: list[float]) -> Training:
    """`seconds` gains the time of each chunk."""
    return Training(ready.layout, ready.data, ready.work.steps, lambda _, chunk: seconds.append(chunk))


def trained(ready: Compiled) -> tuple[Training, float]:
    """With the seconds inside the jitted step."""
    seconds: list[float] = []
    (training := timed(ready, seconds)).finish()
    return training, sum(seconds)


def row_of(ready: Compiled, seconds: float) -> Row:
    work = ready.work
    return {
        "name": work.name,
        "engine": ready.layout.task.physics,
        "lanes": work.lanes,
        "steps_per_s": work.lanes * work.steps / seconds,
        "compile_s": ready.seconds,
        "MiB_a_lane": ready.bytes / work.lanes / 2**20,
    }


def measure(work: Work) -> Row:
    """Steps are counted once, over all lanes."""
    return row_of(ready := compiled(work), trained(ready)[1])


def measure_in_turn(*works: Work) -> list[Row]:
    """A tenth of each at a time, so that a machine whose speed drifts treats them alike."""
    readies, seconds = list(map(compiled, works)), [list[float]() for _ in works]
    trainings = [timed(ready, own) for ready, own in zip(readies, seconds, strict=True)]
    for _ in itertools.zip_longest(*(training.checkpoints(CHECKPOINTS) for training in trainings)):
        pass
    return [row_of(ready, sum(own)) for ready, own in zip(readies, seconds, strict=True)]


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
