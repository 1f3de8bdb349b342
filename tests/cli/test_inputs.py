"""Files as people save them, and `--help`."""

import subprocess
import sys

import pytest

from farl_jax import UserError, load_task
from farl_jax.api import evolve, pretrain, search_inputs
from farl_jax.api import keys as settings
from farl_jax.api.budgets import load_budget
from farl_jax.api.methods import load_method
from farl_jax.bundled import bundled
from farl_jax.cli import draft, report, usage
from farl_jax.cli.overrides import parse_overrides
from farl_jax.learners import LEARNERS
from farl_jax.programs.source import read_source
from farl_jax.studies import compare, experiment

SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "both": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
}
CONFIG = (
    "# l'été\ntask: ant\nsteps: 1e6\ngoal: don't ${stop}, é\nlearner: {gamma: 0.5}\nlearner.hidden: [8, 8]\nseeds: 2\n"
)


@pytest.fixture(params=SAVED)
def saved(request, tmp_path):
    def save(name, text):
        (path := tmp_path / f"l'été, {name}").write_bytes(SAVED[request.param](text))
        return path

    return save


def test_a_config_gives_its_keys_and_the_command_line_overrides_them(saved):
    keys = parse_overrides(["seeds=3", f"config={saved('a.yaml', CONFIG)}"])
    typed = [
        "task=ant",
        "steps=1000000",
        "goal=don't ${stop}, é",
        "learner.gamma=0.5",
        "learner.hidden=[8,8]",
        "seeds=3",
    ]
    assert keys == parse_overrides(typed)


def test_a_budget_or_a_method_of_ones_own_equals_the_bundled_one(saved):
    interface = load_task("doorkey").interface
    paths = {
        kind: bundled("experiments") / f"{kind}/{name}.yaml" for kind, name in (("budget", "cpu"), ("method", "r2e"))
    }
    keys = parse_overrides([f"{kind}={saved(f'{kind}.yaml', path.read_text())}" for kind, path in paths.items()])
    budget = load_budget("cpu", {}, interface)
    assert load_budget(keys["budget"], {}, interface) == budget
    assert load_method(keys["method"], {}, budget)[1] == load_method("r2e", {}, budget)[1]


def test_a_task_file_or_a_program_is_the_same_however_it_was_saved(saved, probe_tasks):
    text = probe_tasks["box"].read_text()
    assert load_task(saved("task.py", text)).digest == load_task(probe_tasks["box"]).digest
    assert (
        read_source(saved("a.py", "def reward(step):\n\treturn {'é': 1}\n")) == "def reward(step):\n\treturn {'é': 1}\n"
    )


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"learner:\n\tgamma: 1\n", r"not valid YAML.*'\\t'.*line 2"),
        (b"seeds: 1\nseeds: 2\n", "duplicate key seeds"),
        (b"task=ant\n", "lines of the form `key: value`"),
        (b"", "lines of the form"),
        ("goal: été".encode("cp1252"), "not UTF-8"),
        ("goal: a".encode("utf-16"), "not UTF-8"),
        (b"#" * 100_001, "longer than the limit of 100,000"),
    ],
    ids=range(7),
)
def test_a_config_that_cannot_be_read_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "a.yaml").write_bytes(content)
    with pytest.raises(UserError, match=cause):
        parse_overrides([f"config={tmp_path / 'a.yaml'}"])


def test_help_names_every_key():
    records = {"search": settings.SearchKeys, "train": settings.TrainKeys, "check": settings.CheckKeys}
    records |= {"compare": compare.CompareKeys, "draft": draft.DraftKeys, "report": report.ReportKeys}
    records |= {"evolve": evolve.EvolveKeys, "pretrain": pretrain.PretrainKeys, "experiment": experiment.ExperimentKeys}
    for command, record in records.items():
        text = usage.help_for(command)
        assert [key for key in settings.field_names(record) if f"{key}=" not in text and f"{key}." not in text] == []
    groups = {f"{group}.KEY": keys for group, keys in search_inputs.DOTTED_KEYS.items() if keys} | {
        "budget.PART": pretrain.BUDGET_KEYS
    }
    groups["learner.KEY"] = settings.field_names(*LEARNERS.values())
    assert {name: keys.split() for name, keys in usage.KEYS.items()} == groups


def test_help_lists_tasks_and_methods_without_loading_jax():
    code = "import sys; from farl_jax.cli.main import farl; farl(); print('jax' in sys.modules)"
    text = subprocess.check_output([sys.executable, "-c", code, "--help"], text=True)
    assert text.endswith("False\n") and all(name in text for name in ("doorkey", "rf_agent", "tabletop"))
