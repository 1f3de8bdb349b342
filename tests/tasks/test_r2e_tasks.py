"""The counterparts of R2E's arm and hand tasks: what they score, and that they train on MJX."""

import runpy

import jax
import jax.numpy as jnp
import pytest

import farl_jax
from farl_jax.bundled import bundled
from farl_jax.testing import make_step, total

KEYS, ACTIVE = jax.random.split(jax.random.key(0), 1), jnp.ones(1, bool)


def pulled(start, model):
    target = start.data["mocap_pos"][0, 0]
    return start._replace(data=start.data | {"qpos": start.data["qpos"].at[9].set(target - 0.5)})


def held(start, model, keyframe="transferred"):
    """The block is held at the target, as in the keyframe. After a transfer, the left arm is at home."""
    key, home = model.key(keyframe), model.key("home")
    qpos, controls = key.qpos.copy(), key.ctrl.copy()
    if keyframe == "transferred":
        qpos[:8], controls[:7] = home.qpos[:8], home.ctrl[:7]
    data = {"qpos": jnp.asarray(qpos), "mocap_pos": jnp.asarray(qpos[None, 16:19])}
    return start._replace(data=data, extra=start.extra | {"controls": jnp.asarray(controls)})


def turned(start, model):
    return start._replace(extra=start.extra | {"target": start.data["qpos"][19:]})


def arrived(start, model):
    return start._replace(data={"qpos": start.data["qpos"].at[49].add(-0.22).at[50].add(-0.02)})


def first_step(name, place):
    """The score and the sparse reward of one step of zero actions, from a start that `place` has changed."""
    task = farl_jax.load_task(name, physics="native")
    definition, actions = task.definition, task.interface.actions.zero()[None]
    start = place(definition.dynamics.start(KEYS[0]), definition.dynamics.model)
    before = task.simulator.place(jax.tree.map(lambda x: jnp.asarray(x)[None], start), ACTIVE)
    after = task.simulator.step(before, actions, KEYS, ACTIVE)
    before, after = jax.tree.map(lambda x: x[0], (before.state, after.state))
    step = make_step(task, obs=definition.observe(before), next_obs=definition.observe(after))
    sparse = runpy.run_path(str(bundled("programs") / name / "sparse.py"))["reward"]
    return float(definition.feedback(before, actions[0], after).score), float(total(sparse(step)))


@pytest.mark.parametrize(
    ("name", "place"), [("cabinet", pulled), ("handover", held), ("leap", turned), ("toss", arrived)]
)
def test_a_placed_success_scores_and_the_start_does_not(name, place):
    assert first_step(name, place) == (1, 1)
    assert first_step(name, lambda start, model: start) == (0, 0)


def test_a_block_that_the_left_arm_holds_at_the_target_has_not_been_handed_over():
    assert first_step("handover", lambda start, model: held(start, model, "picked")) == (0, 0)


@pytest.mark.long
@pytest.mark.parametrize("name", ["cabinet", "handover", "leap", "toss"])
def test_a_short_training_runs_on_mjx(name, tmp_path):
    sizes = {"steps": 64, "episodes": 1, "learner.envs": 2, "learner.rollout": 16, "learner.batch_size": 32}
    result = farl_jax.train(task=name, physics="mjx", out=tmp_path, verbose=False, **sizes)
    assert [row["status"] for row in result.designs] == ["ok"]
