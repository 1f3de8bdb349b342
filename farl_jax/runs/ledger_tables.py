"""Defines the ledger's tables, and checks that they hold what was written. `ledger.py` reads and writes their rows.

SQLite notices damage to its own structure, but not to a stored value. Each table therefore has a checksum, the sum of
its rows' CRCs, which a trigger updates in the transaction that changes a row. A ledger of format 1 has no checksums
until it is resumed, so there a value can only be checked against its id and its expected form.
"""

import contextlib
import json
import sqlite3
import zlib
from typing import Any

from pydantic import TypeAdapter

from farl_jax.designs.results import Score
from farl_jax.errors import UserError
from farl_jax.programs.source import program_id
from farl_jax.runs.entries import LaneEntry, Origin
from farl_jax.runs.hypotheses import Hypothesis

# The columns of each table. A `design` column holds a design's id, and `episodes` and `episode` hold .npz archives.
_TABLES = {
    # The run's metadata as JSON, such as its settings.
    "facts": "name TEXT PRIMARY KEY, value TEXT NOT NULL",
    "programs": "id TEXT PRIMARY KEY, source TEXT NOT NULL",
    # `observation` and `reward` are ids of programs. `origin` is the JSON of an `Origin`, which says how the design was
    # made: by which operator, from which parent designs, and with what rationale and prediction.
    "designs": """id TEXT PRIMARY KEY, observation TEXT NOT NULL, reward TEXT NOT NULL, learner TEXT NOT NULL,
        hyperparameters TEXT NOT NULL, weights TEXT NOT NULL, origin TEXT NOT NULL""",
    # A design's exploration settings and relay as JSON, if it has any.
    "aids": "design TEXT PRIMARY KEY, value TEXT NOT NULL",
    # The episodes of the explorer that FARL trains before its first wave.
    "sensing": "id INTEGER PRIMARY KEY, episodes BLOB",
    "waves": "wave INTEGER PRIMARY KEY, steps INTEGER NOT NULL, episodes BLOB",
    # The results of one design in one wave. `lanes` is the JSON of a `LaneEntry` for each seed.
    "entries": "wave INTEGER NOT NULL, design TEXT NOT NULL, lanes TEXT NOT NULL",
    # Why the method trained a design in a wave, such as `new` for a new proposal, `competitive` for a design that was
    # promoted for its score, or `treatment` for the changed design in a hypothesis's test.
    "purposes": "wave INTEGER NOT NULL, design TEXT NOT NULL, purpose TEXT NOT NULL, PRIMARY KEY (wave, design)",
    # A champion's final training, which methods never see. `waves` is the number of waves before it.
    "finals": "waves INTEGER NOT NULL, design TEXT NOT NULL, steps INTEGER NOT NULL, lanes TEXT NOT NULL",
    "hypotheses": "wave INTEGER NOT NULL, id TEXT NOT NULL, record TEXT NOT NULL",
    # The held-out episode that the report shows for a champion. `physics` is the name of the engine that it ran on,
    # such as `native` or `mjx`, and `film` is an animated WebP image of it.
    "clips": "entry TEXT PRIMARY KEY, episode BLOB NOT NULL, physics TEXT NOT NULL, film BLOB",
    "refusals": "wave INTEGER NOT NULL, cause TEXT NOT NULL, source TEXT NOT NULL",
    "calls": """key TEXT PRIMARY KEY, model TEXT NOT NULL, prompt TEXT NOT NULL, reply TEXT NOT NULL,
        stop_reason TEXT NOT NULL, tokens INTEGER NOT NULL, usd REAL NOT NULL, usage TEXT NOT NULL""",
    "checksums": "name TEXT PRIMARY KEY, total INTEGER NOT NULL",
}
DATA_TABLES = tuple(name for name in _TABLES if name != "checksums")
_OPTIONAL_TABLES = {"aids", "sensing", "purposes", "finals", "hypotheses", "checksums"}
LANES, ORIGIN = TypeAdapter(list[LaneEntry]), TypeAdapter(Origin)
_HELD_OUT = TypeAdapter(dict[str, list[Score]])
# The keys that these facts always have.
_FACT_KEYS = {"settings": ("method", "task", "physics", "seed"), "clock": ("wall_s", "compile_s")}


def stored_tables(db: sqlite3.Connection) -> set[str]:
    """Return the names of the tables that a database has."""
    return {name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}


def create_tables(db: sqlite3.Connection) -> None:
    """Create the tables of a new ledger, or the optional ones that an earlier ledger lacks, in the open transaction."""
    stored = stored_tables(db)
    # A ledger of any format may lack these two, so their absence is no reason to suspect damage.
    if stored and (missing := _TABLES.keys() - stored - {"checksums", "finals"}):
        _require(missing <= _OPTIONAL_TABLES, f"it lacks the table `{min(missing - _OPTIONAL_TABLES, default='')}`")
        check_structure(db)
    for name in _TABLES:
        if name not in stored:
            db.execute(f"CREATE TABLE {name} ({_TABLES[name]})")
    db.executemany("DELETE FROM checksums WHERE name = ?", [(name,) for name in _TABLES.keys() - stored])


def keep_checksums(db: sqlite3.Connection) -> None:
    """Store the checksums that the ledger lacks, and update them whenever this connection adds or replaces a row."""
    db.create_function("crc", -1, _crc, deterministic=True)
    db.execute("PRAGMA recursive_triggers = ON")  # Without it, the row that REPLACE deletes would fire no trigger.
    for table in DATA_TABLES:
        if _stored_checksum(db, table) is None:
            db.execute("INSERT INTO checksums VALUES (?, ?)", (table, _checksum(db, table)))
        for event, sign, row in (("INSERT", "+", "new"), ("DELETE", "-", "old")):
            values = ", ".join(f"{row}.{column}" for column in _summed_columns(db, table))
            db.execute(
                f"""CREATE TEMP TRIGGER {table}_{row} AFTER {event} ON main.{table} BEGIN
                UPDATE checksums SET total = total {sign} crc({values}) WHERE name = '{table}'; END"""
            )


def check_structure(db: sqlite3.Connection, table: str | None = None) -> None:
    """Raise `ValueError` if SQLite finds a fault in the pages of one table, or by default in any page."""
    (verdict,) = db.execute(f"PRAGMA integrity_check({table or 1})").fetchone()
    _require(verdict == "ok", verdict.removeprefix("*** in database main ***"))


def check_table(db: sqlite3.Connection, table: str) -> None:
    """Raise an error if a table is damaged. Its .npz archives are checked only when they are unpacked."""
    # `waves` has no index to check, and damage to its large archives must not keep its other columns from being read.
    if table != "waves":
        check_structure(db, table)
    if (stored := _stored_checksum(db, table)) is None:
        _check_values(db, table)
    else:
        _require(_checksum(db, table) == stored, f"the table `{table}` does not match its checksum")


def design_rows(db: sqlite3.Connection) -> list[tuple[str, dict[str, Any], str]]:
    """Return each design's id, its JSON as `Design.from_json` takes it, and its origin's JSON text, oldest first."""
    rows = db.execute(
        """SELECT d.id, o.source, r.source, d.learner, d.origin, d.hyperparameters, d.weights, ifnull(a.value, '{}')
        FROM designs d LEFT JOIN programs o ON o.id = d.observation LEFT JOIN programs r ON r.id = d.reward
        LEFT JOIN aids a ON a.design = d.id ORDER BY d.rowid"""
    )
    designs = []
    for design_id, observation, reward, learner, origin, *json_columns in rows:
        hyperparameters, weights, aids = map(json.loads, json_columns)
        data = {"observation": observation, "reward": reward, "learner": learner, "hyperparameters": hyperparameters}
        designs.append((design_id, {**data, "weights": weights, **aids}, origin))
    return designs


def _check_values(db: sqlite3.Connection, table: str) -> None:
    """Check a table that has no checksum, as far as the ids and the form of its values allow."""
    for _, column, kind, *_ in db.execute(f"PRAGMA table_info({table})").fetchall():
        kinds = {stored.upper() for (stored,) in db.execute(f"SELECT typeof({column}) FROM {table}")}
        _require(kinds <= {kind, "NULL"}, f"`{table}.{column}` holds a value of the wrong type")
    _checksum(db, table)  # This reads every text, and so fails on one that is not UTF-8.
    if table == "facts":
        facts = {name: json.loads(value) for name, value in db.execute("SELECT name, value FROM facts")}
        _HELD_OUT.validate_python(facts.get("held_out", {}))
        for name in _FACT_KEYS.keys() & facts.keys():
            _require(facts[name].keys() >= set(_FACT_KEYS[name]), f"the stored `{name}` is incomplete")
    elif table == "designs":
        for design_id, data, origin in design_rows(db):
            ORIGIN.validate_json(origin)
            _require(_id_of(data) == design_id, f"design {design_id} has changed")
    elif table == "entries":
        for (lanes,) in db.execute("SELECT lanes FROM entries"):
            LANES.validate_python(json.loads(lanes))
        query = "SELECT 1 FROM entries WHERE wave NOT IN (SELECT wave FROM waves) OR design NOT IN "
        _require(not db.execute(query + "(SELECT id FROM designs)").fetchall(), "an entry lacks its wave or design")
    elif table == "hypotheses":
        for hypothesis_id, text in db.execute("SELECT id, record FROM hypotheses"):
            data = json.loads(text)
            claim, arms = data["explanation"], (_id_of(data["reference"]), _id_of(data["treatment"]))
            parts = [claim["kind"], claim["metric"], *arms, *data["conditions"].values()]
            _require(_id_of(parts) == hypothesis_id, f"hypothesis {hypothesis_id} has changed")
            with contextlib.suppress(UserError):  # The designs are intact, but a user's learner may not be importable.
                Hypothesis.from_json(data)
    elif table == "calls":
        for (usage,) in db.execute("SELECT usage FROM calls"):
            json.loads(usage)


def _id_of(data: Any) -> str:
    """Return the id that `Design` or `Hypothesis` computed from this JSON, without building either."""
    return program_id(json.dumps(data, sort_keys=True))[:8]


def _stored_checksum(db: sqlite3.Connection, table: str) -> int | None:
    return dict(db.execute("SELECT name, total FROM checksums")).get(table)


def _checksum(db: sqlite3.Connection, table: str) -> int:
    return sum(_crc(*row) for row in db.execute(f"SELECT {', '.join(_summed_columns(db, table))} FROM {table}"))


def _summed_columns(db: sqlite3.Connection, table: str) -> list[str]:
    """Return the columns that a table's checksum covers: all but the .npz archives, which have CRCs of their own."""
    return [row[1] for row in db.execute(f"PRAGMA table_info({table})") if row[1] not in ("episode", "episodes")]


def _crc(*values: Any) -> int:
    # `ascii` gives the same text in every version of Python, whereas `repr` depends on the version of Unicode.
    return zlib.crc32(ascii(values).encode())


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise ValueError(fault)
