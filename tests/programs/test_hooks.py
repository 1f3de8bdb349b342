"""A past, a critic's own input, an action transform, early ends and a curriculum: their contract and their effect."""

import jax
import jax.numpy as jnp
import manual
import numpy as np
import pytest
import small_tasks

import farl_jax
from farl_jax import testing
from farl_jax.learners import A2C, DDPG, DQN, PPO, SAC, TD3
from farl_jax.programs.hooks import misspelt_hooks
from farl_jax.programs.program import hooks_of
from farl_jax.runs.ledger import read_ledger

RECALL, LOTTERY, THROTTLE = small_tasks.recall(), small_tasks.lottery(), small_tasks.throttle()
REMEMBERS = "HISTORY = 1\nobserve = lambda obs, past: past.obs.sign + 0 * obs.vector\n"
PRIVILEGED = "observe = lambda obs: obs.vector\nobserve_critic = lambda obs, past: obs.vector\n"
NAMED = "reward = lambda step: (step.t == 1) * (step.action == (step.memory['sign'] > 0))\nMEMORY = {'sign': 0.0}\n"
NAMED += "remember = lambda step: {'sign': step.obs.sign}\n"
PAID = "reward = lambda step: 30 * step.obs.prize - (step.action[0] - step.obs.cue / 2) ** 2\n"
FAST = "reward = lambda step: {'speed': step.next_obs.speed, '_progress': step.progress}\n"


def train(folder, task, sources, **keys):
    """Train the programs in one wave, and return their entries."""
    files = [folder / f"{i}.py" for i in range(len(sources))]
    for file, source in zip(files, sources, strict=True):
        file.write_text(source)
    farl_jax.train(task=task, reward=files, out=folder / "run", verbose=False, **{"episodes": 64} | keys)
    with read_ledger(folder / "run") as ledger:
        return ledger.entries()


@pytest.mark.parametrize("learner", [PPO(), DQN(hidden=(16,), gamma=0.5)], ids=lambda learner: learner.name)
def test_a_history_solves_what_the_present_cannot(tmp_path, learner):
    blind, remembering = train(tmp_path, RECALL, [NAMED, NAMED + REMEMBERS], learner=learner, steps=6000)
    assert blind.score < 0.7 and remembering.score == 1
    policy = farl_jax.load_policy(tmp_path / "run")
    for sign, named in [(1, 1), (-1, 0)]:
        policy.reset()
        assert [policy([sign]), policy([0])][1] == named


def test_a_privileged_critic_explains_the_noise_and_so_teaches_a_better_policy(tmp_path):
    plain, privileged = train(tmp_path, LOTTERY, [PAID, PAID + PRIVILEGED], steps=20_000, seeds=3)
    assert 1 - privileged.score < (1 - plain.score) / 3
    assert farl_jax.load_policy(tmp_path / "run")([0.8]) == pytest.approx([0.4], abs=0.15)


@pytest.mark.parametrize(
    "learner",
    [SAC(hidden=(32,)), *(pytest.param(c(hidden=(32,)), marks=pytest.mark.long) for c in (TD3, DDPG, A2C))],
    ids=lambda learner: learner.name,
)
def test_the_critic_of_every_actor_critic_reads_its_own_input(tmp_path, learner):
    entries = train(tmp_path, LOTTERY, [PAID, PAID + PRIVILEGED], learner=learner, steps=8000)
    metrics = [entry.results[0].curve[-1].learner_metrics for entry in entries]
    plain, privileged = (m.get("critic_loss", m.get("value_loss")) for m in metrics)
    assert privileged < plain / 10


def test_a_transform_acts_everywhere_and_early_ends_and_progress_in_training_alone(tmp_path):
    halved = "observe = lambda obs: obs.vector\ntransform_action = lambda action, obs, past: 0 * action\n"
    ended = "end_episode = lambda step: step.t == 2\n"
    free, held, short = train(tmp_path, THROTTLE, [FAST, FAST + halved, FAST + ended], steps=8192)
    assert free.score > 0.8 and short.score > 0.8 and held.score == pytest.approx(0.444, abs=0.01)
    assert [entry.results[0].curve[-1].length for entry in (free, held, short)] == [8, 8, 3]
    assert held.results[0].curve[-1].outcome == pytest.approx(held.score, abs=0.01)
    assert short.results[0].score.steps == free.results[0].score.steps
    shares = [point.terms["_progress"] for point in free.results[0].curve]
    assert shares == sorted(shares) and shares[0] < 0.15 and 0.8 < shares[-1] <= 1


def test_a_past_starts_from_the_first_observation_and_runs_newest_first():
    def observe(obs, past):
        return jnp.concatenate([past.t[None], past.action, past.obs.speed])

    episodes = testing.random_episodes(THROTTLE, episodes=1)
    features = testing.run_program({"observe": observe, "HISTORY": 2}, episodes).features[0]
    speeds, actions = episodes.steps.obs[0, :, 0], episodes.steps.action[0, :, 0]
    expected = [[0, 0, speeds[0], speeds[0]], [1, actions[0], speeds[0], speeds[0]], [2, actions[1], *speeds[1::-1]]]
    np.testing.assert_allclose(features[:3], expected)
    past = testing.make_past(THROTTLE, action=[0.5], t=3, obs=[{"speed": 2}, {"speed": 1}])
    np.testing.assert_array_equal(jax.jit(observe)(testing.make_observation(THROTTLE, {}), past), [3, 0.5, 2, 1])


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("observe = lambda obs: obs.power[None]", "power"),
        ("HISTORY = 1\nobserve = lambda obs, past: past.obs.power", "power"),
        ("HISTORY = 1\nobserve = lambda obs, past: past.obs[0, 40][None]", "out of"),
        ("observe = lambda obs: obs.vector\ntransform_action = lambda a, obs, past: a * obs.power", "power"),
        ("observe = lambda obs: obs.vector\ntransform_action = lambda a, obs, past: a[:3]", "shape"),
        ("observe = lambda obs: obs.vector\ntransform_action = lambda a: a", "wrong signature"),
        ("observe = lambda obs: obs.vector\nobserve_critic = lambda obs: obs.vector / 0", "non-finite"),
        ("HISTORY = 65\nobserve = lambda obs, past: obs.vector", "from 0 to 64"),
        ("reward = lambda step: 1.0\nend_episode = lambda step: step.action > 0", "end_episode"),
    ],
)
def test_a_faulty_hook_and_any_way_from_a_reward_only_field_to_the_policy_are_refused(checker, source, cause):
    with pytest.raises(farl_jax.UserError, match=cause):
        checker("go1").check(source)


def test_the_manuals_example_passes(checker):
    program = checker("go1").check(manual.blocks("programs.md", "py")[0])
    hooks = hooks_of(program)
    assert (program.width, hooks.past_rows, hooks.critic_width) == (36 + 12 + 24, 2, 36 + 29 + 12)
    assert hooks.transform_action and hooks.end_episode and hooks.reads_progress


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("critic_observe", "observe_critic"),
        ("transform_actions", "transform_action"),
        ("end_epsiode", "end_episode"),
        ("remeber", "remember"),
        ("distance", None),
    ],
)
def test_a_function_that_is_never_called_and_nearly_has_a_hooks_name_gets_a_warning(name, meant):
    source = f"def reward(step):\n    return 1.0\n\ndef {name}(step):\n    return 0\n"
    assert misspelt_hooks(source) == [f"line 4: `{name}` is never called; did you mean `{meant}`?"] * bool(meant)
    assert misspelt_hooks(source.replace("1.0", f"{name}(step)")) == []
