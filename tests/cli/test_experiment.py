"""Protocols, their results, and a search's dry run."""

import json
import re
from pathlib import Path

import jax
import pytest
from claude_mock import designs, hypotheses, serve

import farl_jax
from farl_jax.cli.main import run
from farl_jax.report.experiment import table
from farl_jax.studies import experiment
from farl_jax.studies.protocols import read_protocol

ROOT = Path(__file__).parents[2]
CHOOSE = "reward = lambda step: 1.0 * (step.obs.kind[3] * (step.action == %d))"


def test_a_protocol_resumes_and_its_table_has_every_run_that_ended(probe_tasks, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(jax, "clear_caches", lambda: None)
    monkeypatch.chdir(tmp_path)
    Path("a.py").write_text(CHOOSE % 2)
    text = f"command: train\nkeys: {{task: {probe_tasks['discrete']}, reward: a.py, steps: 512}}\n"
    text += "rows:\n  short: {paper: 1 | é}\n  long: {steps: 1024}\n"
    Path("l'été, 1.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    keys, out = ["protocol=l'été, 1.yaml", "episodes=4"], Path("outputs/l'été, 1")
    assert run("experiment", [*keys, "rows=short"]) == 0
    assert "| long | not measured |" in (out / "results.md").read_text()
    first = (out / "short-0/result.json").read_text()
    assert run("experiment", keys) == 0 and (out / "short-0/result.json").read_text() == first
    results = json.loads((out / "results.json").read_text())
    assert [(each["row"], each["champion"]["steps"]) for each in results["runs"]] == [("short", 512), ("long", 1024)]
    assert results["runs"][0]["outcome"]["seeds"] == json.loads(first)["outcome"]["seeds"]
    assert results["changes"] == {"episodes": 4} and r"| 1 \| é |" in table(results) == (out / "results.md").read_text()
    Path("a.py").write_text(CHOOSE % 1)
    assert run("experiment", keys) == 2 and "reward" in capfd.readouterr().err
    assert json.loads((out / "results.json").read_text()) == results


@pytest.mark.parametrize(
    ("text", "keys", "cause"),
    [
        ("rows: {a: {}, b: {method: eurka}}", [], "b, seed 0: .*eureka"),
        ("rows: {a: {}}", ["rows=b"], "unknown row 'b'"),
        ("rows: {../a: {}}", [], "cannot name a folder"),
        ("rows: {a: {seed: 1}}", [], "`seed` belongs on the command line"),
        ("row: {a: {}}", [], "rows"),
        ("command: train\nrows: {a: {}}", ["dry_run=true"], "plans searches"),
    ],
)
def test_a_mistake_in_a_protocol_is_named_before_any_run(tmp_path, capfd, text, keys, cause):
    (tmp_path / "p.yaml").write_text(f"keys: {{task: doorkey}}\n{text}")
    assert run("experiment", [f"protocol={tmp_path / 'p.yaml'}", f"out={tmp_path / 'out'}", *keys]) == 2
    assert re.search(cause, capfd.readouterr().err) and not (tmp_path / "out").exists()


def test_another_budget_replaces_a_protocols_whole():
    protocol = read_protocol(ROOT / "experiments/protocols/r2e_ablations.yaml")
    assert protocol.keys_of("T1", "ant", {})["budget.steps"] == 21 * 1_024_000
    assert "budget.steps" not in protocol.keys_of("T1", "ant", {"budget": "smoke"})


def test_a_cell_has_the_spread_of_its_repeats_and_counts_failures():
    runs = [{"row": "a", "column": "x", "outcome": mean and {"mean": mean}} for mean in (1, 2, None, 3)]
    last = table({"rows": {"a": ""}, "columns": ["x", "y"], "runs": runs}).splitlines()[-1]
    assert last == "| a | 2 ± 1 (1, 2, 3), 1 failed | not measured |"


def test_the_human_normalised_mean_leaves_out_a_task_on_which_the_native_reward_is_not_ahead():
    outcomes = {"sparse": (1, 0, 5), "native": (3, 4, 5), "ours": (4, 2, 9)}
    runs = [
        {"row": row, "column": column, "seed": 0, "outcome": {"mean": mean}}
        for row, means in outcomes.items()
        for column, mean in zip("abc", means, strict=True)
    ]
    text = table({"rows": dict.fromkeys(outcomes, ""), "columns": list("abc"), "runs": runs, "human_normalised": True})
    assert "| Mean of 2 |" in text and text.splitlines()[-1] == "| ours | 1.5 | 0.5 | - | 1 |"


def test_human_normalised_scores_have_their_spread_and_the_mean_is_that_of_the_cells():
    outcomes = {"sparse": ([0, 1, 2], [0, 0]), "native": ([3, 3, 3], [1, 1]), "ours": ([3, 5, 7], [1, 4])}
    runs = [
        {"row": row, "column": column, "seed": seed, "outcome": {"mean": mean}}
        for row, cells in outcomes.items()
        for column, means in zip("ab", cells, strict=True)
        for seed, mean in enumerate(means)
    ]
    text = table({"rows": dict.fromkeys(outcomes, ""), "columns": list("ab"), "runs": runs, "human_normalised": True})
    assert "| sparse | 0 ± 0.5 | 0 ± 0 |" in text
    assert text.splitlines()[-1] == "| ours | 2 ± 1 | 2.5 ± 2.12 | 2.25 ± 1.41 |"


@pytest.mark.parametrize("path", sorted((ROOT / "experiments/protocols").glob("*.yaml")), ids=lambda path: path.stem)
def test_the_bundled_protocols_keys_pass(path, monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(experiment, "_write", lambda *_: "")
    stamps = []
    monkeypatch.setattr(experiment, "run_once", lambda path, stamp, _: stamps.append(json.dumps(stamp)))
    experiment.experiment(dict(protocol=path, repeats=1, out=tmp_path))
    protocol = read_protocol(path)
    assert len(set(stamps)) == len(protocol.rows) * max(1, len(protocol.columns))


@pytest.mark.parametrize("path", sorted((ROOT / "experiments/results").glob("protocol-*")), ids=lambda path: path.stem)
def test_the_manuals_table_is_that_of_the_result_file(path):
    assert table(json.loads(path.read_bytes())) in (ROOT / "docs/results.md").read_text(encoding="utf-8")


def planned(capfd, **keys):
    assert farl_jax.search(dry_run=True, **keys) is None
    return capfd.readouterr().out


@pytest.mark.parametrize(
    ("keys", "steps", "calls"),
    [
        (
            {"method": "eureka", "budget.steps": 85 * 1024},
            "87,040 of training, in 5 waves and the final training",
            "10,",
        ),
        ({"method": "r2e", "method.steps": 1024, "budget.steps": 101 * 1024}, "103,424 of training, in 6", "12 to 96"),
        ({"method": "native"}, "5,000,000 of training, in 1 wave", "0\n"),
        (
            {"budget.steps": 10**9 * 51_520_000 + 5_000_000},
            "51,520,000,005,000,000 of training, in 4,000,000,000 waves",
            "1",
        ),
    ],
)
def test_a_dry_run_needs_no_key_and_writes_nothing(probe_tasks, tmp_path, capfd, monkeypatch, keys, steps, calls):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    said = planned(capfd, task=probe_tasks["discrete"], budget="paper", llm="anthropic", out=tmp_path / "run", **keys)
    assert f"at most {steps}" in said and f"LLM calls: {calls}" in said and not (tmp_path / "run").exists()


@pytest.mark.long
@pytest.mark.parametrize("method", ["farl", "r2e", "limen"])
def test_a_search_stays_within_its_dry_run(probe_tasks, tmp_path, capfd, monkeypatch, method):
    def answer(prompt):
        count = re.search(r"Write (\d+) design", prompt)
        rewards = (f"{CHOOSE % 2} + {len(bodies)}.{i}e-6" for i in range(int(count[1]) if count else 0))
        return designs(*rewards) if count else hypotheses()

    bodies = serve(monkeypatch, answer)
    keys = {"task": probe_tasks["discrete"], "method": method, "budget": "smoke", "llm": "anthropic", "out": tmp_path}
    said = planned(capfd, **keys).replace(",", "")
    result = farl_jax.search(**keys, **{"llm.repairs": 0, "llm.concurrency": 1})
    calls = re.search(r"LLM calls: (\d+) to (\d+)", said)
    assert int(calls[1]) <= len(bodies) <= int(calls[2])
    assert sum(row["steps"] * len(row["seeds"]) for row in result.designs) <= int(re.search(r"at most (\d+)", said)[1])
