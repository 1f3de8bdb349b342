import csv

import pytest

from farl_jax.report.best_so_far import best_so_far
from farl_jax.report.comparison import human_normalised, markdown, rows, write_csv


def runs(*means, stopped="budget"):
    cost = dict.fromkeys(("tokens", "usd", "training_steps", "env_steps", "wall_s"), 2)
    return [{"outcome": None if mean is None else {"mean": mean}, "cost": cost, "stopped": stopped} for mean in means]


def test_a_row_has_the_spread_the_interval_and_the_normalised_score():
    results = {"r2e": runs(4, 8, None, stopped="money"), "native": runs(3), "sparse": runs(1, 1)}
    table = rows(results, {"r2e": "openai (a|b)", "native": "none", "sparse": "none"})
    assert table[0][2:10] == (3, 1, "money", 6, pytest.approx(8**0.5), 4, 8, 2.5)
    assert [row[6:10] for row in table[1:]] == [(None, None, None, 1), (0, 1, 1, 0)]
    assert r"| r2e | openai (a\|b) | 3 (1 failed, stopped on money) | 6 ± 2.83 | 4 to 8 | 2.5 |" in markdown(table, "")


@pytest.mark.parametrize("human", [1, 0.5, None])
def test_there_is_no_normalised_score_unless_the_human_reward_beats_the_sparse_one(human):
    assert human_normalised(2, human, 1) is None


def test_the_curve_rises_with_the_best_sound_design():
    table = [(0, 10, "ok", [1]), (0, 10, "nonfinite_reward", [None]), (1, 20, "ok", [0, 1]), (3, 20, "ok", [2, 4])]
    designs = [dict(zip(("wave", "steps", "status", "seeds"), row, strict=True)) for row in table]
    assert best_so_far({"designs": designs}) == [(20, 1), (60, 1), (100, 3)]


def test_a_csv_cell_that_begins_like_a_formula_stays_text(tmp_path):
    write_csv(tmp_path / "a.csv", rows({"=1+1.yaml": runs(-4)}, {"=1+1.yaml": "@SUM(A1)"}))
    (row,) = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert (row["method"], row["proposer"], row["mean"]) == ("'=1+1.yaml", "'@SUM(A1)", "-4.0")
