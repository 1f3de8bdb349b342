"""`bench suite=engine`: where the default learners' time goes, beside the machine's rate of multiplying matrices."""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

from farl_jax.cli.bench.limits import matmul_row
from farl_jax.cli.bench.work import Compiled, Row, Work, compiled, row_of, trained
from farl_jax.learners import PPO, SAC
from farl_jax.population.acting import Instant, collect
from farl_jax.population.layout import LaneData, Layout
from farl_jax.population.mesh import by_device, place
from farl_jax.population.policy import features
from farl_jax.population.step import Carry
from farl_jax.programs.bank import reward_lanes
from farl_jax.tasks.episodes import advance, restart

WORKS = [
    Work("PPO, DoorKey", "doorkey", PPO(), 256, 4096, 16),
    Work("PPO, Ant", "ant", PPO(), 16, 4096, 16),
    Work("SAC, Ant", "ant", SAC(warmup=0), 16, 4096, 16),
]


def split_rows() -> Iterator[Row]:
    yield matmul_row()
    yield from map(split, WORKS)


def split(work: Work) -> Row:
    """A step cannot be timed from within, so three parts of it are timed alone, from where training ended.

    The learner has what gathering leaves of the step, and acting what physics and programs leave of gathering.
    """
    ready, began = compiled(work), time.perf_counter()
    training, inside = trained(ready)
    host = time.perf_counter() - began - inside
    gathering, physics, programs = (_seconds(part, ready, training.carry) for part in (_gather, _physics, _programs))
    return row_of(ready, inside) | {
        "physics_s": physics,
        "programs_s": programs,
        "acting_s": max(0.0, gathering - physics - programs),
        "learner_s": max(0.0, inside - gathering),
        "host_s": host,
    }


def _seconds(part: Callable[..., Any], ready: Compiled, carry: Carry) -> float:
    layout, steps = ready.layout, ready.work.steps // ready.work.learner.envs
    lanes = place(layout.mesh, len(ready.data.real), ready.data)
    on_each = functools.partial(part, layout, jax.random.split(jax.random.key(0), steps))
    run = jax.jit(functools.partial(by_device, layout.mesh, on_each)).lower(lanes, carry).compile()
    began = time.perf_counter()
    jax.block_until_ready(run(lanes, carry))
    return time.perf_counter() - began


def _gather(layout: Layout, keys: jax.Array, lanes: LaneData, carry: Carry) -> Any:
    def step(actors: Any, key: jax.Array) -> Any:
        now = Instant(jnp.int32(0), jnp.float32(1), jax.random.split(key, len(lanes.seed)))
        return collect(layout, lanes, carry.policy, actors, now)[0], None

    return jax.lax.scan(step, carry.actors, keys)[0]


def _advance(layout: Layout, worlds: Any, key: jax.Array) -> Any:
    task, n = layout.task, len(worlds.t)
    keys, actions = jax.random.split(key, n), task.interface.actions.sample(key, (n,))
    after, transition, ended = advance(task, worlds, actions, keys, jnp.ones(n, bool))
    return restart(task, after, keys, ended), transition


def _physics(layout: Layout, keys: jax.Array, lanes: LaneData, carry: Carry) -> Any:
    return jax.lax.scan(lambda worlds, key: (_advance(layout, worlds, key)[0], None), carry.actors.worlds, keys)[0]


def _programs(layout: Layout, keys: jax.Array, lanes: LaneData, carry: Carry) -> Any:
    flat = _advance(layout, carry.actors.worlds, keys[0])[1]
    first = jax.tree.map(lambda x: x.reshape(len(lanes.seed), -1, *x.shape[1:]), flat)

    def step(total: jax.Array, _: jax.Array) -> Any:
        moved = first._replace(next_obs=first.next_obs + 1e-12 * total[:, None, None])  # so that no step is hoisted
        terms, _ = reward_lanes(layout.rewards, lanes.reward, moved, carry.actors.memory, lanes.weights.shape[1])
        return terms.sum(axis=(1, 2)) + features(layout, lanes, moved.next_obs).sum(axis=(1, 2)), None

    return jax.lax.scan(step, jnp.zeros(len(lanes.seed)), keys)[0]
