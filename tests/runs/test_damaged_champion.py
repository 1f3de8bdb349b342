"""A damaged champion is named, and its run writes it again. A run that lost its policies keeps its champion."""

import json
import shutil
import warnings

import jax.numpy as jnp
import probes
import pytest
from damaging import DAMAGES, FORMAT1, contents, flip, refused

import farl_jax
from farl_jax.learners import PPO
from farl_jax.runs.champion import read_design
from farl_jax.studies.finished import finished_result

OBS = [0, 0, 0, 1]
KEYS = {
    "task": probes.make(discrete=True),
    "observation": lambda obs: jnp.tanh(obs.vector),
    "reward": lambda step: step.obs.kind[3] * (step.action == 2),
    "learner": PPO(hidden=(4,)),
    "steps": 512,
    "episodes": 2,
    "verbose": False,
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return farl_jax.train(**KEYS, out=tmp_path_factory.mktemp("trained"))


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained.out, tmp_path / "run")


def exported(folder, program):
    source = (folder / f"champion/{program}.py").read_text()
    return next(path for path in folder.glob("champion/exported/*") if json.loads(path.read_text())["source"] == source)


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("name", ["observation.py", "design.json", "interface.json", "policy.npz", "exported"])
def test_a_damaged_file_of_the_policy_is_named(folder, name, damage):
    path = exported(folder, "observation") if name == "exported" else folder / "champion" / name
    flip(path, b"NUMPY") if (name, damage) == ("policy.npz", "flipped") else DAMAGES[damage](path)
    with warnings.catch_warnings(action="error", category=UserWarning):
        if name in ("observation.py", "design.json") and damage in ("cut", "flipped"):  # It may have been edited.
            with pytest.raises((UserWarning, farl_jax.UserError), match=name):
                farl_jax.load_policy(folder)
        else:
            refused(folder, path, lambda: farl_jax.load_policy(folder))


def test_a_damaged_reward_stops_training_but_not_the_policy(folder, tmp_path):
    action = farl_jax.load_policy(folder)(OBS)
    for path in (exported(folder, "reward"), folder / "champion/reward.py"):
        path.unlink()
        refused(
            folder, path, lambda: farl_jax.train(task=KEYS["task"], design=folder, out=tmp_path / "b", verbose=False)
        )
    assert farl_jax.load_policy(folder)(OBS) == action and not (tmp_path / "b").exists()


@pytest.mark.parametrize(
    ("name", "value"), [("reward.py", b"def reward"), ("design.json", b'"gamma": 0.968'), ("design.json", b"1024")]
)
def test_a_champion_of_format_1_is_compared_with_its_ledger(tmp_path, name, value):
    old = shutil.copytree(FORMAT1 / "search", tmp_path / "search")
    flip(old / "champion" / name, value)
    with pytest.warns(UserWarning, match=f"champion/{name} is not as its run wrote it"):
        read_design(old)


def test_an_edited_design_is_used_with_a_warning(folder):
    design = folder / "champion/design.json"
    design.write_text(json.dumps(json.loads(design.read_text()) | {"steps": 9999}))
    with pytest.warns(UserWarning, match="design.json is not as its run wrote it"):
        assert read_design(folder)[1]["steps"] == 9999


def test_a_run_without_its_policies_is_refused_and_keeps_its_champion(folder):
    class Listener(farl_jax.Callback):
        def on_message(self, text, kind="info"):
            messages.append(text)

    messages = []
    shutil.rmtree(folder / "policies")
    message = refused(
        folder, "policies/wave0-0.npz", lambda: farl_jax.train(**KEYS, out=folder, callbacks=[Listener()])
    )
    assert "`load_policy`" in message and any("wave0-0.npz: it is missing" in text for text in messages)


def test_the_same_command_writes_a_damaged_champion_and_result_again_and_keeps_the_old_ones(folder, trained):
    (stamp := folder / "stamp.json").write_text("1")
    policy = (folder / "champion/policy.npz").read_bytes()
    DAMAGES["cut"](folder / "champion/policy.npz")
    flip(folder / "result.json", b'"steps": 512')
    damaged = set(contents(folder / "champion").values())
    assert finished_result(stamp, 1) is None
    assert farl_jax.train(**KEYS, out=folder).outcome == trained.outcome == finished_result(stamp, 1)["outcome"]
    assert (folder / "champion/policy.npz").read_bytes() == policy and (folder / "result.json.damaged-1").exists()
    assert set(contents(folder / "champion.damaged-1").values()) == damaged
