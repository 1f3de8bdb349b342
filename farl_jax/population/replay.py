"""Replay memory for one lane: a ring of vector steps, sampled as n-step transitions.

Every lane writes at the same row, so the cursor stays unbatched and a write is a slice, not a scatter.
"""

import jax
import jax.numpy as jnp

from farl_jax.learners.experience import Experience, ReplayBatch
from farl_jax.learners.off_policy import MAX_N_STEP


def sample(
    replay: Experience, written: jax.Array, key: jax.Array, count: int, n_step: jax.Array, gamma: jax.Array
) -> ReplayBatch:
    """`count` uniform transitions from a ring into which `written` rows have gone.

    A transition spans `n_step` steps, or fewer where its episode ends or the memory does.
    """
    rows, envs = replay.reward.shape
    row_key, env_key = jax.random.split(key)
    first = jax.random.randint(row_key, (count,), jnp.maximum(written - rows, 0), written)
    env = jax.random.randint(env_key, (count,), 0, envs)
    ahead = jnp.arange(MAX_N_STEP)[None]
    window = (first[:, None] + ahead) % rows, env[:, None]
    ended = replay.ended[window]
    inside = (ahead < n_step) & (first[:, None] + ahead < written) & (jnp.cumsum(ended, axis=1) == ended)
    span = inside.sum(axis=1)
    start, last = (first % rows, env), ((first + span - 1) % rows, env)
    return ReplayBatch(
        obs=replay.obs[start],
        action=replay.action[start],
        reward=jnp.sum(jnp.where(inside, gamma**ahead * replay.reward[window], 0.0), axis=1),
        next_obs=replay.next_obs[last],
        discount=jnp.where(replay.terminated[last], 0.0, gamma**span),
        valid=replay.valid[start],
    )
