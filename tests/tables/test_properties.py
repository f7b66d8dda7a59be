"""Sync twice changes nothing, a round trip keeps every value, and no input crashes a parser."""

import csv
import io
import sqlite3
from contextlib import closing, suppress
from datetime import UTC
from itertools import count

from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from loops_agent.errors import AgentError
from loops_agent.tables import address, csv_reader, dates, numbers
from support.tables import Folder, Sqlite, done

QUICK = settings(max_examples=15, suppress_health_check=list(HealthCheck))
TRICKY = st.text("'=+-@\t\r\n\",; 01.aé\ufeff\\N", max_size=6)
TEXT = TRICKY | st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12)
COLUMNS = {
    "TEXT": TEXT.filter(bool),
    "BIGINT": st.integers(-(2**63), 2**63 - 1),
    "NUMERIC(12,3)": st.decimals(-(10**8), 10**8, places=3),
    "NUMERIC": st.decimals(allow_nan=False, allow_infinity=False),
    "DOUBLE PRECISION": st.floats(),
    "REAL": st.floats(width=32),
    "BOOLEAN": st.booleans(),
    "DATE": st.dates(),
    "TIMESTAMP": st.datetimes(),
    "TIMESTAMPTZ": st.datetimes(timezones=st.just(UTC)),
    "TIME": st.times(),
    "UUID": st.uuids(),
    "BYTEA": st.binary(max_size=8),
}
TABLE = f"CREATE TABLE t (id TEXT PRIMARY KEY, {', '.join(f'c{n} {kind}' for n, kind in enumerate(COLUMNS))})"
ROWS = st.dictionaries(TEXT.filter(str.strip), st.tuples(*(each | st.none() for each in COLUMNS.values())), max_size=8)
STATE = st.dictionaries(st.tuples(st.integers(-2, 2), TRICKY), TEXT | st.just("\0"), max_size=8)
numbered = count()


@QUICK
@given(rows=ROWS, way=st.sampled_from(["comma", "semicolon", "sqlite"]), memory=st.sampled_from([10**8, 2000]))
def test_a_round_trip_keeps_every_value(sync, new_pg, tmp_path, monkeypatch, way, rows, memory):
    monkeypatch.setattr("loops_agent.tables.spool.MEMORY", memory)
    first, last, path = new_pg(), new_pg(), tmp_path / str(next(numbered))
    last.run(TABLE)
    first.run(TABLE)
    for key, row in rows.items():
        first.connection.execute(f"INSERT INTO t VALUES ({', '.join(['%s'] * (len(row) + 1))})", (key, *row))
    between, writing = (Sqlite(path), {}) if way == "sqlite" else (Folder(path), {"delimiter": way})
    for created in (len(rows), 0):
        assert done(sync(first, between, create_tables=True, writing=writing)) == (created, 0, 0)
        assert done(sync(between, last)) == (created, 0, 0)
    assert last.rows(f"(TABLE t EXCEPT TABLE {first.schema}.t) UNION (TABLE {first.schema}.t EXCEPT TABLE t)") == []


@settings(QUICK, max_examples=25)
@given(states=st.lists(STATE, min_size=2, max_size=3))
def test_the_target_follows_the_source(sync, tmp_path, monkeypatch, states):
    monkeypatch.setattr("loops_agent.tables.csv_store.REST_SECONDS", 0)
    source, last = (Sqlite(tmp_path / str(next(numbered))) for _ in range(2))
    between, before = Folder(tmp_path / str(next(numbered))), {}
    for db in (source, last):
        db.run("CREATE TABLE t (a INTEGER, b TEXT NOT NULL, v TEXT NOT NULL, PRIMARY KEY (a, b))")
    for state in states:
        with closing(sqlite3.connect(source.path)) as db, db:
            db.execute("DELETE FROM t")
            db.executemany("INSERT INTO t VALUES (?, ?, ?)", [(*key, value) for key, value in state.items()])
        updated = sum(state.get(key, value) != value for key, value in before.items())
        for expected in ((len(state.keys() - before), updated, len(before.keys() - state)), (0, 0, 0)):
            for pair in ((source, between), (between, last)):
                first = sync(*pair, delete=True)
                last_deleted = done(sync(*pair, delete=True, confirm_delete=True))[2] if first.held else first.deleted
                assert (first.created, first.updated, last_deleted) == expected
        before = state
        assert {(a, b): v for a, b, v in last.rows("SELECT * FROM t")} == state


@settings(QUICK, max_examples=150)
@given(rows=st.lists(st.tuples(TRICKY, TEXT), max_size=10), block=st.integers(4, 40))
def test_blocks_may_end_anywhere(tmp_path, monkeypatch, rows, block):
    monkeypatch.setattr(csv_reader, "_BLOCK", block)
    csv.writer(text := io.StringIO(newline="")).writerows([("id", "v"), *rows])
    (path := tmp_path / "t.csv").write_bytes(text.getvalue().encode())
    found = {}
    for columns, places in csv_reader.CsvReader(str(path), "utf-8", "", ["id"]).blocks():
        found.update(zip(places, zip(*columns, strict=True), strict=True))
    assert found == {number: row for number, row in enumerate(rows, 2) if "".join(row).strip()}


@settings(QUICK, max_examples=200)
@given(st.lists(st.text(st.characters(codec="utf-8"), max_size=20), max_size=5))
def test_utf_8_is_never_taken_for_another_encoding(tmp_path, lines):
    (path := tmp_path / "t.csv").write_bytes("\r\n".join(["id,name", *lines]).encode())
    assert csv_reader.CsvReader(str(path), "", "", ["id"]).layout.encoding == "utf-8"


@settings(QUICK, max_examples=300)
@given(content=st.binary(max_size=40) | st.text('id,;\t"\r\n\0 sep=é', max_size=40).map(str.encode))
@example(content=b'a, "b\nc", d\n')
def test_any_file_is_read_or_refused(tmp_path, content):
    (path := tmp_path / "t.csv").write_bytes(content)
    with suppress(AgentError):
        reader = csv_reader.CsvReader(str(path), "", "", ["id"])
        for columns, places in reader.blocks():
            assert [len(column) for column in columns] == [len(places)] * len(reader.layout.header)


@settings(max_examples=400)
@given(st.text("0123456789.,-/: eT+()'$apmrz²٣", max_size=20) | st.text(max_size=10))
def test_any_text_is_a_value_or_refused(text):
    assert numbers.evidence(text) in (None, "point", "comma") and dates.evidence(text) in (None, "dmy", "mdy", "ymd")
    for parse in (numbers.parse, dates.parse):
        with suppress(ValueError):
            parse(text, "auto", lambda *_: None)
    with suppress(ValueError):
        assert ":" not in address.parse(f"x://{text}").user


@given(st.dates(), st.sampled_from(["dmy", "mdy"]), st.sampled_from("/-."))
def test_a_date_is_never_misread(day, order, separator):
    text = separator.join({"d": f"{day.day}", "m": f"{day.month}", "y": f"{day.year:04}"}[part] for part in order)
    assert dates.evidence(text) in (None, order)
    assert dates.parse(text, order, None).date() == dates.parse(text, "auto", lambda: order).date() == day
