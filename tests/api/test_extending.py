"""The examples of docs/extending.md, as a package outside the repository."""

import importlib
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import lane_pixels
import lane_world
import manual
import numpy as np
import planted
import probes
import pytest
from flax import nnx

import farl_jax
from farl_jax.cli.main import run
from farl_jax.learners import DQN, PPO, SAC, Learner, make_learner, static_field
from farl_jax.methods import Capabilities
from farl_jax.references import from_json, instantiate
from farl_jax.runs.arrays import load_arrays
from farl_jax.runs.ledger import read_ledger
from farl_jax.skills.backbones import choose_backbone
from farl_jax.skills.loading import load_benchmark


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside")
    (folder / "my_lab").mkdir()
    for code in manual.blocks("extending.md"):
        (folder / code.split()[1]).write_text(code)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield folder


def example(name):
    module, _, attribute = name.partition(":")
    return getattr(importlib.import_module(f"my_lab.{module}"), attribute)


def choose(step):
    return step.obs.kind[probes.CHOICE] * (step.action == 2)


class Interrupt(farl_jax.Callback):
    def on_wave_start(self, wave, progress):
        if wave == 1:
            raise KeyboardInterrupt


def test_a_package_adds_a_learner_a_method_and_a_proposer_and_searches_resumes_reports_and_loads(lab, probe_tasks):
    """The run begins from objects in this process, and is resumed by the page's command in another."""
    objects = {"learners": [example("learner:Reinforce")], "proposer": example("proposer:FieldChanges")()}
    objects |= {"method": example("method:HillClimbing")(waves=2), "task": probe_tasks["discrete"], "budget": "smoke"}
    whole = farl_jax.search(**objects, out=lab / "whole", verbose=False)
    with pytest.raises(KeyboardInterrupt):
        farl_jax.search(**objects, out=lab / "lab-run", callbacks=[Interrupt()], verbose=False)
    _, *arguments = shlex.split(manual.blocks("extending.md", "sh")[0].replace("\\\n", ""))
    script = f"""
import sys, farl_jax
from farl_jax.cli.main import run
assert run("search", {[*arguments[1:], f"task={probe_tasks['discrete']}"]}) == 0
print(farl_jax.load_policy("lab-run")([0, 0, 1, 0]))"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=lab, text=True)
    result = json.loads((lab / "lab-run/result.json").read_text())
    assert "resuming lab-run after wave 1" in printed and "proposer my_lab.proposer:FieldChanges" in printed
    assert result["designs"] == json.loads(json.dumps(whole.designs)) and result["outcome"] == whole.outcome
    assert [row["operator"] for row in whole.designs[:-1]] == ["fresh"] * 3 + ["mutate"] * 3
    assert (whole.designs[-1]["purpose"], whole.designs[-1]["id"]) == ("final", whole.champion["id"])
    assert (whole.method, whole.llm, whole.champion["learner"]) == ("my_lab.method:HillClimbing", None, "reinforce")
    assert int(printed.split()[-1]) == farl_jax.load_policy(whole.out)([0, 0, 1, 0])
    assert not (whole.out / "champion/network.npz").exists()

    (lab / "lab-run/report.html").unlink()
    assert run("report", [f"run={lab / 'lab-run'}"]) == 0
    page = (lab / "lab-run/report.html").read_text()
    assert "my_lab.proposer:FieldChanges" in page and "REINFORCE" in page and "built in" not in page

    code = f"import farl_jax; farl_jax.load_policy({str(whole.out)!r})"
    elsewhere = subprocess.run([sys.executable, "-c", code], cwd=whole.out, capture_output=True, text=True)
    assert "cannot import my_lab.learner:Reinforce" in elsewhere.stderr


def test_the_example_learner_learns_and_farl_tunes_it_beside_a_built_in_one(lab, probe_tasks, tmp_path):
    rungs = [{"steps": 4096, "proposed": 2}, {"steps": 8192, "promoted": 2, "proposed": 2, "episodes": 32}]
    keys = planted.search_keys(probe_tasks["discrete"], rungs, learners=["ppo", "my_lab.learner:Reinforce"])
    keys |= {"budget.reinforce.learning_rate": 0.01, "budget.populations": 2}
    result = farl_jax.search(**keys, start=choose, out=tmp_path, verbose=False)
    with read_ledger(tmp_path) as ledger:
        first, *_ = entries = ledger.entries()
    assert first.origin.operator == "start" and first.design.learner == example("learner:Reinforce")(learning_rate=0.01)
    deeper = next(e for e in entries[2:] if e.design == first.design)
    assert deeper.results[0].reused_steps == 4096 and list(deeper.results[0].curve[-1].learner_metrics) == ["loss"]
    assert deeper.score > 0.1 and farl_jax.load_policy(result.out)(np.eye(4)[probes.CHOICE]) == 2


def test_a_flax_network_trains_on_exactly_its_features_and_reloads(lab, probe_tasks, tmp_path):
    learner = SAC(warmup=2000, tau=0.1, network=example("network:Residual")(width=48))
    keys = {"task": probe_tasks["box"], "observation": lambda obs: obs[1:], "steps": 6000, "verbose": False}
    result = farl_jax.train(**keys, learner=learner, out=tmp_path / "a")
    stored = {"$class": "my_lab.network:Residual", "fields": {"width": 48}}
    assert result.champion["hyperparameters"]["network"] == stored
    assert np.load(result.out / "champion/policy.npz")["actor/module/Dense_0/kernel"].shape == (1, 3, 48)
    assert farl_jax.load_policy(result.out)(np.eye(4)[probes.CHOICE])[0] == pytest.approx(0.5, abs=0.15)
    again = farl_jax.train(task=probe_tasks["box"], design=result.out, out=tmp_path / "b", verbose=False)
    assert (again.champion, again.outcome) == (result.champion, result.outcome)


class Dense(nnx.Module):
    def __init__(self, width, *, rngs):
        self.linear = nnx.Linear(4, width, rngs=rngs)

    def __call__(self, x):
        return self.linear(x)


@pytest.mark.parametrize(
    "network", [nn.Sequential([nn.Dense(5), nn.relu]), nnx.bridge.to_linen(Dense, 5), "my_lab.network:Residual"]
)
def test_a_network_survives_being_stored(lab, network):
    learner = make_learner(PPO, {"network": network})
    loaded = make_learner("ppo", json.loads(json.dumps(learner.hyperparameters())))
    params = learner.init_network(jax.random.key(0), jnp.ones(4), 2)
    assert loaded == learner and hash(loaded) == hash(learner)
    np.testing.assert_array_equal(*(each.apply_network(params, jnp.eye(4)) for each in (loaded, learner)))


def test_a_provider_of_ones_own_answers_the_searchs_prompts(lab, probe_tasks, tmp_path):
    program = "```python\ndef reward(step):\n    return step.obs.kind[3] * (step.action == 2)\n```"
    (answer := tmp_path / "answer").write_text(f"#!/bin/sh\ncat > {tmp_path}/prompt\ncat <<'END'\n{program}\nEND\n")
    answer.chmod(0o700)
    keys = planted.search_keys(probe_tasks["discrete"], [{"steps": 512, "proposed": 1}], out=tmp_path / "run")
    result = farl_jax.search(**keys, llm="my_lab.provider:Program", verbose=False, **{"llm.model": os.fspath(answer)})
    assert result.llm == "my_lab.provider:Program" and "Choose well." in (tmp_path / "prompt").read_text()
    assert "step.action == 2" in (result.out / "champion/reward.py").read_text()


def test_a_backbone_of_ones_own_is_pretrained_adapted_and_reloaded(lab, tmp_path, capfd):
    keys = {"budget": "smoke", "budget.pretraining.updates": 600, "rounds": 1, "verbose": False}
    result = farl_jax.evolve(task=lane_world.__file__, backbone=example("backbone:OneLayer")(32), out=tmp_path, **keys)
    assert capfd.readouterr() == ("", "") and result["settings"]["backbone_settings"] == {"width": 32}
    assert result["rounds"][1]["practice"] and "my_lab.backbone:OneLayer" in (tmp_path / "report.html").read_text()
    policy = farl_jax.load_skills(result["out"])
    assert [policy(task, [2, 2, 0, 0])[0] for task in (lane_world.FLAG, lane_world.BELL)] == [
        lane_world.RIGHT,
        lane_world.RING,
    ]


def test_a_transformer_of_ones_own_sees_reads_and_acts_in_chunks_and_its_lora_mends_the_bottleneck(lab, tmp_path):
    backbone = example("vla:MyVla")(example("model:Transformer")(actions=4, chunk=2, patch=4))
    budget = {"pretraining.updates": 500, "pretraining.batch_size": 64, "steps": 6144, "ppo.learning_rate": 0.003}
    budget |= {"ppo.envs": 16, "ppo.rollout": 16, "ppo.batch_size": 64, "checkpoints": 3}
    keys = {"budget": "smoke", "rounds": 1, "verbose": False} | {f"budget.{k}": v for k, v in budget.items()}
    before, after = farl_jax.evolve(task=lane_pixels.__file__, backbone=backbone, out=tmp_path, **keys)["rounds"]
    assert before["seen"] < 0.2 and after["seen"] > 0.7
    adapted = load_arrays(tmp_path / after["registry"]["go"])["lora"]
    assert sorted(adapted) == ["attention/query", "attention/value", "decoder", "hidden"]
    policy, sense = farl_jax.load_skills(tmp_path), load_benchmark(lane_pixels.__file__).sense
    one_from_the_flag = [x[0] for x in sense(np.array([[1.0, 2, 0, 0]]))]
    for wording in (None, "please walk to the flag", "now walk to the flag"):
        chunk, _ = policy(lane_world.FLAG, one_from_the_flag, wording)
        assert chunk.tolist() == [lane_world.RIGHT, lane_world.WAIT]
    with pytest.raises(farl_jax.UserError, match=r"pair \(image, proprioception\), of shapes \(4, 8, 1\) and \(2,\)"):
        policy(lane_world.FLAG, [1, 2, 0, 0])
    with pytest.raises(farl_jax.UserError, match="divide one of bytes by 255"):
        policy(lane_world.FLAG, (np.zeros((4, 8, 1), np.uint8), [0, 0]))


def test_a_class_with_a_flax_module_for_a_field_can_be_named_in_a_command(lab):
    _, stored = choose_backbone("my_lab.vla:MyVla", lane_pixels.benchmark())
    assert from_json(stored) == example("vla:MyVla")()
    with pytest.raises(farl_jax.UserError, match="cannot be set, because MyVla has a field, such as a Flax module"):
        instantiate("my_lab.vla:MyVla", {"model": 1}, "method", ())


class Unfinished(Learner):
    pass


class WrongShape(DQN):
    def act(self, actor, actions, obs, key):
        return obs


class Untraceable(PPO):
    sizes: tuple[int, ...] = (1, 2)


class Shaped(PPO):
    sizes: tuple[int, ...] = static_field((1, 2))


class Greedy:
    capabilities = Capabilities(several_learners=False)

    def start(self, setup):
        method = example("method:HillClimbing")().start(setup)
        return type(method)(setup, 1000, method.wave)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"learners": Unfinished}, "Unfinished does not define `init`"),
        ({"learners": WrongShape}, "the result of `act`"),
        ({"learners": Untraceable}, "declare it with `static_field`"),
        ({"learners": [Shaped(), Shaped(sizes=(3,))]}, "two of the learners are named 'shaped'"),
        ({"learners": PPO(gamma=2.0)}, "gamma=2.0 is not valid"),
        ({"learners": "pathlib:Path"}, "an instance of farl_jax.learners.Learner"),
        ({"learners": "my_lab.learner:Missing"}, "cannot import my_lab.learner:Missing"),
        ({"learners": PPO(network=nn.Sequential([lambda x: x]))}, "a run cannot store"),
        ({"learners": PPO(network=nn.BatchNorm(use_running_average=True))}, "batch_stats"),
        ({"learners": PPO(network=Path)}, "must be a flax.linen.Module"),
        ({"method": "my_lab.proposer:FieldChanges"}, "has no method `start`"),
        ({"method": "my_lab.method:HillClimbing", "method.wave": 1}, "Did you mean method.waves"),
        ({"method": "my_lab.method:HillClimbing", "start": choose}, "takes no `start`"),
        ({"method": Greedy}, "plans 7,500,000 steps"),
        ({"proposer": "my_lab.proposer:FieldChanges", "llm": "manual"}, "either `proposer` or `llm`"),
        ({"proposer": "builtin"}, "package.module:Name"),
        ({"llm": "my_lab.provider:Program", "llm.effort": "low"}, "llm.effort has no effect"),
        ({"callbacks": [print]}, "inherits from farl_jax.Callback"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_folder(lab, probe_tasks, tmp_path, keys, message):
    with pytest.raises(farl_jax.UserError, match=message):
        farl_jax.search(task=probe_tasks["discrete"], budget="smoke", out=tmp_path / "run", verbose=False, **keys)
    assert not list(tmp_path.iterdir())
