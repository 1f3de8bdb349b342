"""Defines the record of a trained policy, and turns one into an object that a user can call."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap

from farl_jax.errors import UserError
from farl_jax.flattening import as_raw_vector
from farl_jax.learners import Learner
from farl_jax.learners.normalization import RunningStatistics, normalize
from farl_jax.precision import in_32_bits
from farl_jax.programs.past import PastArrays, first_past, next_past
from farl_jax.programs.program import Program, call_observe, call_transform, hooks_of
from farl_jax.tasks.dynamics import PRECISION
from farl_jax.tasks.episodes import select
from farl_jax.tasks.interface import Discrete, DiscreteGrid, Interface


class Policy(NamedTuple):
    """An actor's parameters, and the running statistics that normalise its input."""

    actor: Any
    obs_statistics: RunningStatistics


class Actor(NamedTuple):
    """The whole deterministic policy, from a batch of raw observations to actions.

    An episode's past is kept in one float32 vector, its state, which is all zeros at the episode's start. It holds the
    step's index, the policy's last output and the earlier observations.

    Attributes:
        interface: The task's fields and actions.
        learner: The learner that trained the policy.
        trained: The policy's parameters.
        observe: A function `observe(obs, past)` that returns the features.
        transform: A function `transform(output, obs, past)` that returns the action, on the policy's scale.
        rows: The number of earlier observations that the state holds, or 0 if there is no past.
    """

    interface: Interface
    learner: Learner
    trained: Policy
    observe: Callable[[jax.Array, Any], jax.Array]
    transform: Callable[[jax.Array, jax.Array, Any], jax.Array]
    rows: int

    @classmethod
    def of(cls, interface: Interface, learner: Learner, program: Program | None, trained: Policy) -> "Actor":
        """Return the actor with this observation program, or with the raw observation if it is None."""

        def observe(obs: jax.Array, past: Any) -> jax.Array:
            return call_observe(program, obs, past) if program else obs

        def transform(output: jax.Array, obs: jax.Array, past: Any) -> jax.Array:
            return call_transform(program, output, obs, past)

        return cls(interface, learner, trained, observe, transform, hooks_of(program).past_rows)

    @property
    def state_size(self) -> int:
        """The length of the state, which is 0 if there is no past."""
        return self.rows and 1 + self.interface.actions.zero().size + self.rows * self.interface.visible

    def step(self, obs: jax.Array, state: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Map observations [batch, visible] and states [batch, size] to actions on the policy's scale, and states."""
        (actor, statistics), past = self.trained, self.past(obs, state)
        features = self.observe(obs, past)
        features = jnp.pad(features, ((0, 0), (0, len(statistics.mean) - features.shape[1])))
        with jax.default_matmul_precision(PRECISION):
            output = self.learner.greedy_action(actor, self.interface.actions, normalize(statistics, features))
        if past:
            action, t, history = (x.reshape(len(obs), -1).astype(jnp.float32) for x in next_past(past, obs, output))
            state = jnp.concatenate([t, action, history], axis=1)
        return self.transform(output, obs, past), state

    def act(self, obs: jax.Array, state: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Do as `step` does, but return the actions as the environment takes them."""
        (action, state), space = self.step(obs, state), self.interface.actions
        if isinstance(space, DiscreteGrid):
            return jnp.asarray(space.values)[action], state
        return space.from_policy(action), state

    def past(self, obs: jax.Array, state: jax.Array) -> PastArrays | None:
        """Unpack a batch of states into the past that the programs see, or return None if they see none."""
        if not self.rows:
            return None
        zero, t = self.interface.actions.zero(), state[:, 0].astype(jnp.int32)
        action = state[:, 1 : 1 + zero.size].reshape(len(obs), *zero.shape).astype(zero.dtype)
        history = state[:, 1 + zero.size :].reshape(len(obs), self.rows, -1)
        return PastArrays(action, t, select(t == 0, first_past(self.interface.actions, obs, self.rows).obs, history))


class TrainedPolicy:
    """A deterministic policy with its observation program, normalisation and action transform.

    Call it on one observation, or on a batch of raw ones, to get the action as the environment takes it. If the design
    has a past, the policy remembers it between calls, so call `reset` when an episode starts. `apply` is its pure form.
    """

    def __init__(self, actor: Actor) -> None:
        self._actor, self._state = actor, None
        self._parts = actor.interface.parts(actor.interface.visible)

        # An exported program cannot be vmapped, but takes a batch of any size. So a vmapped axis joins the batch.
        @custom_vmap
        def act(obs: jax.Array, state: jax.Array) -> Any:
            batch, count = obs.shape[:-1], math.prod(obs.shape[:-1])
            results = actor.act(obs.reshape(count, obs.shape[-1]), state.reshape(count, actor.state_size))
            return tuple(x.reshape(*batch, *x.shape[1:]) for x in results)

        @act.def_vmap
        def _(size: int, is_mapped: list[bool], *inputs: jax.Array) -> Any:
            pairs = zip(inputs, is_mapped, strict=True)
            return act(*(x if mapped else jnp.broadcast_to(x, (size, *x.shape)) for x, mapped in pairs)), (True, True)

        self._act = jax.jit(act)

    @in_32_bits
    def __call__(self, obs: Any) -> Any:
        """Return the action for an observation `obs`, or the actions for raw ones of shape [batch, size]."""
        interface = self._actor.interface
        is_batch = getattr(obs, "ndim", 0) == 2 and obs.shape[1] == interface.visible
        if not is_batch or (len(self._parts) == 1 and not self._parts[0].path and obs.size == self._parts[0].size):
            obs = as_raw_vector(self._parts, obs)
        if np.ndim(obs) > 2:
            raise UserError(f"the policy takes one raw observation or one batch of them, not shape {np.shape(obs)}")
        is_remembered = self._state is not None and self._actor.state_size
        output, self._state = self.apply(obs, self._state if is_remembered else None)
        action = np.array(output, interface.actions.dtype if isinstance(interface.actions, DiscreteGrid) else None)
        return int(action) if isinstance(interface.actions, Discrete) and not action.ndim else action

    def reset(self) -> None:
        """Start an episode, or a batch of them. It has no effect on a design without a past."""
        self._state = None

    def initial_state(self, *batch: int) -> jax.Array:
        """Return the state with which an episode starts, which is all zeros.

        Args:
            *batch: The shape of a batch of episodes, if there is more than one.

        Returns:
            An array of shape [*batch, state size]. The size is 0 for a design without a past.
        """
        return jnp.zeros((*batch, self._actor.state_size), jnp.float32)

    @in_32_bits
    def apply(self, obs: Any, state: Any = None) -> tuple[jax.Array, Any]:
        """Act as a pure function, which works under `jit`, `vmap` and `scan`.

        Args:
            obs: Raw observations, of shape [..., size].
            state: The state that the last call returned, or None at an episode's start. To start one episode of a batch
                again, set its state to zeros.

        Returns:
            The actions, and the next state.
        """
        obs, size = jnp.asarray(obs, jnp.float32), self._actor.interface.visible
        if obs.shape[-1:] != (size,):
            raise UserError(f"the policy takes one raw observation of {size} values, or a batch, not shape {obs.shape}")
        state = self.initial_state(*obs.shape[:-1]) if state is None else jnp.asarray(state, jnp.float32)
        if state.shape != (*obs.shape[:-1], self._actor.state_size):
            raise UserError(
                f"a state of shape {state.shape} does not fit observations of shape {obs.shape}; "
                "start again with `reset` or `initial_state`"
            )
        action, state = self._act(obs, state)
        return action, state


def policy_function(interface: Interface, learner: Learner, program: Program | None, trained: Policy) -> TrainedPolicy:
    """Return one lane's deterministic policy. `program` is the observation program, or None for the raw observation."""
    return TrainedPolicy(Actor.of(interface, learner, program, trained))
