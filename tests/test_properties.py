"""Seeded properties of the checker, of reply extraction, and of the built-in proposer on tasks that it has not met."""

import contextlib
import json

import entries
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farl_jax import ProgramError, UserError
from farl_jax.learners import LEARNERS, learners_for
from farl_jax.programs.checker import Checker
from farl_jax.programs.program import call_observe
from farl_jax.programs.replies import extract_program
from farl_jax.programs.source import parse
from farl_jax.proposers.builtin import BuiltinProposer
from farl_jax.proposers.checking import checked_design
from farl_jax.proposers.reading import find_json
from farl_jax.proposers.request import Evidence, Request, TaskDescription
from farl_jax.runs.entries import Entry, LaneEntry, Origin
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks import Box, Discrete, Feedback, Field, Functions, Task
from farl_jax.tasks.loading import build_task
from farl_jax.tasks.rollouts import random_rollouts


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


def expressions(leaves):
    forms = ["({} + {})", "({} * {})", "jnp.maximum({}, {})", "jnp.where({0} > 0, {1}, -{0})", "jnp.tanh({} - {})"]
    return st.recursive(leaves, lambda inner: st.builds(str.format, st.sampled_from(forms), inner, inner), max_leaves=6)


def observing(expression, before=""):
    return (
        f"import jax.numpy as jnp\n\ndef observe(obs):\n    {before or 'pass'}\n    return jnp.array([{expression}])\n"
    )


SOUND = expressions(st.sampled_from(["obs[0]", "obs[-4]", "obs.vector[3]", "obs.angle", "0.5", "2"]))
FAULTS = {
    "obs[4]": "out of bounds",
    "obs.vector[-5]": "out of bounds",
    "obs.angel": "Did you mean angle",
    "jnp.log(-1.0 - obs[0] ** 2)": "non-finite",
    "open('x')": "not allowed",
    "float(obs[0])": "no concrete number",
    "obs.__class__": "not allowed",
}
PROSE = st.lists(st.sampled_from(["Here it is:", "Uses `reward` well.", "", "- a note, é", "**Done.**"])).map("\n".join)
CODE = st.integers(0, 99).map(lambda n: f"import jax.numpy as jnp\n\n\ndef reward(step):\n    return {{'a': {n}}}\n")


@seeded(12)
@given(SOUND)
def test_an_accepted_program_computes_what_its_source_does(checker, expression):
    class Plain(np.ndarray):
        vector, angle = property(lambda self: self), property(lambda self: self[1])

    obs = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)
    expected = [[eval(expression, {"jnp": np, "obs": row.view(Plain)})] for row in obs]
    found = call_observe(checker("cartpole").check(observing(expression)), obs)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)


@seeded(15)
@given(SOUND, st.sampled_from(sorted(FAULTS)))
def test_a_fault_is_refused_by_its_cause_whatever_surrounds_it(checker, expression, fault):
    with pytest.raises(ProgramError, match=FAULTS[fault]):
        checker("cartpole").check(observing(f"{expression} + {fault}"))


@seeded(300)
@given(SOUND, st.integers(0, 200), st.integers(0, 9), st.text(max_size=6))
def test_damaged_text_parses_or_is_refused_and_never_crashes(expression, start, length, insert):
    source = observing(expression)
    with contextlib.suppress(ProgramError):
        assert parse(source[:start] + insert + source[start + length :]).body is not None


@seeded(200)
@given(
    PROSE,
    PROSE,
    CODE,
    CODE,
    st.sampled_from(["```", "````", "~~~"]),
    st.sampled_from(["", "py", "python"]),
    st.booleans(),
)
def test_the_last_fenced_program_outside_thoughts_is_extracted(before, after, draft, code, fence, tag, crlf):
    def fenced(text):
        return f"\n{fence}{tag}\n{text}{fence}\n"

    usage = fenced("print(reward(step))\n")
    reply = f"{before}{fenced(draft)}{after}{fenced(code)}{usage}<think>{fenced(draft)}</think>{after}"
    assert extract_program(reply.replace("\n", "\r\n") if crlf else reply) == code
    with pytest.raises(ProgramError, match="cut off"):
        extract_program(f"{before}{fenced(draft)}\n{fence}{tag}\n{code}")


@seeded(200)
@given(PROSE, st.text(st.characters(codec="utf-8")), st.booleans(), st.text())
def test_json_is_found_in_prose_and_any_other_reply_is_refused_cleanly(prose, code, escaped, noise):
    text = json.dumps({"code": code}, ensure_ascii=escaped)
    assert find_json(f"{prose}\n```json\n{text}\n```\n{prose}", "code") == {"code": code}
    for read in (extract_program, lambda reply: find_json(reply, "code")):
        with contextlib.suppress(UserError):
            assert read(noise)


def generated_task(seed):
    """Linear dynamics, with fields of random kinds, scales and awkward names, and an outcome that may be flat."""
    rng = np.random.default_rng(seed)
    kinds = rng.choice(["scalar", "vector", "grid", "category", "constant"], rng.integers(1, 7))
    names, fields, size = rng.permutation(["step", "obs", "jnp", "reward", "x", "x_0", "goal_position", "é"]), [], 0
    for kind, name in zip(kinds, names, strict=False):
        shape = {"vector": (rng.integers(1, 5),), "grid": (2, 3)}.get(kind, ())
        index = size + np.arange(np.prod(shape, dtype=int)).reshape(shape)
        categories = {"none": 0, "it's": 1, "a b": 2} if kind in ("category", "grid") else None
        fields, size = [*fields, Field(str(name), index, "a value", categories=categories)], size + index.size
    per_value = np.repeat(kinds, [np.size(field.index) for field in fields])
    scale, discrete = 10.0 ** rng.integers(-4, 5, size) * (per_value != "constant"), rng.random() < 0.5
    actions = (Discrete if discrete else Box)(tuple("abcd"[: rng.integers(1 + discrete, 5)]))
    mixing, sparse, bar = rng.normal(size=(actions.size, size)), rng.random() < 0.5, rng.choice([0.5, 2, 99])

    def step(state, action, key):
        return 0.9 * state + 0.3 * (jax.nn.one_hot(action, actions.size) if discrete else action) @ mixing

    def feedback(before, action, after):
        won = after[0] > bar
        return Feedback(after[0], won & sparse, won if sparse else after[0] - before[0], {"half": after[0] > bar / 2})

    task = Task(
        goal="Do well.",
        outcome="merit",
        horizon=int(rng.choice([1, 8, 30])),
        fields=tuple(fields),
        actions=actions,
        dynamics=Functions(lambda key: 0.3 * jax.random.normal(key, (size,)), step),
        observe=lambda x: jnp.where(np.isin(per_value, ["category", "grid"]), jnp.floor(x) % 3, x * scale),
        feedback=feedback,
        milestones={"half": "half way"},
    )
    return build_task("generated", str(seed), task, str(rng.choice(["withheld", "available"])), "auto")


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(2, 30))])
def test_all_that_the_builtin_proposer_writes_for_a_generated_task_passes_and_repeats(seed):
    task = generated_task(seed)
    probe, parents = random_rollouts(task, 0, 24), []
    learners = tuple(LEARNERS[name]() for name in learners_for(task.interface.actions)[:2])
    with Checker.from_probe(task.interface, probe) as checker:
        for operator, count, needed in (("fresh", 3, 0), ("mutate", 1, 1), ("rebalance", 1, 1), ("cross", 1, 2)):
            evidence = Evidence(TaskDescription.of(task), Episodes.from_rollouts(probe), [], list(parents))
            request = Request(operator, count, evidence, learners, 1000, (seed,), tuple(parents[:needed]))
            (proposals,) = BuiltinProposer().propose([request])
            assert len(proposals) == count and [proposals] == BuiltinProposer().propose([request])
            for design in (checked_design(proposal, request, checker) for proposal in proposals):
                terms = dict.fromkeys(checker.check(design.reward).terms, 1.0)
                (result,) = entries.entry("", 1000, [0.5], terms=terms).results
                parents.append(Entry(0, design, Origin(operator), 1000, [LaneEntry(0, result, "", 0)]))
