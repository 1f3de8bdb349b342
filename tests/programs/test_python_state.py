import datetime
import enum
import functools
import itertools
import logging
import os
import pathlib
import random
import sys
import textwrap
import time
import types
from time import perf_counter as seconds

import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest

from farl_jax import PopulationTrainer, ProgramError, load_task
from farl_jax.programs.functions import trace_user_function

HEAD = "import collections, dataclasses, functools\nimport jax, jax.numpy as jnp, numpy as np\n"


def program(top, body):
    return f"{HEAD}{top}\ndef reward(step):\n    x = step.next_obs.angle\n{textwrap.indent(body, '    ')}\n"


def trace(function, name="reward"):
    return trace_user_function(function, name, load_task("cartpole").interface)


def as_module(source):
    module = types.ModuleType("mine")
    exec(source, vars(module))
    return module


COUNTER = (
    "def make():\n    n = 0\n    def count():\n        nonlocal n\n        n += 1\n        return n\n    return count\n"
)
TICK = "    def tick(self):\n        self.n += 1\n        return self.n\n"
# Each case has the code at import, the body of `reward`, and the name that the refusal must give.
STATE = {
    "late counter": ("calls = 0", "global calls\ncalls += 1\nreturn x * (calls > 100)", "calls"),
    "new global": ("", "global last\nlast = x\nreturn x", "last"),
    "flag": ("first = True", "global first\nbonus, first = first, False\nreturn bonus", "first"),
    "dict": ("s = {'last': 0.0}", "before = s['last']\ns['last'] = x\nreturn x - before", "s"),
    "first value": ("s = {}", "return x - s.setdefault('start', x)", "s"),
    "nested": ("s = ({'a': [[0]]},)", "s[0]['a'][0][0] += 1\nreturn x", "s"),
    "list and NumPy": ("seen = []", "seen.append(x)\nreturn np.mean(seen)", "seen"),
    "bound method": ("add = set().add", "add(1)\nreturn x", "add"),
    "deque": ("d = collections.deque([0.0], 1)", "d.append(x)\nreturn d[0]", "d"),
    "user dict": ("d = collections.UserDict(n=0)", "d['n'] += 1\nreturn x", "d.data"),
    "array": ("visits = np.zeros(5000)", "view = visits[2500:]\nview[0] += 1\nreturn x", "visits"),
    "MEMORY itself": ("MEMORY = {'a': 0.0}", "MEMORY['a'] = x\nreturn x", "MEMORY"),
    "nonlocal": (COUNTER + "count = make()", "return count()", "n"),
    "class": ("class C:\n    n = 0", "C.n += 1\nreturn x", "C.n"),
    "base class": ("class B:\n    a = []\nclass C(B): pass", "C().a.append(1)\nreturn x", "C.a"),
    "instance": (f"class C:\n    n = 0\n{TICK}c = C()", "return c.tick()", "c.n"),
    "slots": (f"@dataclasses.dataclass(slots=True)\nclass C:\n    n: int = 0\n{TICK}c = C()", "return c.tick()", "c.n"),
    "function": ("", "reward.last = getattr(reward, 'last', 0.0) + x\nreturn reward.last", "reward.last"),
    "default": ("def f(x, kept=[]):\n    kept.append(x)\n    return kept[0]", "return f(x)", "kept"),
    "keyword default": ("def f(*, kept={}):\n    kept[1] = 1", "f()\nreturn x", "kept"),
    "partial": ("f = functools.partial(lambda a: a.pop(), [1, 2])", "return f()", "f"),
    "jitted": ("n = [0]\n@jax.jit\ndef f(x):\n    n[0] += 1\n    return x\nf(jnp.float32(0))", "return f(x)", "n"),
    "in a scan": ("n = [0]", "return jax.lax.scan(lambda c, _: (c, n.append(1)), x, length=2)[0]", "n"),
    "iterator": ("it = iter([1.0] * 500)", "return next(it)", "it"),
    "zip": ("it = zip(range(500), range(500))", "return next(it)[0]", "it"),
    "generator": ("def g():\n    for _ in range(500):\n        yield 1\nit = g()\nnext(it)", "return next(it)", "it"),
    "cached list": ("@functools.cache\ndef s():\n    return [0]", "s()[0] += 1\nreturn x", "s"),
    "cached dict": ("@functools.lru_cache(4)\ndef s():\n    return {}", "s()['last'] = x\nreturn x", "s"),
    "key": (
        "key = jax.random.key(0)",
        "global key\nkey, k = jax.random.split(key)\nreturn jax.random.normal(k)",
        "key",
    ),
}
RANDOM = {
    "np.random": ("", "return np.random.normal()"),
    "imported": ("from numpy.random import rand", "return x * (rand() < 1e-9)"),
    "seeded generator": ("rng = np.random.default_rng(0)", "return rng.normal()"),
    "its method": ("draw = np.random.RandomState(0).randn", "return draw()"),
    "new generator": ("", "return x * (np.random.default_rng().random() < 1e-9)"),
    "new RandomState": ("", "return np.random.RandomState().rand()"),
}
PURE = program(
    """
W = np.random.default_rng(0).normal(size=3) + np.random.RandomState(1).rand(3)
rng = np.random.default_rng(2)
TABLE, stack, calls = {}, [], 0
for i in range(3):
    TABLE[i] = rng.normal()
def set_up():
    global calls
    calls += 1
set_up()
@functools.cache
def grid(n):
    return jnp.linspace(0, 1, n)
@functools.lru_cache(8)
def options(n):
    return {"n": n}
class Scale:
    @functools.cached_property
    def value(self):
        return np.ones(2)
scale = Scale()
class Sum:
    def __init__(self):
        self.parts = []
"""
    + COUNTER,
    """
total, count, local = Sum(), make(), W.copy()
total.parts.append(x)
local[0] = count() + count() + np.random.default_rng(3).normal() + np.random.RandomState(4).rand()
stack.append(x)
noise = jax.random.normal(jax.random.fold_in(jax.random.key(0), step.t))
terms = {"a": stack.pop() * TABLE[calls] + noise}
terms["b"] = jax.nn.relu(total.parts[0]) * (local * grid(options(3)["n"])).sum() * scale.value[0]
return terms
""",
)


@pytest.fixture(params=["text", "function"])
def check(request, checker):
    """Checks a source as a program file, or as the user's own module, and returns the names of its terms."""
    if request.param == "text":
        return lambda source: list(checker("cartpole").check(source).terms)
    return lambda source: list(trace(as_module(source))["terms"])


@pytest.mark.parametrize("case", STATE)
def test_state_is_refused_by_name(check, case):
    top, body, name = STATE[case]
    with pytest.raises(ProgramError, match=f"`reward` changes Python state, in `{name}`.*`MEMORY`"):
        check(program(top, body))


@pytest.mark.parametrize("case", RANDOM)
def test_host_randomness_is_refused(check, case):
    with pytest.raises(ProgramError, match=r"`jax\.random`.*`MEMORY`"):
        check(program(*RANDOM[case]))


def test_constants_caches_and_local_mutation_pass(check):
    assert check(PURE) == ["a", "b"]


def test_every_function_of_a_program_is_checked(check):
    with pytest.raises(ProgramError, match=r"`observe` changes Python state, in `frames`.*`MEMORY`"):
        check("frames = []\ndef observe(obs):\n    frames.append(obs.vector)\n    return frames[0]")
    with pytest.raises(ProgramError, match="`remember` changes Python state, in `MEMORY`"):
        check(program("MEMORY = {'n': 0}\ndef remember(step):\n    MEMORY['n'] += 1\n    return MEMORY", "return x"))


def test_only_remember_can_write_the_episode_memory(check):
    with pytest.raises(ProgramError, match=r"assigns to step.memory\['last'\].*`remember"):
        check(program("MEMORY = {'last': 0.0}", "step.memory['last'] = x\nreturn x"))
    with pytest.raises(ProgramError, match=r"assigns to step.memory\['n'\]"):
        check(program("MEMORY = {'n': 0}\nremember = lambda step: step.memory", "step.memory['n'] += 1\nreturn x"))
    remember = "MEMORY = {'n': 0}\ndef remember(step):\n    step.memory['n'] += 1\n    return step.memory"
    assert check(program(remember, "return step.memory['n']")) == ["total"]


def test_a_mutable_jax_array_is_state_too(check):
    with pytest.raises(ProgramError, match="`MEMORY`"):
        check(program("n = jax.new_ref(jnp.zeros(()))", "n[...] += 1\nreturn n[...]"))


@pytest.mark.parametrize(
    "top",
    [
        "W = np.random.default_rng().normal()",
        "W = np.random.RandomState(None).rand()",
        "W = np.random.Generator(np.random.PCG64())",
        "np.random.seed()",
        "W = np.datetime64('now')",
    ],
)
def test_a_constant_that_would_differ_at_each_load_is_refused(checker, top):
    with pytest.raises(ProgramError, match=r"line 3: .*(without a seed|reads a clock).*`MEMORY`"):
        checker("cartpole").check(program(top, "return x"))


def test_a_predicate_is_checked(checker):
    with pytest.raises(ProgramError, match="`success` changes Python state"):
        checker("cartpole").check("n = []\ndef success(obs):\n    n.append(1)\n    return obs[0] > 0", "predicate")


def test_a_stored_program_loads_with_a_warning_and_the_value_that_it_was_trained_with(checker, caplog):
    source = program("n = 0\nW = np.random.default_rng().random()", "global n\nn += 1\nreturn n")
    checker("cartpole").stored.add(source)
    assert checker("cartpole").check(source).terms["total"] == (1, 1, 1)
    assert "MEMORY" in caplog.text
    observer = "n = []\ndef observe(obs):\n    n.append(1)\n    return obs.vector[: len(n)]"
    assert checker("cartpole").check(observer, "policy").width == 1


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda step: time.time(), r"reads a clock, with `time\.time`.*step\.t"),
        (lambda step: seconds() > 0, "reads a clock"),
        (lambda step: datetime.datetime.now().year, "reads a clock"),
        (lambda step: random.random() < 1e-9, "draws random numbers on the host, from `random`"),
        (lambda step: os.urandom(1)[0], "without a seed"),
        (lambda step: random.Random().random(), "something else each time"),
        (lambda step, count=itertools.count(): next(count) > 100, "in `count`"),  # noqa: B008
        (lambda step, signs=itertools.cycle([1, 1, -1]): next(signs), "in `signs`"),  # noqa: B008
    ],
)
def test_a_function_may_not_use_the_clocks_and_state_of_other_modules(function, cause):
    with pytest.raises(ProgramError, match=cause):
        trace(function)
    assert sys.getprofile() is None


def test_state_in_another_module_of_the_users_is_found():
    shared = as_module("best = 0.0")

    def reward(step):
        shared.best = jnp.maximum(shared.best, step.next_obs.angle)
        return shared.best

    with pytest.raises(ProgramError, match=r"in `shared\.best`"):
        trace(reward)


def test_the_trainer_refuses_a_jitted_callable_object_each_time():
    class Annealed:
        calls = 0

        def __call__(self, step):
            self.calls += 1
            return step.next_obs.angle * (self.calls > 100)

    for reward in [Annealed(), *[jax.jit(Annealed().__call__)] * 2]:
        with pytest.raises(ProgramError, match=r"in `reward\.calls`.*`MEMORY`"):
            PopulationTrainer("cartpole", [reward])


def test_a_function_may_use_libraries_that_keep_state_of_their_own(caplog):
    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(1)(x)

    Limb = enum.IntFlag("Limb", "ARM LEG")
    model, log, path = Model(), logging.getLogger("my reward"), pathlib.Path("a") / "b"
    weights, started = model.init(jax.random.key(0), jnp.zeros(2)), time.time()

    def reward(step, scale, timed=False):
        log.warning("tracing %s for %d", path, Limb.ARM | Limb.LEG)
        return scale * model.apply(weights, step.obs[:2]) + (time.time() - started if timed else 0)

    assert list(trace(functools.partial(reward, scale=2.0))["terms"]) == ["total"]
    assert "tracing" in caplog.text
