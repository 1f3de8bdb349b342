import gymnasium
import pytest

from farl_jax import ProgramError, load_policy, train
from farl_jax.programs.checker import Checker
from farl_jax.runs.wrapper import DesignWrapper

COUNTING = """
calls = []

def observe(obs):
    calls.append(1)
    return obs.vector

def reward(step):
    calls.append(1)
    return 1.0
"""


def test_a_run_that_stored_a_program_with_python_state_can_still_be_used(tmp_path, monkeypatch):
    (tmp_path / "counting.py").write_text(COUNTING)
    keys = {"task": "cartpole", "reward": str(tmp_path / "counting.py"), "steps": 256, "verbose": False}
    with pytest.raises(ProgramError, match="MEMORY"):
        train(**keys, out=tmp_path / "run")
    with monkeypatch.context() as patch:  # Store the program as a release without the check did.
        trace = Checker._trace
        patch.setattr(Checker, "_trace", lambda self, source, role, pure: trace(self, source, role, False))
        first = train(**keys, out=tmp_path / "run")
    assert train(**keys, out=tmp_path / "run").champion == first.champion
    assert load_policy(tmp_path / "run")([0.0] * 4).shape == (1,)
    env = DesignWrapper(gymnasium.make("InvertedPendulum-v5"), tmp_path / "run")
    env.reset(seed=0)
    assert env.step([0.0])[1] == 1.0
