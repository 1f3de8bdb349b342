"""Every method through `compare`, and what the baselines do between their generations."""

import csv
import itertools
import json
import re

import jax
import loopback
import pytest
from claude_mock import designs, revisions, serve

import farl_jax
from farl_jax.cli.main import run
from farl_jax.report.formatting import format_number
from farl_jax.runs.ledger import read_ledger
from farl_jax.studies.compare import compare

CHOOSE = "reward = lambda step: {'choice': step.obs.kind[3] * (step.action == %d), '_number': %d}"
SEARCHES = ["farl", "r2e", "eureka", "limen", "revolve", "rf_agent", "independent"]


def writer():
    """A model whose rewards are all right, and differ in a logged term."""
    numbers = itertools.count()

    def write(prompt):
        if "# A look before training" in prompt:
            return revisions()
        count = int(re.search(r"Write (\d+) design", prompt)[1])
        return designs(*(CHOOSE % (2, next(numbers)) for _ in range(count)), extras={"rating": 0})

    return write


@pytest.fixture
def tiny(probe_tasks):
    """Every baseline has two generations of two."""
    rung = {"steps": 1024, "promoted": 0, "proposed": 2, "seeds": 1, "episodes": 16}
    keys = {"rungs": [rung | {"seeds": 2}], "steps": 6144, "sensing.chunks": 0, "held_out_episodes": 16, "final": None}
    keys |= {"baselines": {"breadth": 0.1, "length": 0.1, "seeds": 2, "episodes": 16}}
    return {"task": probe_tasks["discrete"], "budget": "smoke"} | {f"budget.{key}": v for key, v in keys.items()}


@pytest.mark.long
def test_every_method_runs_with_an_llm_and_a_comparison_resumes(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(jax, "clear_caches", lambda: None)
    (tmp_path / "sparse.py").write_text(CHOOSE % (0, 0))
    out, write = tmp_path / "out", None
    with loopback.serving(monkeypatch) as server:
        server.answer = lambda body: write(body["messages"][-1]["content"])
        keys = tiny | {"llm": "openai", "llm.model": "small", "llm.base_url": server.url, "repeats": 1, "out": out}
        for method in SEARCHES:  # the same programs for each, which then share their compiled steps
            write = writer()
            compare(dict(**keys, methods=[method]))
        asked, before = len(server.requests), (out / "r2e-0/result.json").read_text()
        compare(dict(**keys, sparse=tmp_path / "sparse.py"))
    assert len(server.requests) == asked and (out / "r2e-0/result.json").read_text() == before
    assert not any(loopback.KEY.encode() in path.read_bytes() for path in out.rglob("*") if path.is_file())

    table = {row["method"]: row for row in csv.DictReader((out / "compare.csv").read_text().splitlines())}
    assert all(f'href="./{method}-0/report.html"' in (out / "report.html").read_text() for method in table)
    assert [row["proposer"] for row in table.values()] == ["openai (small)"] * 7 + ["none"] * 2
    assert all(float(row["training_steps"]) <= 6144 and row["failed"] == "0" for row in table.values())
    assert [float(table[name]["human_normalised"]) for name in ("native", "sparse")] == [1, 0]
    assert sum(float(row["tokens"]) for row in table.values()) == 1200 * asked
    assert "Proposer: openai (small)" in (out / "compare.md").read_text() and (out / "best_so_far.png").stat().st_size

    results = {name: json.loads((out / f"{name}-0/result.json").read_text()) for name in SEARCHES[1:]}
    assert {name: {row["operator"] for row in r["designs"] if row["parents"]} for name, r in results.items()} == {
        "r2e": {"guard", "evolve"},
        "eureka": {"reflect"},
        "limen": {"codesign"},
        "revolve": {"one_term"},
        "rf_agent": {"mutate", "rebalance"},
        "independent": set(),
    }
    for result in results.values():
        last, seeds = result["designs"][-1], result["outcome"]["seeds"]
        assert (last["purpose"], last["id"], len(seeds)) == ("final", result["champion"]["id"], 2)
    with read_ledger(out / "independent-0") as ledger:
        assert len({call.prompt for call in ledger.calls().values()}) == 1 and not ledger.episodes(9)
        assert [[lane.seed for lane in entry.lanes] for entry in ledger.trainings()] == [[0]] * 4 + [[500, 501]]
    with pytest.raises(farl_jax.UserError, match="another hint"):
        compare(dict(**keys, methods=["native"], hint="Hurry."))


def test_a_baseline_outlives_a_failed_generation_stops_on_money_and_goes_on_with_a_raised_budget(
    tiny, tmp_path, monkeypatch
):
    write = writer()
    bodies = serve(monkeypatch, lambda prompt: "No." if len(bodies) == 1 else write(prompt))
    keys = tiny | {"method": "eureka", "llm": "anthropic", "llm.repairs": 0, "out": tmp_path}
    first = farl_jax.search(**keys | {"llm.max_usd": 0.01})
    assert [(row["wave"], row["purpose"]) for row in first.designs] == [(1, "new"), (1, "new"), (2, "final")]
    longer = keys | {"budget.steps": 10_240}
    poor = farl_jax.search(**longer | {"llm.max_usd": 0.01})
    assert (poor.stopped, poor.outcome, len(bodies)) == ("money", first.outcome, 2)
    more = farl_jax.search(**longer)
    assert [(row["steps"], row["operator"]) for row in more.designs[3:]] == [(1024, "reflect")] * 4
    assert (more.stopped, more.champion, len(bodies)) == ("budget", first.champion, 4)


def test_only_designs_that_pass_limens_short_run_get_the_full_one(tiny, tmp_path):
    start = [tmp_path / "wrong.py", tmp_path / "right.py"]
    for path, action in zip(start, (0, 2), strict=True):
        path.write_text(CHOOSE % (action, 0))
    keys = {"method.candidates": 2, "method.steps": 2048, "method.short_share": 0.5, "budget.steps": 14_336}
    result = farl_jax.search(**tiny | keys, method="limen", start=start, out=tmp_path / "run")
    rows = [(row["steps"], len(row["seeds"]), row["id"] == result.champion["id"]) for row in result.designs]
    assert rows == [(1024, 1, False), (1024, 1, True), (2048, 2, True), (2048, 2, True)]


@pytest.mark.long
@pytest.mark.parametrize(("task", "methods"), [("doorkey", [*SEARCHES, "native", "sparse"]), ("ant", ["r2e"])])
def test_methods_run_at_the_smoke_budget_with_the_builtin_proposer(tmp_path, task, methods):
    keys = [f"task={task}", f"methods=[{','.join(methods)}]", "budget=smoke", "repeats=1", f"out={tmp_path}"]
    assert run("compare", keys) == 0
    for method in methods:
        result = json.loads((tmp_path / f"{method}-0/result.json").read_text())
        assert result["outcome"] and result["cost"]["training_steps"] <= 40_000


def test_large_outcomes_are_written_out():
    values = [None, 0.01234, -89.54, 999.7, 9359.4]
    assert list(map(format_number, values)) == ["-", "0.0123", "-89.5", "1,000", "9,359"]
