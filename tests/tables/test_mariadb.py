"""MariaDB: values arrive exactly or are refused, and a dry run changes nothing."""

import pytest

from support.tables import done, failure

VALUES = {
    "LONGBLOB": ["x'89504E47FF00FE'", "x''"],
    "TINYBLOB": ["x'FF00'"],
    "BINARY(3)": ["x'FF'"],
    "VARBINARY(9)": ["x'00FF'"],
    "BIT(10)": ["b'1000000001'"],
    "BIT(64)": ["18446744073709551615"],
    "TIME": ["'37:30:00'", "'-00:00:01'", "'00:00:00'", "'13:30:00'", "'-838:59:59'"],
    "TIME(6)": ["'100:00:00.000001'", "'-01:02:03.5'"],
    "FLOAT": ["1234567.875", "0.1", "16777216", "1e-30"],
    "DOUBLE": ["0.1e0 + 0.2e0", "1e300"],
    "DECIMAL(65, 30)": ["12345678901234567890123456789012345.123456789012345678901234567891"],
    "DATETIME(6)": ["'2026-04-25 10:00:00.123456'"],
    "TIMESTAMP(3) NULL": ["'2026-10-25 00:30:00.125'"],
    "DATE": ["'1000-01-01'"],
    "YEAR": ["2155"],
    "BIGINT UNSIGNED": ["18446744073709551615"],
    "TINYINT": ["-128", "127"],
    "BOOLEAN": ["2"],
    "ENUM('a', 'Ü')": ["'Ü'"],
    "SET('a', 'b')": ["'a,b'"],
    "JSON": ['\'{"b": 1.10, "a": null}\''],
    "UUID": ["'123e4567-e89b-12d3-a456-426614174000'"],
    "INET6": ["'::1'"],
    "LONGTEXT CHARACTER SET utf8mb4": ["repeat('😀', 20000)"],
    "CHAR(4) CHARACTER SET latin1": ["'é'"],
}


def exact(db, kind):
    return db.rows(f"SELECT id, {'v + 0e0' if kind == 'FLOAT' else 'v'} FROM t ORDER BY id")


@pytest.mark.parametrize("kind", VALUES)
def test_a_value_survives_a_copy_and_a_trip_through_csv(sync, new_maria, out, kind):
    source, made, existing, by_csv = (new_maria() for _ in range(4))
    for db in (source, existing, by_csv):
        db.run(f"CREATE TABLE t (id integer PRIMARY KEY, v {kind})")
    values = [value for value in VALUES[kind] if value != "x''"] + ["NULL"]  # CSV has no empty bytes
    source.run(f"INSERT INTO t VALUES {', '.join(f'({n}, {value})' for n, value in enumerate(values))}")
    for start, end in ((source, made), (source, existing), (source, out), (out, by_csv)):
        assert done(sync(start, end, create_tables=True)) == (len(values), 0, 0)
        assert done(sync(start, end)) == (0, 0, 0)
    for db in (made, existing, by_csv):
        assert exact(db, kind) == exact(source, kind)


def test_a_new_table_holds_all_that_another_database_has(sync, lite, maria):
    lite.run("CREATE TABLE t (id text PRIMARY KEY, b blob, at datetime, n numeric, long text)")
    lite.run("INSERT INTO t VALUES ('a', zeroblob(70000), '2026-04-25 10:00:00.123456', 1e-12, hex(zeroblob(40000)))")
    lite.run("INSERT INTO t (id) VALUES ('A')")
    assert done(sync(lite, maria, create_tables=True)) == (2, 0, 0)
    query = "SELECT length(b), microsecond(at), n * 1000000000000, length(`long`) FROM t WHERE id = 'a'"
    assert maria.rows(query) == [(70000, 123456, 1, 80000)]


def test_a_duration_is_refused_where_only_a_time_of_day_fits(sync, maria, pg):
    maria.run("CREATE TABLE t (id integer PRIMARY KEY, v TIME); INSERT INTO t VALUES (1, '37:30:00')")
    assert "“37:30:00” is not a time of day" in failure(sync(maria, pg, create_tables=True))


def test_an_unknown_type_is_refused_unless_it_is_left_out(sync, maria, out):
    maria.run("CREATE TABLE t (id integer PRIMARY KEY, v POINT); INSERT INTO t VALUES (1, point(1, 2))")
    assert "column “v” has the type point" in failure(sync(maria, out))
    assert done(sync(maria, out, exclude=["v"])) == (1, 0, 0)


@pytest.mark.parametrize("engine", ["MyISAM", "Aria", "MEMORY", "InnoDB"])
def test_a_dry_run_writes_nowhere_that_cannot_roll_back(sync, files, maria, engine):
    maria.run(
        f"CREATE TABLE t (id integer PRIMARY KEY, v char) ENGINE {engine}; CREATE TABLE log (v char) ENGINE MyISAM"
    )
    maria.run("INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')")
    if engine == "InnoDB":
        maria.run("CREATE TRIGGER note AFTER INSERT ON t FOR EACH ROW INSERT INTO log VALUES (NEW.v)")
    files.put(t="id,v\n1,x\n2,b\n4,d\n")
    assert done(sync(files, maria, delete=True, dry_run=True)) == (1, 1, 1)
    assert (sorted(maria.rows("SELECT * FROM t")), maria.rows("SELECT * FROM log")) == (
        [(1, "a"), (2, "b"), (3, "c")],
        [],
    )
    assert done(sync(files, maria, delete=True)) == (1, 1, 1)


def test_a_new_table_does_not_commit_the_rows_before_it(sync, files, maria):
    maria.run("CREATE TABLE a (id integer PRIMARY KEY); CREATE TABLE c (id integer PRIMARY KEY)")
    assert "not a number" in failure(sync(files.put(a="id\n1\n", b="id\n1\n", c="id\nx\n"), maria, create_tables=True))
    assert maria.rows("SELECT * FROM a") == []
