"""The public population trainer."""

import chex
import jax
import jax.numpy as jnp
import manual
import numpy as np
import probes
import pytest

import farl_jax
from farl_jax.learners import DQN, PPO

TASK = probes.make(discrete=True)


def paying(action):
    return lambda step: step.obs.kind[3] * (step.action == action)


def test_the_manuals_script_trains_64_rewards_on_4_seeds_inside_its_own_jit():
    script = manual.blocks("python.md")[1]
    assert len(script.splitlines()) <= 20
    exec(script.replace("steps=20_000", "steps=1024").replace("episodes=16", "episodes=1"), names := {})
    metrics = names["metrics"]
    chex.assert_shape(metrics, (2, 64, 4))
    assert (metrics.steps == 512).all() and not metrics.failed.any()


@pytest.mark.parametrize("batching", ["serial", "parallel"])
def test_each_lane_learns_its_own_reward_and_a_broken_one_fails_alone(batching):
    rewards = [paying(0), paying(2), lambda step: jnp.log(-step.obs[0] - 1), paying(2), paying(1)]
    learners = [PPO(rollout=16), DQN(warmup=64), PPO(rollout=16), PPO(rollout=16), DQN(warmup=64)]
    observations = [None, None, None, lambda obs: obs[2:], None]
    trainer = farl_jax.PopulationTrainer(
        TASK, rewards, observation=observations, learner=learners, seeds=2, steps=3000, batching=batching
    )
    chex.clear_trace_counter()
    step, state = jax.jit(chex.assert_max_traces(lambda state: trainer.step(state), n=1)), trainer.init()
    for _ in range(trainer.iterations):
        state, metrics = step(state)
    scores = trainer.evaluate(state, episodes=32)
    assert np.array_equal(metrics.failed, np.isnan(scores)) and np.flatnonzero(metrics.failed[:, 0]).tolist() == [2]
    assert (
        (scores[np.array([0, 4])] == 0).all() and (scores[np.array([1, 3])] == scores[1, 0]).all() and scores[1, 0] > 0
    )
    assert [trainer.policy(state, design, 1)(np.eye(4)[probes.CHOICE]) for design in (0, 1, 3, 4)] == [0, 2, 2, 1]
    after, metrics = step(state)
    assert not metrics.steps.any()
    chex.assert_trees_all_equal(*([group.policy for group in each.train.groups] for each in (state, after)))


def test_a_lane_trains_and_scores_as_it_does_in_train(tmp_path):
    task, reward, keys = (
        probes.make(discrete=False),
        lambda step: -((step.action[0] - 0.5) ** 2),
        {"steps": 1024, "seeds": 3},
    )
    trainer = farl_jax.PopulationTrainer(task, [reward], **keys)

    @jax.jit
    def whole_run(seed):
        state = jax.lax.fori_loop(0, trainer.iterations, lambda _, state: trainer.step(state)[0], trainer.init(seed))
        return trainer.evaluate(state, 20, seed)

    result = farl_jax.train(task=task, reward=reward, seed=7, episodes=20, out=tmp_path, verbose=False, **keys)
    np.testing.assert_allclose(whole_run(7)[0], result.designs[0]["seeds"], rtol=1e-4)
    assert len(set(result.designs[0]["seeds"])) == 3


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"rewards": paying(0)}, "must be a list"),
        ({"learner": [PPO(), PPO(envs=4)]}, "same `envs`"),
        ({"observation": [None]}, "has 1 entries, but there are 2 rewards"),
        ({"seeds": 0}, "seeds=0 is not valid"),
        ({"learner": "td3"}, "cannot take this task's discrete actions"),
    ],
)
def test_mistakes_are_named(keys, message):
    with pytest.raises(farl_jax.UserError, match=message):
        farl_jax.PopulationTrainer(TASK, **{"rewards": [paying(0), paying(1)]} | keys)
