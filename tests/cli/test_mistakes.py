import subprocess
import sys
from pathlib import Path

import pytest

from farl_jax.cli.main import run
from farl_jax.cli.overrides import parse_overrides

SCRIPTS = Path(__file__).parents[2] / "scripts"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("search", "task is required"),
        ("search ant", "expected key=value"),
        ("search task=Ant", "Did you mean ant?"),
        ("search task=dorkey", "Did you mean doorkey"),
        ("search task=missing.py", "no task file missing.py"),
        ("search task=gymanx:CartPole-v1", "Did you mean gymnax"),
        ("search task=gymnax:Acrobat-v1", "Did you mean Acrobot-v1?"),
        ("search task=brax:hoper", "Did you mean hopper?"),
        ("search task=brax:hopper physics=native", "choose from auto, generalized, spring, positional, mjx"),
        ("search task=ant physics=spring", "one of Brax's pipelines"),
        ("search task=gymnasium:CartPol-v1", "Did you mean: `CartPole`"),
        ("search task=gymnasium:minigrid:MiniGrid-Empty-5x5-v0", "observation['image'] is not supported"),
        ("search task=ant evaluator=gone.py", "no evaluator file gone.py"),
        ("draft goal=x out=t.py model=gone.xml", "llm is required"),
        ("draft goal=x out=t.py llm=anthropic", "either model=FILE.xml or env="),
        ("search tsak=ant", "Did you mean task?"),
        ("search task=ant budget=smok", "Did you mean smoke?"),
        ("search task=ant budget.stpes=1", "Did you mean budget.steps"),
        ("search task=ant budget.rungs.0.sedes=1", "Did you mean budget.rungs.0.seeds"),
        ("search task=ant budget.rungs.9.seeds=1", "cannot set budget.rungs.9.seeds"),
        ("search task=ant budget.rungs.0.steps=1e8", "more steps than the one before"),
        ("search task=ant budget.sac.tua=0.1", "Did you mean budget.sac.tau"),
        ("search task=cartpole budget=smoke budget.steps=10", "less than the first wave's 6,000"),
        ("search task=ant access=witheld", "Did you mean withheld?"),
        ("search task=ant physics=mxj", "Did you mean mjx?"),
        ("search task=ant method=frl", "Did you mean farl or"),
        ("search task=ant llm=antropic", "Did you mean anthropic?"),
        ("search task=ant llm.model=x", "needs llm=anthropic"),
        ("search task=ant llm=anthropic llm.model=claude-opus-56", "Did you mean claude-opus-5-6"),
        ("search task=ant llm=openai", "needs llm.model=NAME"),
        ("search task=ant llm=openai llm.model=org/big:7b@2", "'org/big:7b@2' has no known price"),
        ("search task=ant llm=openai llm.model=m llm.base_url=localhost:8080", "llm.base_url='localhost:8080' is not"),
        ("search task=ant llm=manual llm.max_usd=1", "llm=manual has no such setting"),
        ("search task=ant llm=replay", "needs llm.replies=DIR"),
        ("search task=ant llm=replay llm.replies=.", "neither a run with an LLM's replies"),
        ("search task=ant method=eureka method.elites=3", "unknown key 'method.elites'"),
        ("search task=ant method=r2e learners=[ppo,sac]", "one fixed learner"),
        ("search task=ant method=r2e memory=earlier", "has no memory"),
        ("search task=cartpole method=r2e budget=smoke budget.steps=10", "less than the 5,120"),
        ("search task=gymnasium:CartPole-v1 method=sparse", "method.reward=FILE"),
        ("compare task=ant methods=[farl,eurika]", "Did you mean eureka?"),
        ("compare task=ant methods=[farl] sparse=r.py", "needs the method `sparse`"),
        ("compare task=ant repeats=0", "repeats=0 is not valid"),
        ("search task=ant learners=[pop]", "Did you mean ppo?"),
        ("search task=ant learners=[sac,dqn]", "dqn cannot take this task's continuous actions"),
        ("search task=ant method=farl_a1 learners=[sac]", "fixes the learner to ppo"),
        ("search task=ant budget.rungs.2.seeds=1", "need two seeds or more"),
        ("search task=ant budget.rungs.1.validity=true", "cannot be a validity rung"),
        ("search task=ant budget.sensing.chunk=1", "Did you mean budget.sensing.chunks"),
        ("search task=ant memory=nowhere", "there is no run in nowhere"),
        pytest.param(f"search task=ant hint={'x' * 4001}", "at most 4000", id="long hint"),
        ("train task=doorkey learner=td3", "td3 cannot take this task's discrete actions"),
        ("search task=ant seed=1,2", "several values"),
        ("search task=ant seed=-1", "seed=-1 is not valid"),
        ("search task=ant seed=zéro", "seed='zéro' is not valid"),
        ("search task=ant start=[gone.py]", "cannot read the program gone.py"),
        ("train task=ant learner=sca", "Did you mean sac?"),
        ("train task=ant gamma=0.9", "Did you mean learner.gamma?"),
        ("train task=ant learner.learning_rte=0.1", "Did you mean learner.learning_rate"),
        ("train task=ant learner.gamma=nan", "finite"),
        ("train task=ant learner.gamma=2", "less than or equal to 1"),
        ("train task=ant learner.batch_size=100", "must divide"),
        ("train task=ant steps=1.5", "steps=1.5 is not valid"),
        ("train task=ant steps=true", "no boolean"),
        ("train task=ant seeds=0", "seeds=0 is not valid"),
        ("train task=ant design=nowhere", "no champion in nowhere"),
        ("train task=cartpole weights.nativ=2", "Did you mean native?"),
        ("check task=ant program=.", "cannot read the program ."),
        ("train task=ant cluster=host", "cluster=HOST:PORT cluster.processes=N"),
        ("train task=ant cluster=127.0.0.1:1 cluster.processes=2 cluster.process=2", "with I below N"),
        ("train task=ant cluster.procceses=2", "Did you mean"),
        ("train -m task=ant seed=0,1 hydra/launcher=slurm", "hydra/launcher/slurm"),
        ("bench suite=pears", "Did you mean peers?"),
    ],
)
def test_a_mistake_exits_with_2_and_leaves_nothing(capsys, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    name, *arguments = command.split()
    assert run(name, arguments) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_paths_are_taken_as_typed_and_the_rest_by_hydras_grammar():
    arguments = [
        "out=l'été, 1=2",
        'reward=[a b.py, "c,d.py",don\'t.py]',
        "+steps=1e6",
        "learner.hidden=[8,8]",
        "program=1",
        "hint=don't fall, [é]",
    ]
    assert parse_overrides(arguments) == {
        "out": "l'été, 1=2",
        "reward": ["a b.py", "c,d.py", "don't.py"],
        "steps": 1e6,
        "learner.hidden": [8, 8],
        "program": "1",
        "hint": "don't fall, [é]",
    }


@pytest.mark.parametrize(
    ("term", "status", "expected"), [("2", 0, "[b]two[/b] yes 2 2 2"), ("step.obs[4]", 2, "r.py: line 2: IndexError")]
)
def test_the_check_script(tmp_path, term, status, expected):
    (tmp_path / "r.py").write_text(f"def reward(step):\n    return {{'[b]two[/b]': {term}}}\n")
    command = [sys.executable, SCRIPTS / "check.py", "task=cartpole", "program=r.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == status and expected in " ".join((done.stdout + done.stderr).split())
    assert len(done.stderr.splitlines()) == (status != 0)
