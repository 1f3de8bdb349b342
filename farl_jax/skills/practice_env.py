"""The task on which adapters practise: the benchmark's environment, with generated predicates as its reward.

An episode practises one atomic task. It gets a reward of 1, and ends, once that task's predicate has held for
`HOLD_STEPS` steps in a row. `practice.practise` gives the task to the population engine.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from farl_jax.programs.program import call_predicate, call_reward, starting_memory
from farl_jax.skills.bottlenecks import PracticeTask
from farl_jax.skills.policy import HOLD_STEPS, update_streak
from farl_jax.tasks.dynamics import Physics
from farl_jax.tasks.episodes import Transition, env_state_from, select
from farl_jax.tasks.loading import build_task
from farl_jax.tasks.task import Feedback, LoadedTask, Task


class PracticeObservation(NamedTuple):
    """The parts of the task's observation vector.

    Attributes:
        obs: The benchmark's observation, of shape [..., features].
        chunk_obs: The observation at which the present chunk of actions began, of the same shape.
        chunk_step: The number of that chunk's actions that have been taken.
        atomic: The atomic task that the episode practises.
        wording: The number that chooses the task's wording.
        solved: Whether its predicate holds. It is the termination head's target, and the policy does not read it.
    """

    obs: jax.Array
    chunk_obs: jax.Array
    chunk_step: jax.Array
    atomic: jax.Array
    wording: jax.Array
    solved: jax.Array

    @classmethod
    def of(cls, vector: jax.Array) -> "PracticeObservation":
        """Split observation vectors of shape [..., 2 * features + 4]."""
        obs, chunk_obs = jnp.split(vector[..., :-4], 2, axis=-1)
        chunk_step, atomic, wording, solved = jnp.moveaxis(vector[..., -4:], -1, 0).astype(jnp.int32)
        return cls(obs, chunk_obs, chunk_step, atomic, wording, solved > 0)


class _State(NamedTuple):
    """The state of an episode, apart from the benchmark's own, which is kept in `Physics.hidden`.

    Attributes:
        obs: The benchmark's latest finite observation.
        chunk_obs: The observation at which the present chunk of actions began.
        atomic: The atomic task that the episode practises.
        wording: The number that chooses the task's wording.
        t: The number of steps taken.
        streak: The number of steps in a row for which the predicate has held.
        diverged: Whether the last step's observation was not finite, which ends the episode.
        shaping: The last step's shaping reward.
        memories: The episode memory of each shaping reward program.
    """

    obs: jax.Array
    chunk_obs: jax.Array
    atomic: jax.Array
    wording: jax.Array
    t: jax.Array
    streak: jax.Array
    diverged: jax.Array
    shaping: jax.Array
    memories: list[jax.Array]


@dataclass(frozen=True, eq=False)
class _PracticeSimulator:
    """A simulator that wraps the benchmark's. It runs the generated programs too, since they take whole batches."""

    env: LoadedTask
    tasks: Sequence[PracticeTask]
    chunk: int

    @property
    def engine(self) -> str:
        return self.env.physics

    def reset(self, keys: jax.Array, active: jax.Array) -> Physics:
        atomic = jnp.full(len(keys), self.tasks[0].atomic)
        return self.place((self.env.simulator.reset(keys, active), atomic, 0 * atomic), active)

    def place(self, starts: tuple[Physics, jax.Array, jax.Array], active: jax.Array) -> Physics:
        """Begin episodes from the benchmark's saved states, each with the atomic task to practise and its wording."""
        physics, n = starts[0], len(starts[1])
        atomic, wording = (x.astype(jnp.int32) for x in starts[1:])
        programs = (task.shaping.program for task in self.tasks if task.shaping)
        memories = [jnp.tile(jnp.array(starting_memory(program), jnp.int32), (n, 1)) for program in programs]
        obs, zeros = env_state_from(self.env, physics).obs, jnp.zeros(n, jnp.int32)
        state = _State(obs, obs, atomic, wording, zeros, zeros, jnp.zeros(n, bool), jnp.zeros(n), memories)
        return Physics(state, physics)

    def step(self, physics: Physics, actions: jax.Array, keys: jax.Array, active: jax.Array) -> Physics:
        before, hidden = physics.state, self.env.simulator.step(physics.hidden, actions, keys, active)
        obs = env_state_from(self.env, hidden).obs
        diverged = ~jnp.isfinite(obs).all(axis=1)
        obs, zeros = select(diverged, before.obs, obs), jnp.zeros(len(obs))
        transition = Transition(before.obs, actions, obs, before.t, zeros, jnp.zeros_like(diverged), {})
        solved, shaping, memories = jnp.zeros_like(diverged), zeros, list[jax.Array]()
        for task in self.tasks:
            practises = before.atomic == task.atomic
            solved |= practises & call_predicate(task.predicate, obs)
            if task.shaping:
                terms, memory = call_reward(task.shaping.program, transition, before.memories[len(memories)])
                shaping = jnp.where(practises, terms @ jnp.array(task.shaping.weights), shaping)
                memories.append(memory)
        streak, shaping = update_streak(before.streak, solved & ~diverged), jnp.nan_to_num(shaping, posinf=0, neginf=0)
        t = before.t + 1
        chunk_obs = select(t % self.chunk == 0, obs, before.chunk_obs)
        state = _State(obs, chunk_obs, before.atomic, before.wording, t, streak, diverged, shaping, memories)
        return Physics(state, hidden)


def practice_env(env: LoadedTask, tasks: Sequence[PracticeTask], chunk: int) -> LoadedTask:
    """Return the task in which `tasks` are practised on the benchmark's environment `env`, in chunks of actions.

    Its milestones count the episodes: `began_N` is reached by all those of atomic task N, and `paid_N` by the rewarded.
    """

    def feedback(before: _State, action: Any, after: _State) -> Feedback:
        succeeded = after.streak >= HOLD_STEPS
        milestones = {f"began_{task.atomic}": after.atomic == task.atomic for task in tasks}
        milestones |= {f"paid_{task.atomic}": succeeded & (after.atomic == task.atomic) for task in tasks}
        return Feedback(succeeded + after.shaping, succeeded | after.diverged, succeeded, milestones)

    def observe(state: _State) -> jax.Array:
        numbers = jnp.stack([state.t % chunk, state.atomic, state.wording, state.streak > 0])
        return jnp.concatenate([state.obs, state.chunk_obs, numbers])

    definition = Task(
        goal=env.definition.goal,
        outcome="success rate, by the generated predicates",
        horizon=env.definition.horizon,
        fields=env.definition.fields,
        actions=env.definition.actions,
        dynamics=_PracticeSimulator(env, tasks, chunk),
        observe=observe,
        feedback=feedback,
        milestones={f"{kind}_{task.atomic}": kind for task in tasks for kind in ("began", "paid")},
    )
    return build_task(env.name, "", definition, "available", env.physics)
