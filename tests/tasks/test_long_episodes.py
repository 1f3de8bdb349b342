"""The memory of recorded episodes follows their steps, and not the horizon."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax import load_task
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks import Discrete, Feedback, Field, Functions, Task
from farl_jax.tasks.rollouts import Stream, numbered_keys, random_rollouts, recording_limit, roll_out, stream_key


def counter(width, horizon, shortest, longest):
    """Counts steps up to a random length, with a score of 1 for each, and sums the actions."""

    def reset(key):
        return jnp.zeros(width).at[1].set(jax.random.randint(key, (), shortest, longest + 1))

    task = Task(
        goal="Count.",
        outcome="steps",
        horizon=horizon,
        fields=(Field("count", 0, "steps so far"),),
        actions=Discrete(("a", "b")),
        dynamics=Functions(reset, lambda x, action, key: x.at[0].add(1).at[2].add(action)),
        observe=lambda x: x,
        feedback=lambda before, action, after: Feedback(after[2], after[0] >= after[1], jnp.float32(1)),
    )
    return load_task(task)


def in_one_loop(task, episodes):
    keys, sample = numbered_keys(stream_key(0, Stream.PROBE), episodes), jax.vmap(task.interface.actions.sample)
    return roll_out(task, lambda _, keys: sample(keys), keys, jnp.ones(episodes, bool), np.arange(episodes))


def test_short_episodes_under_a_huge_horizon_take_little_memory():
    task = counter(400, 100_000, 5, 10)  # 256 episodes of that horizon would take 82 GB.
    tracemalloc.start()
    probe = random_rollouts(task, 0, 256)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert probe.steps.obs.shape == (256, 10, 400) and peak < 2**28
    assert jax.eval_shape(lambda: in_one_loop(task, 2)).steps.obs.shape == (2, recording_limit(task), 400)


def test_a_probe_in_chunks_equals_one_in_a_single_loop():
    task = counter(3, 200, 20, 260)
    probe, whole = random_rollouts(task, 0, 24), jax.device_get(in_one_loop(task, 24))
    assert probe.length.min() < 64 and probe.length.max() == 200
    np.testing.assert_equal(probe[:4], whole[:4])
    for ours, expected in zip(jax.tree.leaves(probe.steps), jax.tree.leaves(whole.steps), strict=True):
        np.testing.assert_array_equal(ours[probe.valid], expected[whole.valid], strict=True)


def test_a_very_long_episode_is_recorded_in_part_and_scored_in_full():
    probe = random_rollouts(counter(1000, 100_000, 1500, 1500), 0, 2)
    episodes = Episodes.from_rollouts(probe)
    assert probe.length.tolist() == episodes.outcome.tolist() == [1500, 1500]
    assert episodes.length.tolist() == [1000, 1000]
    assert episodes.obs[:, 0].tolist() == [*range(1000)] * 2
