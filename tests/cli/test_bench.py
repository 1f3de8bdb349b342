"""That each figure is made as it is described. How large it is belongs to the benchmark."""

import json
import sys

import pytest

from farl_jax.benchmarks import peers, split
from farl_jax.benchmarks.work import Workload
from farl_jax.cli import bench
from farl_jax.learners import PPO


def test_a_ratio_is_ours_over_the_peers_and_a_missing_peer_is_unmeasured(monkeypatch, tmp_path, capsys):
    def measure(work):
        return {"engine": "jax", "lanes": work.lanes, "steps_per_s": 300.0, "compile_s": 2.0}

    monkeypatch.setattr(peers, "measure", measure)
    monkeypatch.setattr(peers, "_peer", lambda *_: {"peer": "it", "steps_per_s": 20.0, "compile_s": 0.0})
    rows = []
    for packages in ("json", "no_such_peer"):
        monkeypatch.setattr(peers, "_PACKAGES", {"sb3": packages})
        rows.append(next(peers.peer_rows(sys.executable)))
    monkeypatch.setattr(bench, "peer_rows", lambda python: rows)
    bench.bench(dict(out=tmp_path))
    stored = json.loads((tmp_path / "bench.json").read_text())
    assert [(row["ratio"], row["target"]) for row in stored] == [(15, 10), (None, 10)]
    assert "lacks no_such_peer; install the `bench` extra" in capsys.readouterr().out


def test_suites_that_share_a_folder_keep_their_rows(monkeypatch, tmp_path):
    monkeypatch.setattr(bench, "lane_rows", lambda: [{"name": "first"}])
    monkeypatch.setattr(bench, "compile_rows", lambda: [{"name": "second"}])
    for suite in ("lanes", "compile"):
        bench.bench(dict(suite=suite, out=tmp_path))
    stored = {path.name: json.loads(path.read_text())[0]["name"] for path in tmp_path.glob("*.json")}
    assert stored == {"bench-lanes.json": "first", "bench-compile.json": "second", "bench.json": "second"}


@pytest.mark.long
def test_the_split_times_every_part():
    row = split.split(Workload("small", "ant", PPO(), 2, 1024, 2))
    assert (
        min(row[f"{part}_share"] for part in ("physics", "programs", "acting", "learner")) > 0 < row["none_compile_s"]
    )


@pytest.mark.long
def test_the_gpu_suite_runs_to_its_end(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bench.bench(dict(suite="gpu", out=tmp_path))
    cartpole, _, parity, *_, champion = json.loads((tmp_path / "bench.json").read_text())
    assert cartpole["balanced"] >= 0.9
    assert 0 < parity["median_error"] < 1e-5 and champion["compile_share"] > 0
