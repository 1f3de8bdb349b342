"""The jitted step in which every adapter practises its bottlenecks, each as a lane of one population."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from farl_jax.learners.actor_critic import ActorCriticState
from farl_jax.learners.distributions import sample_action
from farl_jax.learners.experience import Experience
from farl_jax.population.acting import env_keys
from farl_jax.population.mesh import by_device, fetch, mesh_for, place
from farl_jax.population.training import even_stops
from farl_jax.programs.program import Program, call_predicate, call_reward, starting_memory
from farl_jax.skills.bottlenecks import PracticeTask, Shaping, mixture
from farl_jax.skills.demonstrations import Frames
from farl_jax.skills.execution import joined, rows_of
from farl_jax.skills.learner import AdapterPPO, Labels
from farl_jax.skills.policy import HOLD, Adapter, Frozen, held
from farl_jax.tasks.batching import on_cpu
from farl_jax.tasks.dynamics import Physics
from farl_jax.tasks.episodes import EnvState, Transition, diverged, env_state_from, select, step_envs
from farl_jax.tasks.task import LoadedTask

_REHEARSED = 8192  # frames a lane, spread over its demonstrations
_CHUNK = 4  # iterations between the host's chances to notice Ctrl-C


class Lane(NamedTuple):
    """An adapter, its tasks, and the demonstrations of all that it serves. Its draws come from its `key` alone."""

    adapter: Adapter
    tasks: Sequence[PracticeTask]
    frames: Frames
    key: jax.Array


class Checkpoint(NamedTuple):
    """After `steps` a lane: each lane's adapter, and by atomic task the episodes so far and those that were paid."""

    steps: int
    adapters: list[Adapter]
    episodes: np.ndarray
    paid: np.ndarray


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Layout:
    """What all lanes share. The static part is compiled into the step, and its programs go with their atomic tasks."""

    frozen: Frozen
    learner: AdapterPPO
    env: LoadedTask = field(metadata={"static": True})
    mesh: Mesh = field(metadata={"static": True})
    predicates: tuple[tuple[int, Program], ...] = field(metadata={"static": True})
    shapings: tuple[tuple[int, Shaping], ...] = field(metadata={"static": True})


class _Pool(NamedTuple):
    """Start states as [lane, state], with their atomic tasks and cumulative chances; and the frames to rehearse."""

    key_data: Any
    states: Physics
    atomic: Any
    chance: Any
    frames: Frames


class _Episodes(NamedTuple):
    """Lane and environment share one flat axis. `memories` are the shaping rewards'."""

    env_state: EnvState
    atomic: jax.Array
    streak: jax.Array
    memories: list[jax.Array]


class _Carry(NamedTuple):
    episodes: _Episodes
    state: ActorCriticState
    counts: jax.Array  # [lane, atomic task, (ended, paid)]


def practise(
    env: LoadedTask, frozen: Frozen, learner: AdapterPPO, lanes: Sequence[Lane], steps: int, checkpoints: int
) -> Iterator[Checkpoint]:
    mesh, tasks = mesh_for(env, len(lanes)), sorted((t for lane in lanes for t in lane.tasks), key=lambda t: t.atomic)
    shapings = tuple((task.atomic, task.shaping) for task in tasks if task.shaping)
    layout = _Layout(frozen, learner, env, mesh, tuple((task.atomic, task.predicate) for task in tasks), shapings)
    padded = [*lanes, *[lanes[0]] * (-len(lanes) % mesh.size)]  # on devices that would otherwise wait
    room = 2 ** max(sum(task.counts[0] for task in lane.tasks) for lane in lanes).bit_length()
    rows = [(_pool(lane, room), lane.adapter) for lane in padded]
    pool, adapters = place(mesh, len(padded), jax.tree.map(lambda *x: np.stack(x), *rows))
    carry = _start(layout, pool, adapters)
    each = learner.envs * learner.rollout
    total = -(-steps // each)
    for first, stop in itertools.pairwise([0, *even_stops(total, checkpoints)]):
        for i in range(first, stop, _CHUNK):
            carry = jax.block_until_ready(_chunk(layout, pool, carry, i, min(i + _CHUNK, stop), total))
        trained, counts = fetch(mesh, len(padded), (carry.state.actor, carry.counts))
        yield Checkpoint(stop * each, [rows_of(trained, i) for i in range(len(lanes))], *counts[: len(lanes)].sum(0).T)


def _pool(lane: Lane, room: int) -> _Pool:
    counts = np.array([task.counts[0] for task in lane.tasks])
    chance = np.repeat(mixture(counts.tolist(), [task.age for task in lane.tasks]) / counts, counts).cumsum()
    atomic = np.repeat([task.atomic for task in lane.tasks], counts).astype(np.int32)
    columns = joined([task.starts for task in lane.tasks]), atomic, (chance / chance[-1]).astype(np.float32)
    states, atomic, chance = rows_of(columns, np.minimum(np.arange(room), len(atomic) - 1))
    frames = rows_of(lane.frames, np.linspace(0, len(lane.frames.obs) - 1, _REHEARSED).astype(int))
    return _Pool(np.asarray(jax.random.key_data(lane.key)), states, atomic, chance, frames)


def _keys(pool: _Pool, number: Any, count: int) -> jax.Array:
    """[count, lane]."""
    keys = jax.vmap(jax.random.fold_in, (0, None))(jax.random.wrap_key_data(pool.key_data), number)
    return jax.vmap(lambda key: jax.random.split(key, count))(keys).T


def _flat(tree: Any) -> Any:
    return jax.tree.map(lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), tree)


def _restored(layout: _Layout, pool: _Pool, keys: jax.Array) -> _Episodes:
    def draw(pool: _Pool, key: jax.Array) -> Any:
        rows = jnp.searchsorted(pool.chance, jax.random.uniform(key, (layout.learner.envs,)))
        return rows_of((pool.states, pool.atomic), rows)

    states, atomic = _flat(jax.vmap(draw)(pool, keys))
    starting = (jnp.array(starting_memory(shaping.program), jnp.int32) for _, shaping in layout.shapings)
    memories = [jnp.tile(memory, (len(atomic), 1)) for memory in starting]
    return _Episodes(env_state_from(layout.env, states), atomic, jnp.zeros_like(atomic), memories)


@jax.jit
def _start(layout: _Layout, pool: _Pool, adapters: Adapter) -> _Carry:
    def start(pool: _Pool, adapters: Adapter) -> _Carry:
        counts = jnp.zeros((len(pool.chance), len(layout.frozen.instructions), 2), jnp.int32)
        return _Carry(_restored(layout, pool, _keys(pool, 0, 1)[0]), jax.vmap(layout.learner.start)(adapters), counts)

    return by_device(layout.mesh, start, pool, adapters)


@functools.partial(jax.jit, donate_argnums=2)
def _chunk(layout: _Layout, pool: _Pool, carry: _Carry, first: int, last: int, total: int) -> _Carry:
    learner, actions = layout.learner, layout.env.interface.actions

    def iteration(pool: _Pool, i: jax.Array, carry: _Carry) -> _Carry:
        keys = _keys(pool, i + 1, learner.rollout + 1)
        carry, rollouts = jax.lax.scan(functools.partial(_collect, layout, pool), carry, keys[1:])

        def adapt(lane: Any) -> ActorCriticState:
            state, rollout, frames, key = lane
            return learner.adapt(layout.frozen, state, actions, rollout, frames, key, i / total)

        lanes = carry.state, jax.tree.map(lambda x: x.swapaxes(0, 1), rollouts), pool.frames, keys[0]
        return carry._replace(state=jax.lax.map(adapt, lanes) if on_cpu() else jax.vmap(adapt)(lanes))

    def chunk(pool: _Pool, carry: _Carry) -> _Carry:
        return jax.lax.fori_loop(first, last, functools.partial(iteration, pool), carry)

    return by_device(layout.mesh, chunk, pool, carry)


def _collect(layout: _Layout, pool: _Pool, carry: _Carry, keys: jax.Array) -> tuple[_Carry, Any]:
    """One step. An episode is paid 1, and ends, once its predicate has held for `HOLD` steps."""
    env, envs, (env_state, atomic, streak, memories) = layout.env, layout.learner.envs, carry.episodes
    act_keys, step_keys, reset_keys = jax.vmap(lambda key: jax.random.split(key, 3))(keys).T

    def by_lane(tree: Any) -> Any:
        return jax.tree.map(lambda x: x.reshape(len(keys), envs, *x.shape[1:]), tree)

    def act(adapter: Adapter, obs: jax.Array, atomic: jax.Array, key: jax.Array) -> jax.Array:
        return sample_action(layout.frozen(adapter, obs, atomic).action, adapter, env.interface.actions, key)

    action = jnp.nan_to_num(_flat(jax.vmap(act)(carry.state.actor, by_lane(env_state.obs), by_lane(atomic), act_keys)))
    after, transition, ended = step_envs(env, env_state, action, env_keys(step_keys, envs), jnp.ones(len(atomic), bool))
    broken = diverged(after)
    transition = transition._replace(next_obs=select(broken, env_state.obs, after.obs))
    solved = sum(((atomic == own) & call_predicate(p, transition.next_obs) for own, p in layout.predicates), 0) > 0
    longer = held(streak, solved & ~broken)
    paid = longer >= HOLD
    bonus, memories = _shaped(layout, atomic, transition, memories)
    ended |= paid | broken
    counted = jax.nn.one_hot(atomic, carry.counts.shape[1], dtype=int)[..., None] * jnp.stack([ended, paid], 1)[:, None]
    episodes = select(ended, _restored(layout, pool, reset_keys), _Episodes(after, atomic, longer, memories))
    step = Experience(
        env_state.obs, action, paid + bonus, transition.next_obs, paid | broken, ended, jnp.ones_like(paid)
    )
    return _Carry(episodes, carry.state, carry.counts + by_lane(counted).sum(1)), by_lane(
        (step, Labels(atomic, streak > 0))
    )


def _shaped(layout: _Layout, atomic: jax.Array, transition: Transition, memories: list[jax.Array]) -> Any:
    bonus, later = jnp.zeros(len(atomic)), []
    for (own, shaping), memory in zip(layout.shapings, memories, strict=True):
        terms, memory = call_reward(shaping.program, transition, memory)
        bonus = jnp.where(atomic == own, terms @ jnp.array(shaping.weights), bonus)
        later.append(memory)
    return jnp.nan_to_num(bonus, posinf=0, neginf=0), later
