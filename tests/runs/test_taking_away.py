"""What a user takes from a run: the delivered policy in each of its forms, `eval`, `train init=` and an environment."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import manual
import numpy as np
import onnxruntime
import pytest
import small_tasks
from gymnasium.utils.env_checker import check_env

import farl_jax
from farl_jax.cli.main import run
from farl_jax.tasks import Evaluator, menagerie

PROGRAM = """
import jax.numpy as jnp

HISTORY = 2
observe = lambda obs, past: jnp.concatenate([obs.vector, past.obs.speed, past.action, jnp.sin(past.t)[None]])
observe_critic = lambda obs, past: obs.vector
transform_action = lambda action, obs, past: 0.75 * action + 0.25 * past.action
reward = lambda step: {"steady": -((step.next_obs.speed - 0.7) ** 2)}
"""
SPEEDS = np.linspace(0, 1, 6, dtype=np.float32)[:, None]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("throttle")
    (folder / "task.py").write_text(f"{Path(small_tasks.__file__).read_text()}\ntask = lambda access: throttle(0.9)\n")
    (folder / "design.py").write_text(PROGRAM)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("FARL_JAX_ONNX")
        keys = {"task": folder / "task.py", "reward": folder / "design.py", "steps": 8192, "seeds": 4, "seed": 1}
        return farl_jax.train(**keys, out=folder / "run", verbose=False)


def episode(policy):
    policy.reset()
    return np.array([policy(obs) for obs in SPEEDS])


def test_the_delivered_seed_is_the_best_in_selection_and_has_its_own_score(trained):
    best = int(np.argmax(trained.designs[0]["seeds"]))
    assert best > 0 and (trained.policy["seed"], trained.policy["mean"]) == (best, trained.outcome["seeds"][best])
    delivered, chosen, first = (episode(farl_jax.load_policy(trained.out, seed=s)) for s in (None, best, 0))
    assert (delivered == chosen).all() and (delivered != first).any()
    with pytest.raises(farl_jax.UserError, match="has 4 seeds"):
        farl_jax.load_policy(trained.out, seed=4)


def test_batches_the_pure_form_and_onnx_act_as_the_policy_does(trained):
    policy = farl_jax.load_policy(trained.out)
    expected = episode(policy)
    assert policy(SPEEDS[0]) != expected[0] and (episode(policy) == expected).all()
    policy.reset()
    batch = np.array([policy(np.stack([obs, 1 - obs])) for obs in SPEEDS])
    np.testing.assert_allclose(batch[:, 0], expected, atol=1e-6)

    def pure(observations):
        return jax.lax.scan(lambda state, obs: policy.apply(obs, state)[::-1], policy.initial_state(), observations)[1]

    np.testing.assert_allclose(jax.jit(jax.vmap(pure))(np.stack([SPEEDS, 1 - SPEEDS])), batch.swapaxes(0, 1), atol=1e-6)
    session, state = onnxruntime.InferenceSession(trained.out / "champion/policy.onnx"), policy.initial_state(1)
    for obs, wanted in zip(SPEEDS, expected, strict=True):
        action, state = session.run(["action", "next_state"], {"obs": obs[None], "state": np.asarray(state)})
        np.testing.assert_allclose(action[0], wanted, atol=1e-5)


def test_eval_repeats_the_held_out_score_and_takes_another_evaluator(trained, tmp_path):
    assert run("eval", [f"run={trained.out}", "episodes=10", f"out={tmp_path}"]) == 0
    outcome = json.loads((tmp_path / "eval.json").read_text())["outcome"]
    assert outcome["mean"] == pytest.approx(trained.policy["mean"], abs=1e-5) and outcome["feasible"]
    evaluator = Evaluator("heat", lambda step: step.next_obs.heat, "mean")
    other = farl_jax.evaluate(run=trained.out, evaluator=evaluator, episodes=10, out=tmp_path, verbose=False)
    assert other["outcome"]["mean"] == pytest.approx(outcome["metrics"]["heat"], abs=1e-5)


@pytest.mark.parametrize(
    ("argument", "cause"),
    [("task=cartpole", "1 observed values"), ("vary.delay=[0.1]", "MuJoCo model"), ("policy=9", "no seed 9")],
)
def test_eval_names_a_mistake(trained, tmp_path, capfd, argument, cause):
    assert run("eval", [f"run={trained.out}", argument, f"out={tmp_path / 'eval'}"]) == 2
    assert cause in capfd.readouterr().err and not (tmp_path / "eval").exists()


def test_init_goes_on_from_the_policy(trained, tmp_path):
    keys = {"task": trained.out.parent / "task.py", "steps": 512, "seeds": 4, "verbose": False}
    warm, cold = (
        farl_jax.train(**keys, **{k: trained.out}, out=tmp_path / k).outcome["mean"] for k in ("init", "design")
    )
    assert abs(warm - trained.policy["mean"]) < abs(cold - trained.policy["mean"]) / 2
    with pytest.raises(farl_jax.UserError, match="needs that learner"):
        farl_jax.train(**keys, init=trained.out, learner="sac", out=tmp_path / "sac")


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_the_environment_applies_the_design_as_training_did(trained):
    env, policy = farl_jax.make_env(trained.out), farl_jax.load_policy(trained.out)
    check_env(env, skip_render_check=True)
    act = runpy.run_path(str(trained.out / "champion/network.py"))["act"]
    (features, info), truncated = env.reset(seed=0), False
    speeds = [features[0]]
    while not truncated:
        expected = (speeds[-1] + (1 + policy(features[:1])[0]) / 2) / 2
        features, reward, _, truncated, info = env.step(act(features))
        speeds.append(features[0])
        assert (features[0], reward) == pytest.approx((expected, -((expected - 0.7) ** 2)), abs=1e-5)
    assert info["outcome"] == pytest.approx(np.mean(speeds[1:])) and info["metrics"]["top"] == max(speeds[1:])
    assert info["critic_features"] == pytest.approx([speeds[-1], speeds[-1] ** 2])


@pytest.fixture(scope="module")
def walker(tmp_path_factory):
    """The robot tutorial's folder, with a short training in place of its search."""
    folder, (task, play) = tmp_path_factory.mktemp("tutorial"), manual.blocks("robots.md")
    for name, text in [("walk.py", task), ("play.py", play), ("reward.py", "reward = lambda step: 1.0")]:
        (folder / name).write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("FARL_JAX_ONNX")
        patch.chdir(folder)
        farl_jax.train(task="walk.py", reward="reward.py", steps=512, episodes=2, out="walk", verbose=False)
    return folder


def commands():
    return [line.replace('"', "").split()[1:] for line in manual.blocks("robots.md", "sh")[0].splitlines()]


def test_the_robot_tutorials_task_is_short_and_its_commands_run(walker, monkeypatch, capfd):
    monkeypatch.chdir(walker)
    (_, *check), (_, *search), (_, *evaluate) = commands()
    assert len((walker / "walk.py").read_text().splitlines()) <= 40
    assert run("check", check) == run("search", [*search[:1], "dry_run=true"]) == 0
    assert "warning" not in str(capfd.readouterr())
    assert run("eval", [*evaluate, "episodes=2"]) == 0
    result = json.loads((walker / "walk-eval/eval.json").read_text())
    assert [row["values"] for row in result["grid"]] == [
        {"delay": d, "torso.mass": m} for d in (0, 0.04) for m in (5, 8)
    ]
    assert len({row["outcome"]["mean"] for row in result["grid"]}) == 4 and "contact" in capfd.readouterr().out


def test_the_robot_tutorials_script_needs_nothing_of_ours_and_builds_the_tasks_observation(walker):
    after = "assert not {'farl_jax', 'jax'} & set(sys.modules)\nprint(action[0].tolist(), inputs['obs'][0].tolist())"
    script = (walker / "play.py").read_text().replace("range(200)", "range(3)") + after
    model = menagerie("google_barkour_vb/scene_mjx.xml")
    said, last = subprocess.check_output([sys.executable, "-c", script, model], cwd=walker, text=True).splitlines()
    action, obs = map(json.loads, last.replace("] [", "]|[").split("|"))
    assert said.startswith("walked") and action == pytest.approx(farl_jax.load_policy(walker / "walk")(obs), abs=1e-5)

    conditions = ("noise=", "delay=", "pushes=", "randomise=")
    lines = (walker / "walk.py").read_text().splitlines(keepends=True)
    exact = "".join(line for line in lines if not line.strip().startswith(conditions))
    (walker / "exact.py").write_text(exact.replace("(-1, -0.5, -1), (1, 0.5, 1)", "(0.6, 0, 0), (0.6, 0, 0)"))
    env, policy = farl_jax.make_env(task=walker / "exact.py"), farl_jax.load_policy(walker / "walk")
    ours, _ = env.reset()
    for _ in range(2):
        ours, *_ = env.step(policy(ours[:36]))
    np.testing.assert_allclose(obs, ours[:36], atol=1e-3)


def test_the_manuals_recipe_runs_on_a_plain_array(tmp_path):
    farl_jax.train(task="ant", steps=512, episodes=1, out=tmp_path, verbose=False)
    exec(manual.blocks("report.md")[0].replace("RUN", str(tmp_path)), names := {})
    np.testing.assert_allclose(names["action"], names["policy"](np.zeros(27)), atol=1e-6)
