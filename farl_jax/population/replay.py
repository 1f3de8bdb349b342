"""Samples n-step transitions from one lane's replay buffer, which `learning.sample_replay` fills.

The buffer is a ring of shape [rows, envs, ...], in which a row holds one step of all the lane's environments. Every
lane writes at the same row, so the write position is not batched, and a write is a slice instead of a scatter.
"""

import jax
import jax.numpy as jnp

from farl_jax.learners.experience import Experience, ReplayBatch
from farl_jax.learners.off_policy import MAX_N_STEP


def sample(
    replay: Experience,
    written: jax.Array,
    key: jax.Array,
    count: int,
    n_step: jax.Array,
    gamma: jax.Array,
    recency: float = 0.0,
) -> ReplayBatch:
    """Draw `count` transitions from a replay buffer to which `written` rows have been written in all.

    A transition spans `n_step` steps, or fewer if it reaches the end of its episode or the buffer's newest row.
    Its age, as a share of the filled rows, is `u ** (1 + recency)` for a uniform `u`. So a `recency` of 0 draws all
    rows equally often, and a higher one favours the newest.
    """
    rows, envs = replay.reward.shape
    row_key, env_key = jax.random.split(key)
    oldest = jnp.maximum(written - rows, 0)
    if recency:
        age = (written - oldest) * jax.random.uniform(row_key, (count,)) ** (1 + recency)
        first = jnp.maximum(written - 1 - age.astype(int), oldest)
    else:
        first = jax.random.randint(row_key, (count,), oldest, written)
    env = jax.random.randint(env_key, (count,), 0, envs)
    offsets = jnp.arange(MAX_N_STEP)[None]
    window = (first[:, None] + offsets) % rows, env[:, None]
    ended = replay.ended[window]
    # The last condition holds up to and including the first step that ends an episode.
    included = (offsets < n_step) & (first[:, None] + offsets < written) & (jnp.cumsum(ended, axis=1) == ended)
    span = included.sum(axis=1)
    start, last = (first % rows, env), ((first + span - 1) % rows, env)
    return ReplayBatch(
        obs=replay.obs[start],
        action=replay.action[start],
        reward=jnp.sum(jnp.where(included, gamma**offsets * replay.reward[window], 0.0), axis=1),
        next_obs=replay.next_obs[last],
        discount=jnp.where(replay.terminated[last], 0.0, gamma**span),
        valid=replay.valid[start],
    )
