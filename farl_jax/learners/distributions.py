"""An actor's output `out`, as [batch, actions]: logits, or the means of a Gaussian with the actor's `log_sd`."""

from typing import Any

import jax
import jax.numpy as jnp

from farl_jax.tasks.interface import Actions, Discrete


def greedy_action(out: jax.Array, actions: Actions) -> jax.Array:
    return out.argmax(axis=-1) if isinstance(actions, Discrete) else out


def sample_action(out: jax.Array, actor: Any, actions: Actions, key: jax.Array) -> jax.Array:
    if isinstance(actions, Discrete):
        return jax.random.categorical(key, out)
    return out + jnp.exp(actor["log_sd"])[None] * jax.random.normal(key, out.shape)


def log_prob_and_entropy(
    out: jax.Array, actor: Any, actions: Actions, action: jax.Array
) -> tuple[jax.Array, jax.Array]:
    if isinstance(actions, Discrete):
        logs = jax.nn.log_softmax(out)
        chosen = jnp.sum(logs * jax.nn.one_hot(action, actions.size), axis=-1)
        return chosen, -jnp.sum(jnp.exp(logs) * logs, axis=-1)
    log_prob = jax.scipy.stats.norm.logpdf(action, out, jnp.exp(actor["log_sd"])[None])
    return log_prob.sum(axis=-1), jnp.full(len(out), jnp.sum(actor["log_sd"] + 0.5 * jnp.log(2 * jnp.pi * jnp.e)))
