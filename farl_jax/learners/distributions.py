"""The action distributions of the on-policy learners: categorical for discrete actions, Gaussian for continuous ones.

`outputs` is the policy network's output, of shape [batch, actions.size]. It holds the logits or the Gaussian's means.
The Gaussian's log standard deviations are `actor["log_sd"]`, and do not depend on the observation.
"""

from typing import Any

import jax
import jax.numpy as jnp

from farl_jax.tasks.interface import Actions, Discrete


def greedy_action(outputs: jax.Array, actions: Actions) -> jax.Array:
    """Return the most likely actions, with shape [batch] if discrete and [batch, actions.size] if continuous."""
    return outputs.argmax(axis=-1) if isinstance(actions, Discrete) else outputs


def sample_action(outputs: jax.Array, actor: Any, actions: Actions, key: jax.Array) -> jax.Array:
    """Sample one action for each row of `outputs`. Continuous actions are not clipped."""
    if isinstance(actions, Discrete):
        return jax.random.categorical(key, outputs)
    return outputs + jnp.exp(actor["log_sd"])[None] * jax.random.normal(key, outputs.shape)


def log_prob_and_entropy(
    outputs: jax.Array, actor: Any, actions: Actions, action: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Return the log-probability of each `action` and the entropy of its distribution, both of shape [batch]."""
    if isinstance(actions, Discrete):
        all_log_probs = jax.nn.log_softmax(outputs)
        action_log_prob = jnp.sum(all_log_probs * jax.nn.one_hot(action, actions.size), axis=-1)
        return action_log_prob, -jnp.sum(jnp.exp(all_log_probs) * all_log_probs, axis=-1)
    log_prob = jax.scipy.stats.norm.logpdf(action, outputs, jnp.exp(actor["log_sd"])[None])
    return log_prob.sum(axis=-1), jnp.full(len(outputs), jnp.sum(actor["log_sd"] + 0.5 * jnp.log(2 * jnp.pi * jnp.e)))
