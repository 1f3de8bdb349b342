import dataclasses
import sqlite3

import pytest
from entries import entry, hypothesis

from farl_jax import UserError
from farl_jax.designs.design import Exploration, Novelty, Relay
from farl_jax.learners import SAC
from farl_jax.runs.entries import Candidate, Origin, Prediction, Refusal
from farl_jax.runs.hypotheses import HypothesisTest
from farl_jax.runs.ledger import open_ledger, read_ledger


def test_entries_come_back_as_they_went_in(tmp_path):
    entries = [entry("'); DROP TABLE waves; -- é", 10, [1.5, None], SAC(hidden=(3, 4))), entry("b", 10, [2])]
    with open_ledger(tmp_path) as ledger:
        ledger.add_wave(10, entries, [Refusal("why", "what")], None)
    with open_ledger(tmp_path) as ledger:
        assert (ledger.entries(), ledger.refusals(), ledger.waves()) == (entries, [Refusal("why", "what")], [10])


def test_hypotheses_and_untrained_designs_come_back_in_their_latest_state(tmp_path):
    aids = {
        "exploration": Exploration("novelty", Novelty(0.1, (3,), (2.0,))),
        "relay": Relay("m", "r", "a1", "o", SAC()),
    }
    first, second = hypothesis("relay", aids), hypothesis()
    tested = dataclasses.replace(
        first, state="inconclusive", tests=(HypothesisTest(1, 9, (0,), (1.0,), (None,), "inconclusive", "x"),)
    )
    banked = Candidate(first.treatment, Origin("fresh", (), "", Prediction("f"), {"gamma": (0.1, 0.2)}))
    with open_ledger(tmp_path / "a?b#c") as ledger:
        ledger.add_wave(10, [], [], None, [banked], [first, second])
        ledger.add_wave(10, [], [], None, [], [tested])
        with read_ledger(tmp_path / "a?b#c") as copy:
            assert (copy.hypotheses(), copy.candidates()) == ([second, tested], {banked.design.id: banked})


def test_a_ledger_without_the_optional_tables_opens_whole(tmp_path):
    with open_ledger(tmp_path) as ledger:
        ledger.add_wave(10, entries := [entry("a", 10, [1])], [], None)
    drops = "".join(f"DROP TABLE {name};" for name in ("aids", "sensing", "purposes", "hypotheses"))
    sqlite3.connect(tmp_path / "ledger.sqlite").executescript(drops)
    for opener in (read_ledger, open_ledger):
        with opener(tmp_path) as ledger:
            assert (ledger.entries(), ledger.hypotheses(), ledger.sensing_episodes()) == (entries, [], None)


def test_a_wave_that_fails_half_way_leaves_nothing(tmp_path):
    with open_ledger(tmp_path) as ledger:
        with pytest.raises(AttributeError):
            ledger.add_wave(10, [entry("a", 10, [1]), None], [], None)
        assert ledger.waves() == ledger.entries() == []


def test_a_run_has_one_owner(tmp_path):
    with open_ledger(tmp_path), pytest.raises(UserError, match="another process"), open_ledger(tmp_path):
        pass


def test_someone_elses_files_are_not_overwritten(tmp_path):
    (tmp_path / "result.json").write_text("mine")
    with pytest.raises(UserError, match=r"holds result\.json"), open_ledger(tmp_path):
        pass


def test_a_newer_format_is_refused(tmp_path):
    sqlite3.connect(tmp_path / "ledger.sqlite").execute("PRAGMA user_version = 99")
    with pytest.raises(UserError, match="format 99"), open_ledger(tmp_path):
        pass
