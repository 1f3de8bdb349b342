"""With access=withheld, neither the native reward nor the timing of a label makes any difference to a search."""

import re
import zlib

import planted
import pytest
from claude_mock import designs, hypotheses, revisions, serve

import farl_jax
from farl_jax.learners import SAC
from farl_jax.methods.farl.sensing import explorer
from farl_jax.proposers.request import Evidence, TaskDescription
from farl_jax.runs.episodes import Episodes
from farl_jax.runs.ledger import read_ledger
from farl_jax.tasks.rollouts import random_rollouts

FURTHER = "reward = lambda step: {'further': step.next_obs.cell - step.obs.cell}"
PEEKS = [f"reward = lambda step: step.{name}" for name in ("native_reward", "info['gate']", "terminated")]


def model(prompt):
    """It tries to read what is withheld in designs and in tests, and mends each attempt."""
    if "This design was refused" in prompt:
        return designs(FURTHER, gamma=0.5 + zlib.crc32(prompt.encode()) % 4000 / 10_000)
    if "# A look before training" in prompt:
        return revisions()
    if subject := re.search(r"# Subject (\w+)", prompt):
        relay = {"subject": subject[1], "axis": "relay", "change": PEEKS[1]}
        return hypotheses(
            relay, {"subject": subject[1], "axis": "reward", "settings": [{"name": "further", "value": 2}]}
        )
    return designs(*PEEKS)


def test_two_tasks_that_differ_only_in_what_is_withheld_give_the_same_prompts_and_results(tmp_path, monkeypatch):
    rungs = [{"steps": 1024, "proposed": 4}, {"steps": 2048, "promoted": 2, "tests": 2, "seeds": 2}]
    runs = []
    for name, hidden in [("plain", ""), ("marked", ", native=lambda after: 7654321 * after[0], late_labels=True")]:
        bodies, task = serve(monkeypatch, model), planted.corridor_file(tmp_path, f"9, False{hidden}", name)
        keys = planted.search_keys(task, rungs, llm="anthropic", out=tmp_path / name)
        result = farl_jax.search(**keys | {"budget.sensing.chunks": 3, "budget.sensing.steps": 256})
        with read_ledger(result.out) as ledger:
            runs.append((sorted(map(str, bodies)), [entry.results for entry in ledger.entries()], ledger.refusals()))
    assert runs[0] == runs[1]

    bodies, results, refusals = runs[1]
    assert result.sensing["feedback"] == "novelty" and any(found["tests"] for found in result.hypotheses)
    assert all(text in str(bodies) for text in ("deterministic policy, in 16", "A look before", "image/png"))
    assert "milestone gate" in str(bodies) and len(results) == 8
    # Each role tries once, and so does the second wave's one new design.
    assert sum("is withheld" in refusal.cause for refusal in refusals) == len(PEEKS) + 3 + 1
    assert name not in str(bodies)


@pytest.mark.parametrize("access", ["withheld", "available"])
def test_the_explorer_learns_from_the_native_reward_only_where_it_is_available(access):
    task = farl_jax.load_task("cartpole", access)
    design = explorer(Evidence(TaskDescription.of(task), Episodes.from_rollouts(random_rollouts(task, 0, 16))), SAC())
    assert ("native_reward" in design.reward) == (design.exploration.novelty is None) == (access == "available")
