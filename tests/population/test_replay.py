import jax
import jax.numpy as jnp

from farl_jax.learners.experience import Experience
from farl_jax.population.replay import sample


def test_n_step_transitions_stop_at_episode_ends_and_at_the_cursor():
    """Steps 2 to 7 in a ring of 6. Step t pays 10 ** (t - 2); step 3 is truncated and step 5 terminates."""
    t = jnp.array([6, 7, 2, 3, 4, 5])[:, None]
    replay = Experience(t, t, 10.0 ** (t - 2), t + 0.5, t == 5, (t == 3) | (t == 5), t != 4)
    batch = sample(replay, 8, jax.random.key(0), 200, jnp.int32(3), jnp.float32(0.5))
    assert (batch.valid == (batch.obs != 4)).all()
    rows = {
        tuple(row) for row in jnp.stack([batch.obs, batch.reward.round(), batch.next_obs, batch.discount], 1).tolist()
    }
    assert rows == {
        (2, 6, 3.5, 0.25),
        (3, 10, 3.5, 0.5),
        (4, 600, 5.5, 0),
        (5, 1000, 5.5, 0),
        (6, 60_000, 7.5, 0.25),
        (7, 100_000, 7.5, 0.5),
    }
