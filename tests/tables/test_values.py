"""Values by the type of the target's column."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from types import SimpleNamespace
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loops_agent.tables import postgresql
from loops_agent.tables.alchemy import AlchemyStore
from loops_agent.tables.spelling import Spelling
from loops_agent.tables.store import Block, Column
from loops_agent.tables.values import BadValue, Converter
from support.tables import done, failure

ID = UUID(int=255)


def column(files, *cells, delimiter=","):
    return files.put(t=f"id{delimiter}v\n" + "".join(f'{n}{delimiter}"{cell}"\n' for n, cell in enumerate(cells)))


def stored(db):
    return [value for (value,) in db.rows("SELECT v FROM t ORDER BY id")]


@pytest.mark.parametrize(
    ("declared", "cells", "in_sqlite", "in_postgresql"),
    [
        ("BIGINT", ["007", "9007199254740993", " 5 ", "5.0", "", "1,234"], [7, 2**53 + 1, 5, 5, None, 1234], None),
        ("TEXT", ["007", " a ", "", "NULL", "1e5"], ["007", " a ", None, "NULL", "1e5"], None),
        ("TEXT NOT NULL", [""], [""], None),
        ("CHAR(3)", ["a"], ["a"], ["a  "]),
        (
            "NUMERIC(10,2)",
            ["1.5", "2.675", "(3.25)", "$1,000.10", "1e2"],
            [1.5, 2.68, -3.25, 1000.1, 100],
            [*map(Decimal, ["1.50", "2.68", "-3.25", "1000.10", "100"])],
        ),
        ("REAL", ["0.1", "3.14159265358979"], [0.1, 3.14159265358979], [0.1, 3.1415927]),
        ("DOUBLE PRECISION", ["0.1", "-1e-7", "inf"], [0.1, -1e-7, float("inf")], None),
        ("BOOLEAN", ["TRUE", "no", "1", "Falsch", ""], [True, False, True, False, None], None),
        ("DATE", ["2026-04-03", "3.4.2026", "2026-04-03 00:00:00"], ["2026-04-03"] * 3, [date(2026, 4, 3)] * 3),
        (
            "TIMESTAMP",
            ["2026-04-03T16:05:00+02:00", "Apr 3, 2026 2:05 PM"],
            ["2026-04-03 14:05:00.000000"] * 2,
            [datetime(2026, 4, 3, 14, 5)] * 2,
        ),
        (
            "TIMESTAMPTZ(0)",
            ["2026-04-03 14:05:00.6"],
            ["2026-04-03 14:05:00.600000"],
            [datetime(2026, 4, 3, 14, 5, 1, tzinfo=UTC)],
        ),
        ("TIME", ["9:05"], ["09:05:00.000000"], [time(9, 5)]),
        ("UUID", [ID.hex.upper()], [str(ID)], [ID]),
        ("JSONB", ['{""b"":1e2,""a"":[true]}'], ['{"b":1e2,"a":[true]}'], [{"a": [True], "b": 100}]),
    ],
)
def test_a_second_run_changes_nothing(sync, files, db, lite, declared, cells, in_sqlite, in_postgresql):
    db.run(f"CREATE TABLE t (id INTEGER PRIMARY KEY, v {declared})")
    expected = in_sqlite if db is lite else in_postgresql or in_sqlite
    assert done(sync(column(files, *cells), db)) == (len(cells), 0, 0) and stored(db) == expected
    assert done(sync(files, db)) == (0, 0, 0)
    db.run("UPDATE t SET v = " + ("'x'" if "NOT NULL" in declared else "NULL"))
    assert done(sync(files, db))[1] > 0 and stored(db) == expected


@pytest.mark.parametrize(
    ("side", "declared", "cell", "why"),
    [
        ("lite", "INTEGER", "1.5", "is not a whole number"),
        ("lite", "INTEGER", "1_0", "is not a number"),
        ("lite", "INTEGER", "1.23457E+15", "has lost its last digits"),
        ("lite", "INTEGER", str(2**63), "is too large"),
        ("lite", "NUMERIC", "0.12345678901234567891", "has more digits than an SQLite number keeps"),
        ("lite", "REAL", "NaN", "is not a number"),
        ("lite", "REAL", "1e999", "is out of range"),
        ("lite", "STRING", "007", "would be altered"),
        ("lite", "DATE", "2026-02-30", "is not a date"),
        ("lite", "DATE", "46115", "is not a date. If it is a spreadsheet's day number"),
        ("lite", "DATE", "2026-04-03 10:00", "has a time of day"),
        ("lite", "BOOLEAN", "maybe", "is neither true nor false"),
        ("pg", "SMALLINT", "40000", "is too large"),
        ("pg", "NUMERIC(4,2)", "99.995", "is too large"),
        ("pg", "VARCHAR(2)", "abc", "has 3 characters; the column holds 2"),
        ("pg", "TEXT", "a\0", "has a NUL character"),
        ("pg", "JSON", "{", "is not JSON"),
        ("pg", "INTERVAL", "soon", "is not a value of the type interval"),
    ],
)
def test_what_a_column_cannot_hold_is_refused(request, sync, files, side, declared, cell, why):
    db = request.getfixturevalue(side)
    db.run(f"CREATE TABLE t (id INTEGER PRIMARY KEY, v {declared})")
    message = failure(sync(column(files, "", cell), db))
    assert "t.csv, row 3, column “v”: “" in message and why in message


@pytest.mark.parametrize(
    ("declared", "delimiter", "cells", "settings", "expected"),
    [
        ("DATE", ",", ["03/04/2026"], {}, "date_order"),
        ("DATE", ",", ["03/04/2026"], {"date_order": "mdy"}, "2026-03-04"),
        ("DATE", ",", ["03/04/2026", *["2026-01-01"] * 5000, "25/04/2026"], {}, "2026-04-03"),
        ("DATE", ",", ["3/4/26", "4/25/26"], {}, "2026-03-04"),
        ("DATE", ",", ["03/04/2026", "25/04/2026", "04/25/2026"], {}, "date_order"),
        ("DATE", ",", ["25/04/2026"], {"date_order": "mdy"}, "in the order mdy"),
        ("DATE", ",", ["04/04/2026"], {}, "2026-04-04"),
        ("DATE", ",", ["03-Apr-26"], {}, "2026-04-03"),
        ("DATE", ",", ["26/04/03"], {"date_order": "ymd"}, "2026-04-03"),
        ("DATE", ";", ["03.04.26"], {}, "2026-04-03"),
        ("DATE", ";", ["3. März 2026"], {}, "2026-03-03"),
        ("DATE", ",", ["20260403"], {}, "2026-04-03"),
        ("NUMERIC", ",", ["1.234"], {}, 1.234),
        ("NUMERIC", ",", ["1,234"], {}, "--decimal"),
        ("NUMERIC", ",", ["1,234", "0.5"], {}, 1234),
        ("NUMERIC", ";", ["1,234"], {}, 1.234),
        ("NUMERIC", ";", ["1.234"], {}, "--decimal"),
        ("NUMERIC", ";", ["1.234"], {"decimal": "comma"}, 1234),
        ("NUMERIC", ";", ["1.5"], {"decimal": "comma"}, "with a decimal comma"),
        ("NUMERIC", "\t", ["1.234", *["7"] * 9000, "2,5"], {}, 1234),
        ("NUMERIC", ";", ["1\xa0234,5 €"], {}, 1234.5),
        ("INTEGER", ";", ["1.000"], {}, 1000),
        ("INTEGER", ",", ["1.000"], {}, "--decimal"),
    ],
)
def test_two_readings(sync, files, lite, declared, delimiter, cells, settings, expected):
    lite.run(f"CREATE TABLE t (id INTEGER PRIMARY KEY, v {declared})")
    result = sync(column(files, *cells, delimiter=delimiter), lite, reading=settings)
    if isinstance(expected, str) and not expected[0].isdigit():
        assert f"row 2, column “v”: “{cells[0]}”" in failure(result) and expected in result.message
    else:
        assert done(result) and stored(lite)[0] == expected


def test_another_column_settles_the_order(sync, files, lite):
    lite.run("CREATE TABLE t (id INTEGER PRIMARY KEY, v DATE, w DATETIME)")
    assert done(sync(files.put(t="id,v,w\n1,03/04/2026,04/25/2026 10:00\n"), lite)) and stored(lite) == ["2026-03-04"]


def test_null_and_empty_differ_only_between_databases(sync, files, lite, pg):
    table = "CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT); INSERT INTO t VALUES "
    lite.run(table + "(0, ''), (1, NULL)")
    pg.run(table + "(0, NULL), (1, '')")
    assert done(sync(column(files, "", ""), lite)) == (0, 0, 0)
    assert done(sync(lite, pg)) == (0, 2, 0) and stored(pg) == ["", None]


def test_sqlite_s_own_spellings_are_matched_and_its_junk_is_replaced(sync, files, lite, out):
    lite.run("""CREATE TABLE t (id DATETIME PRIMARY KEY, v INTEGER, w) WITHOUT ROWID;
        INSERT INTO t VALUES ('2026-04-03T10:00:00', 'n/a', 5), ('2026-04-04 10:00', '', 'x')""")
    assert done(sync(lite, out)) == (2, 0, 0) and done(sync(lite, out)) == (0, 0, 0)
    assert done(sync(files.put(t="id,v,w\n2026-04-03 10:00:00,1,5\n2026-04-04 10:00:00,,x\n"), lite)) == (0, 1, 0)
    assert lite.rows("SELECT * FROM t")[0] == ("2026-04-03T10:00:00", 1, 5)


def test_times_without_an_offset_are_in_the_zone_of_the_data(sync, files, pg):
    pg.run("CREATE TABLE t (id INTEGER PRIMARY KEY, v TIMESTAMPTZ)")
    done(sync(column(files, "2026-07-01 12:00"), pg, data_timezone="Europe/Berlin"))
    assert stored(pg) == [datetime(2026, 7, 1, 10, tzinfo=UTC)]


ODD = '"odd %s :x"'
RARE = f"""CREATE TYPE mood AS ENUM ('ok', 'sad'); CREATE DOMAIN code AS VARCHAR(3);
    CREATE TABLE {ODD} (id SERIAL PRIMARY KEY, "a"" %b :c" INTEGER[], span INTERVAL, m mood, net INET, raw BYTEA,
    j JSON, n NUMERIC, c code, twice INTEGER GENERATED ALWAYS AS (id * 2) STORED);"""


def test_rare_types_and_names_survive_every_way(sync, new_pg, lite, out):
    first = new_pg()
    first.run(f"""{RARE} INSERT INTO {ODD} VALUES
        (7, '{{1,2}}', '1 mon 2 hours', 'sad', '10.0.0.1', '\\x00ff', 'null', 0.12345678901234567890123, 'x')""")
    everything = f"SELECT t::text FROM {ODD} t"
    for between in (out, lite, new_pg()):
        last = new_pg()
        last.run(RARE)
        assert done(sync(first, between, create_tables=True)) == (1, 0, 0)
        assert done(sync(between, last)) == (1, 0, 0)
        assert last.rows(everything) == first.rows(everything)
        assert done(sync(first, between)) == done(sync(between, last)) == (0, 0, 0)
        last.run(f"UPDATE {ODD} SET span = NULL, m = NULL, j = '1', raw = ''")
        assert done(sync(between, last)) == (0, 1, 0) and last.rows(everything) == first.rows(everything)
        assert last.rows(f"INSERT INTO {ODD} DEFAULT VALUES RETURNING id") == [(8,)]


def test_the_server_spells_rare_types(sync, files, pg):
    pg.run("CREATE TABLE t (id INTEGER PRIMARY KEY, v INTERVAL)")
    assert done(sync(column(files, "90 minutes"), pg)) == (1, 0, 0) and done(sync(files, pg)) == (0, 0, 0)


def test_the_way_for_other_databases(sync, files, pg, out, monkeypatch):
    monkeypatch.setattr(postgresql, "PostgresqlStore", AlchemyStore)
    pg.run("CREATE TABLE t (id INTEGER, v NUMERIC(5,2) NOT NULL); INSERT INTO t VALUES (1, 1), (2, 2), (9, 9)")
    assert done(sync(column(files, "0", "1.5", "2"), pg, delete=True)) == (1, 1, 1)
    assert done(sync(pg, out)) == (3, 0, 0) and "1,1.50\n" in out.text("t")
    assert "t.csv, row 3: table t refuses it" in failure(sync(column(files, "1", ""), pg))


@pytest.mark.parametrize(
    ("declared", "cell"),
    [
        *(("DATE", cell) for cell in ("1704061200", "20260425xx", "2026-W17-6", "2026-04-25 10")),
        *(("TIMESTAMP", cell) for cell in ("2026-04-25 10", "2026-04-25T1005", "2026-04-25 10:00:00xZ")),
        *((declared, "1.23457E+15") for declared in ("BIGINT", "NUMERIC", "NUMERIC(20)", "NUMERIC(30,2)")),
    ],
)
def test_no_fast_path_or_type_takes_what_the_manual_refuses(sync, files, db, declared, cell):
    db.run(f"CREATE TABLE t (id INTEGER PRIMARY KEY, v {declared})")
    assert f"“{cell}”" in failure(sync(files.put(t=f"id,v\n1,{cell}\n"), db))


SHAPES = ["2026-04-25", "20260425", "2026-04-25 10:00:00", "2026-04-25T10:00:00.5+02:00", "-12.345", "1234567890"]


@settings(max_examples=1500)
@given(
    kind=st.sampled_from(["integer", "decimal", "float", "date", "datetime"]),
    shape=st.sampled_from(SHAPES),
    edits=st.lists(st.tuples(st.integers(0, 26), st.sampled_from(["", *"019-.:, WTZx_\n", "٣", "00"])), max_size=3),
    sign=st.sampled_from(["point", "comma"]),
)
def test_the_fast_paths_agree_with_the_slow_one(kind, shape, edits, sign):
    for place, text in edits:
        shape = shape[:place] + text + shape[place + 1 :]
    block = Block([[shape]], [2])
    table = SimpleNamespace(textual=True, decimal="auto", date_order="auto", usual_decimal=sign, read=lambda _: [block])
    spelling = Spelling(table, {"v": kind}, lambda: None)
    convert = Converter(Column(name="v", kind=kind), "v", spelling, UTC, blank=True, lenient=False, key=False)

    def outcome(way):
        try:
            return list(way([shape]))
        except BadValue as bad:
            return bad.why

    assert outcome(convert) == outcome(convert._one_by_one)
