"""No command reuses results that belong to another version of the task."""

import json
import shutil
import sys
from pathlib import Path

import jax
import probes
import pytest
from damaging import FORMAT1

from farl_jax import UserError, load_task
from farl_jax.api.resume import TASK_DIGEST, check_and_store_settings
from farl_jax.bundled import builtin_benchmarks
from farl_jax.cli.main import run
from farl_jax.runs.ledger import Ledger, open_ledger
from farl_jax.skills.loading import load_benchmark
from farl_jax.studies import experiment


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A task file whose horizon comes from a module beside it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(jax, "clear_caches", lambda: None)
    text = Path(probes.__file__).read_text().replace("horizon=3", "horizon=lengths.STEPS")
    Path("mine.py").write_text(f"{text}\nimport lengths\ntask = lambda access: make(True)\n")
    Path("lengths.py").write_text("STEPS = 3")
    yield
    sys.modules.pop("lengths", None)


def test_an_experiment_a_training_and_a_comparison_refuse_a_changed_module(capfd):
    Path("p.yaml").write_text("command: train\nkeys: {task: mine.py, steps: 512, episodes: 4}\nrows: {a: {}}")
    assert run("experiment", ["protocol=p.yaml", "out=out"]) == 0
    result = Path("out/a-0/result.json").read_text()
    Path("out/a-0/compared.json").write_text('{"shared": {}}')
    Path("lengths.py").write_text("STEPS = 4")
    for command, keys in [
        ("experiment", ["protocol=p.yaml", "out=out"]),
        ("train", ["task=mine.py", "steps=512", "episodes=4", "out=out/a-0"]),
        ("compare", ["task=mine.py", "methods=[native]", "budget=smoke", "out=out"]),
    ]:
        assert run(command, keys) == 2 and "a change in the module lengths" in capfd.readouterr().err
    Path("lengths.py").write_text("STEPS = 3")
    assert run("experiment", ["protocol=p.yaml", "out=out"]) == 0
    assert Path("out/a-0/result.json").read_text() == result


def test_an_experiments_table_leaves_out_another_rows_outdated_run(monkeypatch):
    def train(keys):
        with open_ledger(keys["out"]) as ledger:
            check_and_store_settings(ledger, {TASK_DIGEST: (task := load_task(keys["task"])).digest}, task)
        shutil.copy(FORMAT1 / "search/result.json", keys["out"])

    monkeypatch.setattr(experiment, "train_from_keys", train)
    monkeypatch.setattr(experiment, "summary", dict)
    monkeypatch.setattr(experiment, "table", str)
    monkeypatch.setattr(Ledger, "waves", lambda ledger: [512] if ledger.metadata("settings") else [])
    Path("p.yaml").write_text("command: train\nkeys: {task: mine.py}\nrows: {a: {}, b: {}}")
    for row, steps, expected in [("a", 3, ["a"]), ("b", 4, ["b"]), ("a", 3, ["a"])]:
        Path("lengths.py").write_text(f"STEPS = {steps}")
        experiment.experiment({"protocol": "p.yaml", "out": "out", "rows": [row]})
        assert [each["row"] for each in json.loads(Path("out/results.json").read_text())["runs"]] == expected


def test_a_benchmark_is_loaded_again_after_an_edit_of_its_module_and_its_run_is_refused():
    ending = "import dataclasses, lengths\nwhole = benchmark\n"
    ending += "benchmark = lambda: dataclasses.replace(whole(), stage_steps=lengths.STEPS)"
    Path("house.py").write_text(f"{builtin_benchmarks()['rooms'].read_text()}\n{ending}")
    first = load_benchmark("house.py")
    assert first is load_benchmark("house.py")
    Path("lengths.py").write_text("STEPS = 4")
    edited = load_benchmark("house.py")
    assert edited.definition.stage_steps == 4 and edited.env.digest != first.env.digest
    with open_ledger(Path("run")) as ledger:
        check_and_store_settings(ledger, {TASK_DIGEST: first.env.digest}, first.env)
        ledger.set_metadata("rounds", [{}])
        with pytest.raises(UserError, match="a change in the module lengths"):
            check_and_store_settings(ledger, {TASK_DIGEST: edited.env.digest}, edited.env)
