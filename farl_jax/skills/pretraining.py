"""Pretrains a backbone by behaviour cloning, and then trains its termination head with the backbone frozen.

The demonstrations are of atomic tasks, which are the single subtasks that composite tasks are made of. The termination
head predicts whether the current subtask is done, and how much of it is. A frame is one time step of a demonstration,
and its `atomic` is the index of its task. A benchmark is an environment with its atomic and composite tasks.

`storage.pretrained_backbone` calls `pretrain` and caches the result.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from farl_jax.errors import RunError, UserError
from farl_jax.skills.backbones import Backbone, reads_images
from farl_jax.skills.demonstrations import Frames, demonstrate
from farl_jax.skills.execution import rows_of
from farl_jax.skills.loading import LoadedBenchmark
from farl_jax.skills.policy import Adapter, FrozenBackbone, new_adapter, termination_head
from farl_jax.skills.settings import Pretraining
from farl_jax.skills.wordings import encode_wordings
from farl_jax.tasks.interface import Discrete

DONE_WEIGHT, PROGRESS_WEIGHT = 0.10, 0.05  # These weight the termination head's two losses.
# The RL fine-tuning that follows explores by sampling, so the cloned policy must give every action some probability.
# Discrete actions get label smoothing, and continuous ones an initial standard deviation.
SMOOTHING, INITIAL_SD = 0.1, 0.4
_CHUNK = 100  # Control returns to Python after this many updates, so that Ctrl-C is noticed.
_IMAGES_AT_ONCE = 1024  # The most frames that are drawn for the backbone's `init`.


class Pretrained(NamedTuple):
    """A pretrained policy and the data on which it was trained.

    Attributes:
        frozen: The backbone with its weights.
        base: The adapter from which all fine-tuning starts. It has the pretrained termination head, and a LoRA that
            changes nothing.
        frames: The demonstrations.
        random_obs: Observations under random actions, of shape [atomic tasks, frames, features]. They are examples of
            an unfinished task, from which the built-in proposer learns when a task is done.
        held_out_wordings: What replaces `frozen.wordings` when the policy is scored, or None if nothing does.
    """

    frozen: FrozenBackbone
    base: Adapter
    frames: Frames
    random_obs: np.ndarray
    held_out_wordings: np.ndarray | None


def pretrain(benchmark: LoadedBenchmark, backbone: Backbone, settings: Pretraining) -> Pretrained:
    """Collect demonstrations, clone them if the backbone has trainable `params`, and train the termination head."""
    interface = benchmark.env.interface
    data_key, weights_key, heads_key, batch_key = jax.random.split(jax.random.key(settings.seed), 4)
    instructions, wordings, held_out = encode_wordings(backbone, benchmark.definition.atomics)
    frames, last_frames, random_obs = demonstrate(benchmark, data_key, settings.demonstrations)
    frozen = FrozenBackbone(backbone, {}, instructions, wordings, benchmark.sense if reads_images(backbone) else None)
    rows = np.arange(len(frames.obs))  # A frame's row also chooses its wording.

    def init(key: jax.Array, obs: jax.Array, atomic: jax.Array, wording: jax.Array) -> Any:
        return backbone.init(key, interface.actions, *frozen.inputs(obs, atomic, wording))

    shown = rows[:: -(-len(rows) // _IMAGES_AT_ONCE)] if frozen.sense else rows
    weights, lora = jax.jit(init)(weights_key, frames.obs[shown], frames.atomic[shown], shown)
    shape = dataclasses.replace(frozen, weights=weights).action_shape(interface.size)
    if len(shape) != 2 or shape[1] != interface.actions.size:
        raise UserError(
            f"the backbone's `apply` must return action outputs of shape [batch, {interface.actions.size}] or "
            f"[batch, chunk, {interface.actions.size}], and their last axis has {shape[-1] if shape else 1}"
        )
    if shape[0] > 1:  # A chunk that runs past the end of its demonstration repeats the last action.
        later = np.minimum(rows[:, None] + np.arange(shape[0])[None], last_frames[:, None])
        frames = frames._replace(action=frames.action[later])

    def forward(weights: Any, batch: Any, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        inputs = frozen.inputs(batch.obs, batch.atomic, rows)
        return dataclasses.replace(frozen, weights=weights).forward({}, *inputs)  # The empty dict means no LoRA.

    def cloning_loss(params: Any, data: tuple[Frames, jax.Array]) -> jax.Array:
        out, action = forward(weights | {"params": params}, *data)[0], data[0].action
        if not isinstance(interface.actions, Discrete):
            return optax.huber_loss(out, action.reshape(out.shape), delta=0.2).mean()
        labels = optax.smooth_labels(jax.nn.one_hot(action, interface.actions.size), SMOOTHING)
        return optax.softmax_cross_entropy(out, labels.reshape(out.shape)).mean()

    def termination_loss(head: Any, data: tuple[Frames, jax.Array]) -> jax.Array:
        batch, (done, progress) = data[0], termination_head(head, data[1])
        done_loss = optax.sigmoid_binary_cross_entropy(done, batch.finished.astype(jnp.float32))
        return jnp.mean(DONE_WEIGHT * done_loss + PROGRESS_WEIGHT * jnp.abs(progress - batch.progress))

    if "params" in weights:
        weights = weights | {"params": _minimise(cloning_loss, weights["params"], (frames, rows), settings, batch_key)}
    features_of = jax.jit(lambda weights, data: forward(weights, *data)[1])
    batches = np.resize(rows, (-(-len(rows) // settings.batch_size), settings.batch_size))
    features = np.concatenate([features_of(weights, rows_of((frames, rows), batch)) for batch in batches])[: len(rows)]
    base = jax.jit(new_adapter, static_argnums=(2, 3, 4))(
        heads_key, lora, features.shape[1], interface.actions.size, INITIAL_SD
    )
    base["termination"] = _minimise(termination_loss, base["termination"], (frames, features), settings, batch_key)
    return jax.device_get(Pretrained(dataclasses.replace(frozen, weights=weights), base, frames, random_obs, held_out))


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
