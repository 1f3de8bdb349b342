"""A damaged ledger, archive, result or exported program is named, nothing more is lost, and the rest is usable."""

import json
import shutil
import types
import zipfile

import chex
import numpy as np
import pytest
from damaging import DAMAGES, FORMAT1, flip, overwrite_table, refused
from entries import entry

import farl_jax
from farl_jax.cli.main import run
from farl_jax.designs.design import Lane
from farl_jax.methods.farl.inheritance import read_inheritance
from farl_jax.population.metrics import Metrics
from farl_jax.population.snapshot import Snapshot
from farl_jax.proposers.providers.replay import Replay
from farl_jax.report.pages import write_report, write_run_report
from farl_jax.runs.arrays import pack_arrays, unpack_arrays
from farl_jax.runs.entries import Call
from farl_jax.runs.exported_programs import load_exported, save_exported
from farl_jax.runs.ledger import open_ledger, read_ledger
from farl_jax.runs.policies import load_policies, policies_of, save_policies, unreadable_policies
from farl_jax.runs.result import read_result, write_json_result
from farl_jax.runs.snapshots import load_snapshots, missing_snapshots, save_snapshots, snapshot_names
from farl_jax.skills import storage
from farl_jax.tasks.interface import Box, Field, Interface

LEDGER = "ledger.sqlite"


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(FORMAT1 / "search", tmp_path / "search")


@pytest.fixture(params=[1, 2])
def search(request, old):
    """The stored search as it is, and with its ledger and result.json as format 2 writes them."""
    if request.param == 2:
        with open_ledger(old) as ledger:
            ledger.add_call("first-abc", Call("model", "prompt", "the reply is 41"))
        write_json_result(old, read_result(old))
    return old


def resume(folder):
    return farl_jax.search(task="cartpole", budget="smoke", out=folder, verbose=False)


LEDGER_DAMAGES = {
    **{name: DAMAGES[name] for name in ("empty", "cut")},
    "cut in its last page": lambda path: path.write_bytes(path.read_bytes()[:-100]),
    "header": lambda path: flip(path, 0),
    "page": lambda path: overwrite_table(path, "entries"),
    "program": lambda path: flip(path, b"def reward"),
    "hyperparameter": lambda path: flip(path, b'"gamma": 0.968'),
    "hypothesis": lambda path: flip(path, b'"treatment": {"observation'),
    "json": lambda path: flip(path, b'[{"seed"'),
    "not text": lambda path: flip(path, b'[{"seed', 128),
}


@pytest.mark.parametrize("damage", LEDGER_DAMAGES)
def test_a_damaged_ledger_is_named_by_every_reader_and_left_as_it_is(search, damage):
    LEDGER_DAMAGES[damage](search / LEDGER)
    for call in (resume, write_report, lambda folder: read_inheritance(folder, "withheld")):
        assert "`load_policy`" in refused(search, LEDGER, lambda call=call: call(search))


def test_the_champion_loads_without_the_ledger(old):
    action = farl_jax.load_policy(old)([0.1, 0, 0.1, 0])
    for damage in ("cut", "empty", "missing"):
        DAMAGES[damage](old / LEDGER)
        assert farl_jax.load_policy(old)([0.1, 0, 0.1, 0]) == action
    refused(old, LEDGER, lambda: write_report(old))


@pytest.mark.parametrize("output", ["policies/wave0-0.npz", "states/wave0-abc/lane.npz", "adapters/round1-1.npz"])
@pytest.mark.parametrize("ledger", [None, b"", b"S"])
def test_no_new_run_starts_over_the_files_of_one_that_lost_its_ledger(tmp_path, output, ledger):
    (tmp_path / output).parent.mkdir(parents=True)
    (tmp_path / output).write_text("trained")
    if ledger is not None:
        (tmp_path / LEDGER).write_bytes(ledger)
    refused(tmp_path, LEDGER, open_ledger(tmp_path).__enter__)


def test_a_run_that_was_killed_before_it_wrote_anything_starts_again(tmp_path):
    (tmp_path / LEDGER).touch()
    with open_ledger(tmp_path) as ledger:
        assert ledger.waves() == []


@pytest.mark.parametrize("value", [b"[1.25", b'"best": 7', b"reply is 41"])
def test_a_changed_digit_in_the_ledger_is_noticed(tmp_path, value):
    with open_ledger(tmp_path) as ledger:
        ledger.add_wave(10, [entry("a", 10, [1.25])], [], None)
        ledger.add_call("key", Call("model", "prompt", "the reply is 41", usd=0))
        for best in (12345, 7):
            ledger.set_metadata("fact", {"best": best})

    def read():
        with read_ledger(tmp_path) as ledger:
            return ledger.entries()[0].scores, ledger.metadata("fact"), ledger.call("key").reply

    assert read() == ([1.25], {"best": 7}, "the reply is 41")
    flip(tmp_path / LEDGER, value)
    for call in (read, open_ledger(tmp_path).__enter__):
        assert "checksum" in refused(tmp_path, LEDGER, call)


def test_replay_needs_only_the_calls_and_memory_does_not_need_them(old, tmp_path):
    with open_ledger(old) as ledger:
        ledger.add_call("first-abc", Call("model", "prompt", "the reply"))
    other, designs = shutil.copytree(old, tmp_path / "other"), read_inheritance(old, "withheld").designs
    overwrite_table(old / LEDGER, "entries")
    overwrite_table(other / LEDGER, "calls")
    question = types.SimpleNamespace(key="first-abc", text="prompt")
    assert Replay(old, print).send(question, "model", None).reply == "the reply"
    refused(other, LEDGER, lambda: Replay(other, print))
    assert read_inheritance(other, "withheld").designs == designs


def test_a_report_that_leaves_out_a_damaged_episode_keeps_the_earlier_report(search, capsys):
    whole = write_report(search).read_bytes()
    overwrite_table(search / LEDGER, "clips")
    assert run("report", [f"run={search}"]) == 0 and "leaves it out" in capsys.readouterr().out
    assert (search / "report.html").read_bytes() == whole
    assert "stopped on budget" in (search / "report-partial.html").read_text()


@pytest.mark.parametrize("compress", [False, True])
def test_no_flipped_bit_changes_an_archive_unnoticed(compress):
    tree = {"layers": [np.arange(3.0), np.ones((3, 1000), np.float32)], "last": np.array(7)}
    archive, noticed = pack_arrays(tree, compress), 0
    for at in {*range(min(450, len(archive))), *range(len(archive) - 450, len(archive))}:
        for bit in (1, 2, 64):
            try:
                read = unpack_arrays(archive[:at] + bytes([archive[at] ^ bit]) + archive[at + 1 :])
            except zipfile.BadZipFile:
                noticed += 1
            else:
                assert pack_arrays(read) == pack_arrays(tree)
    assert noticed > 1000


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize(
    "file", ["wave1-0.npz", "wave1-0/state/manifest.ocdbt", "wave1-0/state/d/*", "wave1-0/state/_METADATA"]
)
def test_damaged_policies_are_named_and_stop_nothing_that_does_not_need_them(old, file, damage):
    with read_ledger(old) as ledger:
        entries = ledger.entries()
    if file.endswith(".npz"):
        save_policies(old / "policies/wave1-0", load_policies(old / "policies/wave1-0"))
        shutil.rmtree(old / "policies/wave1-0")
    DAMAGES[damage](next((old / "policies").glob(file)))
    assert "farl report" in refused(old, "policies/wave1-0", lambda: policies_of(old, entries[-1].lanes))
    assert [error.path.stem for error in unreadable_policies(old, entries)] == ["wave1-0"]


def test_the_report_is_the_same_without_policies_or_a_champion(old):
    whole = write_report(old).read_bytes()
    for name in ("policies", "champion", "report.html"):
        DAMAGES["missing"](old / name)
    assert write_report(old).read_bytes() == whole


def test_a_champion_of_format_1_is_compared_with_its_export(old):
    policy, path = load_policies(old / "champion/policy"), old / "champion/network.npz"
    arrays = dict(np.load(path))
    np.savez(path, **arrays | {"w0": arrays["w0"] * 2})
    refused(old, "champion/policy", lambda: farl_jax.load_policy(old))
    DAMAGES["cut"](path)
    chex.assert_trees_all_equal(load_policies(old / "champion/policy"), policy)


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_snapshot_is_named_and_concerns_only_its_own_lane(tmp_path, damage):
    lanes = [Lane(entry("a", 1, []).design, seed) for seed in range(3)]
    snapshot = Snapshot({".weights": np.ones(9999)}, [1], [Metrics._make(np.zeros(len(Metrics._fields)))], 1)
    save_snapshots(tmp_path, "wave0", lanes, {0: snapshot, 1: snapshot})
    saved = snapshot_names(tmp_path, "wave0")
    DAMAGES[damage](tmp_path / saved[0])
    if damage == "missing":
        assert missing_snapshots(tmp_path, "wave0", lanes, saved) == [tmp_path / saved[0]]
    else:
        assert "trains again" in refused(tmp_path, saved[0], lambda: load_snapshots(tmp_path, "wave0", lanes))
    assert list(load_snapshots(tmp_path, "wave0", lanes[1:])) == [0]


RESULT_DAMAGES = {
    **{name: DAMAGES[name] for name in ("empty", "cut")},
    "digit": lambda path: flip(path, b'"mean": 0.2'),
    "key": lambda path: flip(path, b'"designs'),
    "list": lambda path: path.write_text("[]"),
}


@pytest.mark.parametrize("damage", RESULT_DAMAGES)
def test_a_damaged_result_is_named_by_reports_and_does_not_stop_its_run(search, damage):
    about = {"task": "t", "caption": "c", "outcome": "o", "proposers": {"farl": "p"}, "runs": {"farl": ["search"]}}
    (search.parent / "compare.json").write_text(json.dumps({"format": 1, **about}))
    RESULT_DAMAGES[damage](search / "result.json")
    for folder in (search, search.parent):
        refused(search.parent, "search/result.json", lambda folder=folder: write_report(folder))
    with read_ledger(search) as ledger:
        assert "not finished" in write_run_report(ledger).read_text()


def test_a_damaged_result_is_kept_when_it_is_written_again(tmp_path):
    for steps in (100, 200):
        write_json_result(tmp_path, {"steps": steps})
    flip(tmp_path / "result.json", b"200")
    refused(tmp_path, "result.json", lambda: read_result(tmp_path))
    write_json_result(tmp_path, {"steps": 200})
    assert read_result(tmp_path)["steps"] == 200
    assert [json.loads(path.read_text())["steps"] for path in tmp_path.glob("*.damaged-*")] == [201]


def test_a_report_says_that_the_result_of_a_finished_run_is_missing(old, capsys):
    (old / "result.json").unlink()
    assert run("report", [f"run={old}"]) == 0 and "is missing" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("text", ["", "{}", '{"format": 1, "runs": {"farl": []}, "proposers": {}}'])
def test_a_damaged_summary_of_a_comparison_is_named(tmp_path, text):
    (tmp_path / "compare.json").write_text(text)
    refused(tmp_path, "compare.json", lambda: write_report(tmp_path))


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_exported_program_is_named_where_it_is_needed(tmp_path, damage):
    interface, traced = Interface(1, (Field("x", 0, "x"),), Box(("a",)), "withheld"), {"code": "A" * 2000}
    save_exported(tmp_path, types.SimpleNamespace(exported={"reward": traced}), interface, ["reward"])
    (path,) = (tmp_path / "exported").iterdir()
    save_exported(tmp_path, types.SimpleNamespace(exported={"observe": traced}), interface, ["observe"])
    DAMAGES[damage](path)
    checker = types.SimpleNamespace(exported={})
    load_exported(tmp_path, checker, interface, ["observe"])
    assert checker.exported == {"observe": traced}
    refused(tmp_path, path, lambda: load_exported(tmp_path, checker, interface))


@pytest.mark.parametrize("damage", ["missing", "empty", "cut"])
@pytest.mark.parametrize("file", ["backbone.msgpack", "adapters/round1-1.msgpack"])
def test_damaged_arrays_of_an_evolution_are_named(tmp_path, file, damage):
    folder = shutil.copytree(FORMAT1 / "evolve", tmp_path / "evolve")
    DAMAGES[damage](folder / file)
    refused(folder, file.removesuffix(".msgpack"), lambda: farl_jax.load_skills(folder))


def test_a_damaged_backbone_in_the_cache_is_pretrained_again(tmp_path, monkeypatch):
    class Pretraining(Exception):
        pass

    def pretrain(*_):
        raise Pretraining

    monkeypatch.setattr(storage, "cache_path", lambda *_: tmp_path / "cached.npz")
    monkeypatch.setattr(storage, "build_backbone", lambda *_: None)
    monkeypatch.setattr(storage, "pretrain", pretrain)
    env, definition = types.SimpleNamespace(interface=None), types.SimpleNamespace(instructions=[])
    arguments = (
        types.SimpleNamespace(env=env, definition=definition),
        "mlp",
        types.SimpleNamespace(demonstrations=1),
        print,
    )
    (tmp_path / "cached.npz").write_bytes(archive := pack_arrays({"weights": np.ones(999)}))
    assert storage.pretrained_backbone(*arguments) == archive
    DAMAGES["flipped"](tmp_path / "cached.npz")
    with pytest.raises(Pretraining):
        storage.pretrained_backbone(*arguments)
