import sqlite3

import pytest
from entries import entry

from farl_jax import UserError
from farl_jax.learners import SAC
from farl_jax.runs.entries import Refusal
from farl_jax.runs.ledger import open_ledger


def test_entries_come_back_as_they_went_in(tmp_path):
    entries = [entry("'); DROP TABLE waves; -- é", 10, [1.5, None], SAC(hidden=(3, 4))), entry("b", 10, [2])]
    with open_ledger(tmp_path) as ledger:
        ledger.add_wave(10, entries, [Refusal("why", "what")], None)
    with open_ledger(tmp_path) as ledger:
        assert (ledger.entries(), ledger.refusals(), ledger.waves()) == (entries, [Refusal("why", "what")], [10])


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
