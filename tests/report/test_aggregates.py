"""The comparison of an experiment's rows over a suite."""

import pytest

from farl_jax import UserError
from farl_jax.report.aggregates import aggregate_table, interquartile_mean
from farl_jax.studies.protocols import read_protocol


def test_the_interquartile_mean_leaves_out_a_quarter_at_each_end():
    assert interquartile_mean([[-9, 1, 2, 3], [4, 5, 6, 99]]).value == 3.5


def test_searches_are_resampled_within_their_task():
    assert interquartile_mean([[0, 0, 0], [1, 1, 1]], [[0.25] * 3] * 2) == (0.25, 0.25, 0.25)
    assert interquartile_mean([[0, 1]]) == (0.5, 0, 1)


def test_rows_are_normalised_and_compared_with_the_baseline_on_their_own_seeds():
    def run(row, column, seed, mean, late=False):
        outcome, champion = (None, None) if mean is None else ({"mean": mean}, {"after_feedback": late})
        return {"row": row, "column": column, "seed": seed, "outcome": outcome, "champion": champion}

    scales = {"car": {"floor": -200, "top": -100, "bounded": False}, "key": {"floor": 0, "top": 1, "bounded": True}}
    runs = [run("new", "car", 0, -100, True), run("new", "key", 0, 0.96), run("partial", "car", 0, -100)]
    runs += [
        run("old", "car", 0, -150),
        run("old", "key", 0, None),
        run("old", "car", 1, -150),
        run("old", "key", 1, 0.5),
    ]
    results = {"rows": ["new", "partial", "old"], "scales": scales, "baseline": "old", "runs": runs}
    new, old = aggregate_table(results).splitlines()[2:]
    assert new == "| new | 2 | 0.98 | +0.73 | 0.98 | 1 of 1 |"
    assert old == "| old | 4 | 0.50 (0.25 to 0.50) |  | 0.38 | 0 of 4 |"


@pytest.mark.parametrize(
    ("keys", "top", "cause"),
    [
        ("part: one, baseline: a}", 1, None),
        ("part: one, baseline: a, only: [mien]}", 1, "unknown task 'mien'"),
        ("part: two, baseline: a}", 1, "unknown part 'two'"),
        ("part: one, baseline: b}", 1, "unknown baseline 'b'"),
        ("part: one, baseline: a}", 0, "mine.top must be above its floor"),
        ("part: one, baseline: a}\ncolumns: {c: {}}", 1, "leave `columns` out"),
    ],
)
def test_a_suites_tasks_become_the_columns(tmp_path, keys, top, cause):
    (tmp_path / "suite.yaml").write_text(f"one: {{mine: {{task: my.py, floor: 0, top: {top}}}}}")
    (path := tmp_path / "protocol.yaml").write_text(f"rows: {{a: {{}}}}\nsuite: {{file: {tmp_path}/suite.yaml, {keys}")
    if cause is None:
        assert read_protocol(str(path)).columns == {"mine": {"task": str(tmp_path / "my.py")}}
    else:
        with pytest.raises(UserError, match=cause):
            read_protocol(str(path))


def test_a_protocol_may_use_only_some_of_a_suites_tasks(tmp_path):
    (tmp_path / "suite.yaml").write_text("one: {a: &task {task: my.py, floor: 0, top: 1}, b: *task, c: *task}")
    suite = f"{{file: {tmp_path}/suite.yaml, part: one, baseline: row, only: [c, a]}}"
    (path := tmp_path / "protocol.yaml").write_text(f"rows: {{row: {{}}}}\nsuite: {suite}")
    protocol = read_protocol(str(path))
    assert list(protocol.columns) == list(protocol.suite.scales()) == ["c", "a"]
