import os
import re
import runpy
import subprocess
import sys

import jax
import numpy as np
import psutil
import pytest

from farl_jax import ProgramError, UserError, load_task, testing
from farl_jax.bundled import bundled
from farl_jax.programs import checker as checker_module
from farl_jax.programs.checker import Checker
from farl_jax.programs.dispatch import ProgramSet, reward_lanes
from farl_jax.programs.program import starting_memory
from farl_jax.programs.source import read_source
from farl_jax.tasks.episodes import Transition
from farl_jax.tasks.rollouts import random_rollouts

HEAD = "import jax\nimport jax.numpy as jnp\nimport numpy as np\n"


def reward(expression, top=""):
    """The expression stands on line 6."""
    return f"{HEAD}{top}\ndef reward(step):\n    x = step.next_obs.vector; return {expression}\n"


def observe(expression):
    return f"{HEAD}\ndef observe(obs):\n    return {expression}\n"


def remembering(initial, later):
    return reward("0.0", f"MEMORY = {initial}") + f"def remember(step):\n    return {later}\n"


REFUSED = [
    (reward("(1"), r"line 6: syntax error"),
    ("return 1", r"line 1: syntax error: 'return' outside"),
    ("x = '\0'", "syntax error"),
    ("#" * 100_001, "longer than the limit"),
    ("", "neither `observe"),
    ("def reward(obs, action):\n    return 0", r"line 1: wrong signature.*reward\(step\)"),
    ("reward = 3", "wrong signature"),
    (reward("{'_only_logged': 1}"), "no summed term"),
    (reward("None"), "returns nothing"),
    (reward("1, 2"), "returns a tuple"),
    (reward("{'a': 'text'}"), "'a' must be a number"),
    (reward("{'a': 1j}"), "'a' must be real"),
    (reward("{1: 1}"), "name must be a printable string"),
    (reward("{'a': 1, '_b': x[:2]}"), r"'_b' must be a scalar.*\(2,\)"),
    (reward("{f't{i}': 1 for i in range(33)}"), "33 terms; the limit is 32"),
    (reward("1 if x[0] > 0 else 0"), r"line 6: .*jnp\.where"),
    (reward("max(x[0], 0)"), r"line 6: .*jnp\.maximum"),
    (reward("float(x[0])"), r"line 6: .*no concrete number"),
    (reward("np.exp(x[0])"), r"line 6: NumPy cannot take a traced value"),
    (reward("x[x > 0].sum()"), r"line 6: .*mask"),
    (reward("undefined"), "line 6: NameError.*undefined"),
    (reward("step.next_obs.velocty[0]"), "line 6: .*unknown field 'velocty'. Did you mean velocity"),
    (reward("step.obs.shape[0]"), r"not an array; write \.vector\.shape"),
    (reward("jnp.sum(step.obs)"), r"line 6: .*\.vector"),
    (reward("step.next_ob[0]"), "Did you mean next_obs"),
    (reward("step.memory['a']"), "line 6: .*unknown key 'a'"),
    *[
        (reward(f"step.{name}"), f"line 6: .*step.{name} is withheld")
        for name in ("native_reward", "terminated", "info")
    ],
    (reward("step._privileged"), "line 6: .*not allowed"),
    (reward("step.obs[-28]"), "line 6: .*index -28"),
    (reward("step.action[8]"), "line 6: .*index 8"),
    (reward("step.obs.velocity[3]"), "line 6: .*index 3"),
    (reward("step.obs[[0, 27]].sum()"), "line 6: index 27 is out of range"),
    (reward("x[jnp.array([0, -29])].sum()"), "line 6: index -29 is out of range"),
    (reward("x[jnp.arange(4) * 2 + 21].sum()"), "line 6: index 27 is out of range"),
    (reward("x[jnp.int32(30)]"), "line 6: index 30 is out of range"),
    (reward("x.reshape(3, 9)[np.array([0, 1]), np.array([2, 9])].sum()"), "index 9 is out of range for axis 1"),
    (reward("jnp.take(x, 40)"), "line 6: index 40 is out of range"),
    (reward("x.at[27].set(1.0).sum()"), "line 6: .*index 27"),
    (reward("jax.lax.dynamic_slice(x, (26,), (2,)).sum()"), "line 6: index 27 is out of range"),
    (reward("jax.lax.cond(x[0] > 0, lambda: x[np.array([50])].sum(), lambda: 0.0)"), "index 50 is out of range"),
    (reward("x[0]", "TABLE = jnp.ones(3)[3]"), "line 4: .*index 3"),
    (reward("{'a': 1, '_b': jnp.sqrt(x[13])}"), "'_b' is non-finite"),
    (reward("1 / (step.t - 20)"), "'total' is non-finite"),
    (observe("jnp.log(obs[13:14])"), "observe gives a non-finite value"),
    (observe("obs"), r"not an array; use its \.vector"),
    (observe("obs[0]"), r"1-D array, but its shape is \(\)"),
    (observe("jnp.zeros(513)"), "513 values"),
    (observe("obs.memory"), "unknown field 'memory'"),
    (remembering("{'a': 0}", "{'b': 0}"), r"keys \['b'\], but MEMORY declares \['a'\]"),
    (remembering("{'a': 0}", "{'a': step.action}"), r"'a' with shape \(8,\)"),
    (remembering("[0]", "[0]"), "MEMORY must be a dict"),
    (remembering("{'a': jnp.zeros(2000)}", "step.memory"), "the limit is 1,024"),
    (reward("0") + "def remember(step):\n    return {}", "`remember` needs MEMORY"),
    (reward("0", "import os"), "line 4: `import os` is not allowed"),
    (reward("0", "from . import x"), "line 4: .*not allowed"),
    (reward("0", "from numpy import load"), "line 4: .*files"),
    (reward("0", "from jax._src import core"), "line 4: .*private"),
    (reward("0", "import dataclasses; dataclasses.sys"), "line 4: `dataclasses.sys` is not allowed"),
    (reward("open('f').read()"), "line 6: `open` is not allowed"),
    (reward("__import__('os')"), "line 6: `__import__` is not allowed"),
    (reward("eval('1')"), "line 6: `eval` is not allowed"),
    (reward("np.loadtxt('f')"), "line 6: `numpy.loadtxt` is not allowed"),
    (reward("np.ones(1).tofile('f')"), "line 6: .*files"),
    (reward("np.rec.array(np.ones(1)).__class__"), "line 6: .*not allowed"),
    (reward("getattr(step, '__cl' + 'ass__')"), "line 6: .*not allowed"),
    (reward("0", "jnp.sum = None"), "line 4: .*may not change the module"),
    (reward("jax.debug.print('x')"), "line 6: .*callbacks"),
    (reward("jax.pure_callback(abs, x[0], x[0])"), "line 6: .*callbacks"),
    (reward("jax.lax.while_loop(lambda v: v < 1, lambda v: v + 1, x[0])"), "line 6: .*while_loop"),
    (reward("jax.lax.fori_loop(0, step.t, lambda i, v: v + 1, 0)"), "line 6: while_loop, and fori_loop with traced"),
    (reward("jax.lax.fori_loop(0, 10**7, lambda i, v: v * 0.5, x[0])"), "operations per transition; the limit"),
    (reward("jnp.outer(jnp.tile(x, 100), jnp.tile(x, 100)).sum()"), "operations per transition; the limit"),
    (reward("0", "raise SystemExit(0)"), "line 4: SystemExit"),
]


@pytest.mark.parametrize(("source", "cause"), REFUSED, ids=[re.sub(r"\W+", "-", cause)[:40] for _, cause in REFUSED])
def test_refusal_names_the_cause(checker, source, cause):
    with pytest.raises(ProgramError, match=cause):
        checker("ant").check(source)


ORDINARY = """
from __future__ import annotations
import collections, functools, math
from dataclasses import dataclass, field
from typing import NamedTuple
from collections.abc import Callable
import jax, jax.nn, numpy as np
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import logsumexp
from math import *

@dataclass(frozen=True)
class Weights:
    speed: float = 2.0
    more: list = field(default_factory=list)

class Pair(NamedTuple):
    a: float
    b: float

class Base:
    def __init__(self):
        self.k = np.array([1.0, 2.0]).sum()

class Child(Base):
    def __init__(self):
        super().__init__()

Point = collections.namedtuple("Point", "x y")

@functools.partial(jax.jit, static_argnums=1)
def power(x, n):
    return x**n

@jax.jit
def reward(step, unused=None):
    print("tracing", step.t)
    assert len(step.obs) == 27
    if step.action.shape != (8,):
        raise ValueError("eight actuators")
    open = input = getattr(step.next_obs, "height")
    vx, vy, vz = step.next_obs.velocity
    return {
        "a_speed": Weights().speed * Pair(vx, vy).a,
        "b_scan": lax.scan(lambda total, v: (total + v, None), 0.0, step.action)[0],
        "c_constant": Child().k * Point(pi, math.e).x,
        "d_single": power(step.next_obs[0:1], 2),
        "e_flag": open > input,
        "f_sorted": jnp.sort(step.action)[-1] + 0 * logsumexp(step.action) + 0 * jnp.linalg.det(jnp.eye(3) * vz),
        "g_clipped": jnp.take(step.action, 99, mode="clip") + jnp.arange(3.0)[step.t] * 0,
        "h_solved": jnp.linalg.solve(jnp.eye(2) * (1 + vx**2), jnp.ones(2))[0],
    }

if __name__ == "__main__":
    import sys, torch
    open(sys.argv[1])
"""


def run(program, actions):
    """The terms of consecutive steps in which every observed value is 0.5."""
    memory, obs, rows = np.array(starting_memory(program), np.int32)[None, None], np.full((1, 1, 27), 0.5, "f"), []
    info = {name: np.zeros((1, 1), "f") for name in load_task("ant").interface.info}
    for t, action in enumerate(actions):
        action, t = np.broadcast_to(np.float32(action), (1, 1, 8)), np.full((1, 1), t, np.int32)
        step = Transition(obs, action, obs, t, np.ones((1, 1), "f"), np.zeros((1, 1), bool), info)
        terms, memory = reward_lanes(ProgramSet((program,)), np.zeros(1), step, memory, len(program.terms))
        rows.append(dict(zip(program.terms, terms[0, 0].tolist(), strict=True)))
    return rows


def test_ordinary_python_gives_the_right_values(checker):
    (terms,) = run(checker("ant").check(ORDINARY), [np.arange(8) / 10])
    assert list(terms.values()) == pytest.approx([1.0, 2.8, 3 * np.pi, 0.25, 0.0, 0.7, 0.7, 0.8], abs=1e-5)


@pytest.mark.parametrize(
    ("expression", "terms"),
    [
        ("True", {"total": 1}),
        ("jnp.repeat(x[:3], np.array([1, 2, 0])).sum() + jnp.insert(x, 27, 1.0)[-1]", {"total": 2.5}),
        ("x.at[30].get(mode='fill', fill_value=7)", {"total": 7}),
        ("x[:1]", {"total": 0.5}),
        ("2, {'a': 3, 'total': 4}", {"total": 2, "_a": 3, "_total": 4}),
    ],
)
def test_every_form_of_result(checker, expression, terms):
    assert run(checker("ant").check(reward(expression)), [0]) == [terms]


def test_memory_takes_promoted_dtypes_and_keeps_every_bit(checker):
    source = reward(
        "{'sum': step.memory['sum'], 'lag': step.memory['lag'], 'big': step.memory['big'] - 2**30}",
        "MEMORY = {'sum': 0, 'lag': False, 'big': 2**30}",
    )
    source += (
        "def remember(step):\n    m = step.memory\n"
        "    return {'lag': m['sum'], 'sum': m['sum'] + step.action[0], 'big': m['big'] + 1}"
    )
    assert run(checker("ant").check(source), [0.25, 0.5, 0])[-1] == {"sum": 0.75, "lag": 0.25, "big": 2}


def test_available_access_permits_the_privileged_inputs(checker):
    program = checker("ant", "available").check(
        reward("step.native_reward + step.terminated + step.info['x_velocity']")
    )
    assert run(program, [0]) == [{"total": 1.0}]
    with pytest.raises(ProgramError, match="Did you mean x_velocity"):
        checker("ant", "available").check(reward("step.info['xvelocity']"))


def test_limits_kill_a_program_and_the_next_one_still_passes(monkeypatch):
    monkeypatch.setattr(checker_module, "TIME_LIMIT", 3.0)
    monkeypatch.setattr(checker_module, "_GRACE", 1.0)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    task = load_task("cartpole")
    with Checker.from_probe(task.interface, random_rollouts(task, 0, 16)) as checker:
        with pytest.raises(ProgramError, match="line 1: the program exceeded the time limit of 3 seconds"):
            checker.check("while True: abs(1)")
        with pytest.raises(ProgramError, match="time limit"):  # one call into C, which no alarm interrupts
            checker.check("x = sum(range(10**12))")
        checker._setup = (60.0, *checker._setup[1:])
        monkeypatch.setattr(checker_module, "TIME_LIMIT", 60.0)
        with pytest.raises(ProgramError, match="memory limit"):
            checker.check("import numpy as np\nx = [np.ones(10**7) for _ in range(60)]")
        assert list(checker.check("reward = lambda step: 1").terms) == ["total"]
        worker = psutil.Process(checker._worker.pid)
        assert worker.pid != os.getpid() and "dummy" not in worker.environ().values()
    assert not worker.is_running()


@pytest.mark.parametrize("action", ["open(path, 'w')", "open(__file__ + '.txt')", "subprocess.run(['touch', path])"])
def test_the_guarded_process_cannot_reach_files_or_processes(tmp_path, action):
    """The backstop, for whatever gets past the checks on names."""
    script = tmp_path / "guarded.py"
    script.write_text(
        "import subprocess\nfrom farl_jax.programs.sandbox import guard_process\n"
        f"path = {str(tmp_path / 'made')!r}\nguard_process()\n{action}\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert "PermissionError: programs may not touch" in done.stderr and not (tmp_path / "made").exists()


def test_programs_are_exported_for_every_platform(checker):
    exported = jax.export.deserialize(bytearray(checker("ant").check(reward("x[0]"))._reward))
    assert exported.platforms == ("cpu", "cuda", "tpu")


@pytest.mark.parametrize(
    "saved", [lambda s: s.replace("\n", "\r\n").encode(), lambda s: s.encode("utf-8-sig"), lambda s: s.encode()]
)
def test_files_read_the_same_however_they_were_saved(tmp_path, saved):
    source = "# clé\n" + reward("1")
    (tmp_path / "r.py").write_bytes(saved(source))
    assert read_source(tmp_path / "r.py") == source


def test_a_file_in_another_encoding_is_named(tmp_path):
    (tmp_path / "r.py").write_bytes(reward("1").encode("utf-16"))
    with pytest.raises(UserError, match="not UTF-8"):
        read_source(tmp_path / "r.py")


def reference_programs():
    """Each task and access setting starts a worker, so only the first two tasks' are default tests."""
    for path in sorted(bundled("programs").glob("*/*.py")):
        marks = () if path.parent.name in ("ant", "doorkey") else pytest.mark.long
        yield pytest.param(path, id=f"{path.parent.name}/{path.name}", marks=marks)


@pytest.mark.parametrize("path", list(reference_programs()))
def test_reference_programs_pass(checker, path):
    widths = {
        "ant/farl_withheld": 57,
        "doorkey/farl_available": 115,
        "door/farl_withheld": 47,
        "hand/farl_available": 111,
    }
    for access in [path.stem.removeprefix("farl_")] if "farl" in path.stem else ["withheld", "available"]:
        program = checker(path.parent.name, access).check(read_source(path))
        assert program.width == widths.get(f"{path.parent.name}/{path.stem}", 0)
        rare = path.stem == {"ant": None, "doorkey": "farl_withheld"}.get(path.parent.name, "sparse")
        assert rare or any(term.high > term.low for term in program.terms.values())


@pytest.mark.parametrize(
    ("action", "before", "after", "paid"),
    [
        ("pickup", 0.5, 0.1, {"key": 2.0}),
        ("pickup", 0.5, 0.5, {}),  # the carried key stays in view, which is why random play earns nothing
        ("forward", 0.1, 0.8, {"goal": 0.8}),
        ("toggle", 0.1, 0.4, {"door": 0.15}),
        ("left", 0.5, 0.1, {}),
        ("left", 0.1, 0.8, {}),
        ("right", 0.1, 0.4, {}),
    ],
)
def test_the_papers_doorkey_reward_pays_a_change_in_view_for_its_own_action_alone(action, before, after, paid):
    obs, next_obs = np.zeros((2, 148), np.float32)
    obs[0], next_obs[0] = before, after
    program = runpy.run_path(str(bundled("programs") / "doorkey/farl_withheld.py"))
    terms = program["reward"](testing.make_step("doorkey", obs=obs, action=action, next_obs=next_obs))
    expected = {"key": 0, "goal": 0, "door": 0, "time": -0.0015} | paid
    assert {name: float(value) for name, value in terms.items()} == pytest.approx(expected, abs=1e-5)
