"""Pretrains a backbone by behaviour cloning, and then trains its termination head with the backbone frozen.

The demonstrations are of atomic tasks, which are the single subtasks that composite tasks are made of. The termination
head predicts whether the current subtask is done, and how much of it is. A frame is one time step of a demonstration,
and its `atomic` is the index of its task. A benchmark is an environment with its atomic and composite tasks.

`storage.pretrained_backbone` calls `pretrain` and caches the result.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from farl_jax.errors import RunError
from farl_jax.skills.backbones import Backbone
from farl_jax.skills.demonstrations import Frames, demonstrate
from farl_jax.skills.loading import LoadedBenchmark
from farl_jax.skills.policy import Adapter, FrozenBackbone, new_adapter, termination_head
from farl_jax.skills.settings import Pretraining
from farl_jax.tasks.interface import Discrete

DONE_WEIGHT, PROGRESS_WEIGHT = 0.10, 0.05  # These weight the termination head's two losses.
# The RL fine-tuning that follows explores by sampling, so the cloned policy must give every action some probability.
# Discrete actions get label smoothing, and continuous ones an initial standard deviation.
SMOOTHING, INITIAL_SD = 0.1, 0.4
_CHUNK = 100  # Control returns to Python after this many updates, so that Ctrl-C is noticed.


class Pretrained(NamedTuple):
    """A pretrained policy and the data on which it was trained.

    Attributes:
        frozen: The backbone with its weights.
        base: The adapter from which all fine-tuning starts. It has the pretrained termination head, and a LoRA that
            changes nothing.
        frames: The demonstrations.
        random_obs: Observations under random actions, of shape [atomic tasks, frames, features]. They are examples of
            an unfinished task, from which the built-in proposer learns when a task is done.
    """

    frozen: FrozenBackbone
    base: Adapter
    frames: Frames
    random_obs: np.ndarray


def pretrain(benchmark: LoadedBenchmark, backbone: Backbone, settings: Pretraining) -> Pretrained:
    """Collect demonstrations, clone them if the backbone has trainable `params`, and train the termination head."""
    interface, instructions = benchmark.env.interface, benchmark.definition.instructions
    data_key, weights_key, heads_key, batch_key = jax.random.split(jax.random.key(settings.seed), 4)
    frames, random_obs = demonstrate(benchmark, data_key, settings.demonstrations)
    encoded = jnp.asarray(backbone.encode(instructions))
    weights, lora = jax.jit(backbone.init, static_argnums=1)(
        weights_key, interface.actions, frames.obs, encoded[frames.atomic]
    )

    def forward(weights: Any, batch: Any) -> tuple[jax.Array, jax.Array]:
        return backbone.apply(weights, {}, batch.obs, encoded[batch.atomic])  # The empty dict means no LoRA weights.

    def cloning_loss(params: Any, batch: Frames) -> jax.Array:
        out = forward(weights | {"params": params}, batch)[0]
        if not isinstance(interface.actions, Discrete):
            return optax.huber_loss(out, batch.action, delta=0.2).mean()
        labels = optax.smooth_labels(jax.nn.one_hot(batch.action, interface.actions.size), SMOOTHING)
        return optax.softmax_cross_entropy(out, labels).mean()

    def termination_loss(head: Any, data: tuple[Frames, jax.Array]) -> jax.Array:
        batch, (done, progress) = data[0], termination_head(head, data[1])
        done_loss = optax.sigmoid_binary_cross_entropy(done, batch.finished.astype(jnp.float32))
        return jnp.mean(DONE_WEIGHT * done_loss + PROGRESS_WEIGHT * jnp.abs(progress - batch.progress))

    if "params" in weights:
        weights = weights | {"params": _minimise(cloning_loss, weights["params"], frames, settings, batch_key)}
    features = jax.jit(forward)(weights, frames)[1]
    base = jax.jit(new_adapter, static_argnums=(2, 3, 4))(
        heads_key, lora, features.shape[1], interface.actions.size, INITIAL_SD
    )
    base["termination"] = _minimise(termination_loss, base["termination"], (frames, features), settings, batch_key)
    return jax.device_get(Pretrained(FrozenBackbone(backbone, weights, encoded), base, frames, random_obs))


def _minimise(loss: Callable[..., Any], params: Any, data: Any, settings: Pretraining, key: jax.Array) -> Any:
    """Return `params` after minimising `loss(params, batch)` with AdamW on random minibatches of `data`."""
    schedule = optax.cosine_onecycle_schedule(max(settings.updates, 10), settings.learning_rate, pct_start=0.1)
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(schedule, weight_decay=0.05))

    def update(data: Any, i: jax.Array, training_state: Any) -> Any:
        """Take gradient step `i`. The training state is a pair of the parameters and the optimiser's state."""
        rows = jax.random.randint(jax.random.fold_in(key, i), (settings.batch_size,), 0, len(jax.tree.leaves(data)[0]))
        gradient = jax.grad(loss)(training_state[0], jax.tree.map(lambda x: x[rows], data))
        change, opt_state = optimiser.update(gradient, training_state[1], training_state[0])
        return optax.apply_updates(training_state[0], change), opt_state

    @jax.jit
    def run_updates(data: Any, first: int, last: int, training_state: Any) -> Any:
        return jax.lax.fori_loop(first, last, functools.partial(update, data), training_state)

    training_state, data = (params, jax.jit(optimiser.init)(params)), jax.device_put(data)
    for first in range(0, settings.updates, _CHUNK):
        training_state = jax.block_until_ready(
            run_updates(data, first, min(first + _CHUNK, settings.updates), training_state)
        )
    if not all(np.isfinite(x).all() for x in jax.tree.leaves(training_state[0])):
        raise RunError("pretraining turned non-finite; check the demonstrations, or lower its learning_rate")
    return training_state[0]
