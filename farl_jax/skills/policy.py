"""A frozen backbone under one adapter. An adapter is a dict of its `lora`, its two heads and the actions' `log_sd`."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from farl_jax.learners.networks import init_mlp, matmul, mlp
from farl_jax.skills.backbones import Backbone

Adapter = dict[str, Any]
HOLD = 3  # steps in a row, for a predicate to latch and for the termination head to fire
CONFIDENCE = 0.95
_HEAD_WIDTH = 64


class Output(NamedTuple):
    """`action` has logits or means, and `done` is a logit."""

    action: jax.Array
    done: jax.Array
    progress: jax.Array
    value: jax.Array

    @property
    def confident(self) -> jax.Array:
        return jax.nn.sigmoid(self.done) >= CONFIDENCE


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Frozen:
    """What no round changes. `instructions` has a row for each atomic task, as the backbone encodes it."""

    backbone: Backbone = field(metadata={"static": True})
    weights: Any
    instructions: Any

    def __call__(self, adapter: Adapter, obs: jax.Array, atomic: jax.Array) -> Output:
        action, features = self.backbone.apply(self.weights, adapter["lora"], obs, self.instructions[atomic])
        # The value's error stays out of the LoRA, which tasks that are not being practised share.
        value = mlp(adapter["value"], jax.nn.standardize(jax.lax.stop_gradient(features)), "relu")[:, 0]
        return Output(action, *termination(adapter["termination"], features), value)


def new_adapter(key: jax.Array, lora: Any, features: int, actions: int, sd: float) -> Adapter:
    keys = jax.random.split(key)
    return {
        "lora": lora,
        "termination": init_mlp(keys[0], (features, _HEAD_WIDTH, 2), features, 1.0),
        "value": init_mlp(keys[1], (features, _HEAD_WIDTH, 1), features, 0.01),
        "log_sd": jnp.full(actions, jnp.log(sd), jnp.float32),
    }


def termination(head: Any, features: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Layer norm and one GELU layer, to the logit of being done and the progress."""
    hidden, last = head
    x = jax.nn.gelu(matmul(jax.nn.standardize(features), hidden["w"]) + hidden["b"][None])
    done, progress = (matmul(x, last["w"]) + last["b"][None]).T
    return done, jax.nn.sigmoid(progress)


def held(streak: jax.Array, holds: jax.Array) -> jax.Array:
    """The steps in a row for which something has held."""
    return jnp.where(holds, streak + 1, 0)
