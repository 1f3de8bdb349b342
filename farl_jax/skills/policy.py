"""The policy that SEES executes and trains: a frozen backbone combined with one adapter."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from farl_jax.learners.networks import init_mlp, matmul, mlp
from farl_jax.skills.backbones import Backbone

# An adapter has all trainable parameters: the backbone's `lora`, the `termination_head` head, the `value` head, and
# `log_sd`, the log standard deviation of continuous actions.
Adapter = dict[str, Any]
# A predicate must hold for this many steps in a row to count as a success, and the termination head must be confident
# for as many to end a stage.
HOLD_STEPS = 3
CONFIDENCE = 0.95  # The termination head is confident if it gives at least this probability.
_HEAD_WIDTH = 64


class Output(NamedTuple):
    """The policy's outputs for a batch of observations.

    Attributes:
        action: The logits of discrete actions or the means of continuous ones, of shape [batch, chunk, actions].
            A backbone that returns single actions has a chunk of one.
        done: The logit of the probability that the stage is complete, of shape [batch].
        progress: The estimated progress through the stage, from 0 to 1, of shape [batch].
        value: The value estimate, of shape [batch].
    """

    action: jax.Array
    done: jax.Array
    progress: jax.Array
    value: jax.Array

    @property
    def confident(self) -> jax.Array:
        """Whether the termination head is confident that the stage is complete."""
        return jax.nn.sigmoid(self.done) >= CONFIDENCE


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FrozenBackbone:
    """The part of the policy that practice never changes.

    Attributes:
        backbone: The backbone's architecture.
        weights: Its pretrained weights.
        instructions: The backbone's encoding of each atomic task's instruction, of shape [atomic tasks, ...].
        wordings: Its encodings of the ways in which each task is said, of shape [atomic tasks, wordings, ...], or None
            if the tasks have only their instructions.
        sense: A function that turns a batch of observations into what the backbone reads, or None if it reads them.
    """

    backbone: Backbone = field(metadata={"static": True})
    weights: Any
    instructions: Any
    wordings: Any = None
    sense: Callable[[jax.Array], Any] | None = field(default=None, metadata={"static": True})

    def inputs(self, obs: jax.Array, atomic: jax.Array, wording: jax.Array) -> tuple[Any, jax.Array]:
        """Return the backbone's `obs` and `instruction` for observations [batch, features].

        `atomic` [batch] has the tasks' indices. `wording` [batch] has any integers, which choose among their wordings.
        """
        sensed = self.sense(obs) if self.sense else obs
        if self.wordings is None:
            return sensed, jnp.asarray(self.instructions)[atomic]
        return sensed, jnp.asarray(self.wordings)[atomic, wording % self.wordings.shape[1]]

    def forward(self, lora: Any, obs: Any, instruction: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the backbone's action outputs [batch, chunk, actions] and its features, for its `inputs`."""
        action, features = self.backbone.apply(self.weights, lora, obs, instruction)
        return action[:, None] if action.ndim == 2 else action, features

    def action_shape(self, features: int) -> tuple[int, ...]:
        """Return the shape [chunk, actions] of the backbone's action outputs, given the size of an observation."""
        obs, first = jnp.zeros((1, features)), jnp.zeros(1, int)
        return tuple(jax.eval_shape(lambda own: own.forward({}, *own.inputs(obs, first, first))[0], self).shape[1:])

    def __call__(self, adapter: Adapter, obs: Any, instruction: jax.Array) -> Output:
        """Run the policy with `adapter` on a batch of its `inputs`."""
        action, features = self.forward(adapter["lora"], obs, instruction)
        # The value loss must not change the LoRA, because tasks that are not being practised use it too.
        value = mlp(adapter["value"], jax.nn.standardize(jax.lax.stop_gradient(features)), "relu")[:, 0]
        return Output(action, *termination_head(adapter["termination"], features), value)


def new_adapter(key: jax.Array, lora: Any, features: int, actions: int, sd: float) -> Adapter:
    """Return an adapter with untrained heads for `features` inputs, and the standard deviation `sd` for actions."""
    keys = jax.random.split(key)
    return {
        "lora": lora,
        "termination": init_mlp(keys[0], (features, _HEAD_WIDTH, 2), features, 1.0),
        "value": init_mlp(keys[1], (features, _HEAD_WIDTH, 1), features, 0.01),
        "log_sd": jnp.full(actions, jnp.log(sd), jnp.float32),
    }


def termination_head(head: Any, features: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Apply the termination head, a layer norm and one GELU layer, to features of shape [batch, width].

    Returns:
        The logit of the probability that the stage is complete, and the progress from 0 to 1, each of shape [batch].
    """
    hidden, last = head
    x = jax.nn.gelu(matmul(jax.nn.standardize(features), hidden["w"]) + hidden["b"][None])
    done, progress = (matmul(x, last["w"]) + last["b"][None]).T
    return done, jax.nn.sigmoid(progress)


def update_streak(streak: jax.Array, holds: jax.Array) -> jax.Array:
    """Update a count of the steps in a row at which a condition held: add 1 where `holds`, and reset it elsewhere."""
    return jnp.where(holds, streak + 1, 0)
