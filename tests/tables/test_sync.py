"""What a sync does to rows, on SQLite and on PostgreSQL."""

import threading

import pytest

from loops_agent.errors import AgentError
from loops_agent.run.runner import execute
from loops_agent.tables import csv_store, spool
from loops_agent.tables.handler import Handler
from loops_agent.tables.importer import Importer
from loops_agent.testing.sandbox import counts, write
from support.tables import done, failure, new_run

PERSON = "CREATE TABLE person (id INTEGER PRIMARY KEY, name TEXT, city TEXT);"
FOUR = PERSON + "INSERT INTO person VALUES (1,'Ann','Rome'), (2,'Bob','Oslo'), (3,'Cy','Bern'), (4,'Di',NULL);"
MIXED = "id,name\n1,Anna\n2,Bobby\n5,Eve\n6,Fay\n"  # two of each kind of change
FAMILY = """CREATE TABLE zone (id INTEGER PRIMARY KEY);
    CREATE TABLE address (id INTEGER PRIMARY KEY, zone INTEGER REFERENCES zone);"""


def people(db):
    return db.rows("SELECT * FROM person ORDER BY id")


def test_creates_and_updates_but_deletes_only_on_request(sync, files, db):
    db.run(FOUR)
    assert done(sync(files.put(person=MIXED), db)) == (2, 2, 0)
    assert people(db)[:3] == [(1, "Anna", "Rome"), (2, "Bobby", "Oslo"), (3, "Cy", "Bern")]
    assert counts(sync(files, db)) == {"status": "ok", "unchanged": 4}
    assert done(sync(files, db, delete=True)) == (0, 0, 2)
    assert [row[0] for row in people(db)] == [1, 2, 5, 6]


@pytest.mark.parametrize(
    ("keys", "status", "expected"),
    [
        ({"create": False}, "ok", (0, 2, 2)),
        ({"update": False}, "ok", (2, 0, 2)),
        ({"max_create": 1}, "partial", (1, 2, 2)),
        ({"max_update": 0}, "partial", (2, 0, 2)),
        ({"max_delete": 0}, "partial", (2, 2, 0)),
        ({"max_total": 3}, "partial", (2, 1, 0)),
        ({"max_total": 0}, "partial", (0, 0, 0)),
        ({"max_total": 6, "max_create": 2}, "ok", (2, 2, 2)),
    ],
)
def test_switches_and_limits(sync, files, lite, keys, status, expected):
    lite.run(FOUR)
    result = sync(files.put(person=MIXED), lite, delete=True, **keys)
    assert (result.status, (result.created, result.updated, result.deleted)) == (status, expected)
    if status == "partial":
        assert next(iter(keys)) in result.message and result.pending == 6 - sum(expected)
    assert done(sync(files, lite, delete=True)) == tuple(2 - number for number in expected)


def test_composite_key_fields_exclusion_and_renaming(sync, files, db):
    db.run("CREATE TABLE stock (shop TEXT, item INTEGER, amount INTEGER, note TEXT, price INTEGER)")
    files.put(export="Filiale,item,amount,note,price\na,1,5,x,9\na,2,6,x,9\nb,1,7,x,9\n")
    own = {"source": "export", "key": ["shop", "item"], "rename": {"Filiale": "shop"}}
    assert done(sync(files, db, tables={"stock": own | {"fields": ["amount"]}})) == (3, 0, 0)
    assert done(sync(files, db, tables={"stock": own | {"exclude": ["note"]}})) == (0, 3, 0)
    assert db.rows("SELECT DISTINCT note, price FROM stock") == [(None, 9)]
    files.put(export="Filiale,item,amount\na,1,50\nb,1,7\n")
    assert done(sync(files, db, tables={"stock": own}, delete=True)) == (0, 1, 1)
    assert db.rows("SELECT shop, item, amount FROM stock ORDER BY 1") == [("a", 1, 50), ("b", 1, 7)]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"exclude": ["cty"]}, "“cty” is to be excluded, but no table"),
        ({"tables": {"person": {"exclude": ["nme"]}}}, "Did you mean “name”?"),
        ({"exclude": ["ID"]}, "“id” is the key, so it cannot be excluded"),
        ({"fields": ["nme"]}, "has no column “nme”"),
        ({"key": ["city"]}, "person.csv has no column “city”"),
        ({"tables": {"persn": {}}}, "has no table “persn”. Did you mean “person”?"),
        ({"handler": "os:getcwd"}, "is not a subclass"),
    ],
)
def test_slips_in_names_stop_the_run(sync, files, lite, keys, message):
    lite.run(FOUR)
    assert message in failure(sync(files.put(person=MIXED), lite, **keys))


def test_a_column_that_the_target_lacks_is_mentioned(sandbox, sync, files, lite):
    lite.run(PERSON)
    result = sync(files.put(person="id,nmae\n1,Ann\n"), lite)
    assert done(result) == (1, 0, 0) and "no column for “nmae”" in sandbox.log(result)[0]


def test_tables_go_in_dependency_order_and_deletions_in_reverse(sync, files, db):
    db.run(FAMILY)
    assert done(sync(files.put(address="id,zone\n1,1\n2,2\n", zone="id\n1\n2\n"), db)) == (4, 0, 0)
    assert done(sync(files.put(address="id,zone\n1,3\n", zone="id\n2\n3\n"), db, delete=True)) == (1, 1, 2)
    assert db.rows("SELECT * FROM address") == [(1, 3)]


def test_tables_that_point_to_each_other(sync, files, db, lite):
    link = "CREATE TABLE {0} (id INTEGER PRIMARY KEY, other INTEGER {1});"
    db.run(link.format("a", "REFERENCES b" * (db is lite)) + link.format("b", "REFERENCES a DEFERRABLE"))
    if db is not lite:
        db.run("ALTER TABLE a ADD FOREIGN KEY (other) REFERENCES b DEFERRABLE")
    assert done(sync(files.put(a="id,other\n1,2\n", b="id,other\n2,1\n"), db)) == (2, 0, 0)
    assert failure(sync(files.put(a="id,other\n1,3\n"), db, dry_run=True))


def test_a_tree_in_any_order(sync, files, db):
    db.run("CREATE TABLE node (id INTEGER PRIMARY KEY, parent INTEGER REFERENCES node)")
    assert done(sync(files.put(node="id,parent\n1,2\n2,\n3,2\n4,\n"), db)) == (4, 0, 0)
    assert done(sync(files.put(node="id,parent\n4,5\n5,\n"), db, delete=True)) == (1, 1, 3)
    assert "node" in failure(sync(files.put(node="id,parent\n6,99\n"), db, dry_run=True))


def test_a_deletion_frees_a_unique_value(sync, files, db):
    db.run("CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT UNIQUE); INSERT INTO t VALUES (1,'a'), (2,'b')")
    assert done(sync(files.put(t="id,name\n1,a\n3,b\n"), db, delete=True)) == (1, 0, 1)


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("1,1\n2,one\n", "address.csv, row 3, column “zone”: “one” is not a number."),
        ("1,1\n2,1\n01,1\n", "address.csv, row 4, column “id”: The key 1 occurs twice, first in row 2."),
        ("1,1\n,1\n", "address.csv, row 3, column “id”: The key is empty."),
        ("1,1\n2,7\n3,1\n", "address.csv, row 3: table address refuses it:"),
    ],
)
def test_a_bad_row_is_named_and_no_table_is_committed(sync, files, db, address, message):
    db.run(FAMILY)
    assert message in failure(sync(files.put(zone="id\n1\n", address="id,zone\n" + address), db))
    assert db.rows("SELECT * FROM zone") == db.rows("SELECT * FROM address") == []


def test_a_required_column_is_named(sync, files, db):
    db.run("CREATE TABLE t (id INTEGER PRIMARY KEY, age INTEGER NOT NULL)")
    message = failure(sync(files.put(t="id,age\n1,5\n2,\n"), db))
    assert "t.csv, row 3" in message and "age" in message


def test_a_row_that_others_point_to_is_named(sync, files, db):
    db.run(FAMILY + "INSERT INTO zone VALUES (1), (2); INSERT INTO address VALUES (1, 2)")
    assert "id=2 cannot be deleted" in failure(sync(files.put(zone="id\n1\n"), db, delete=True))


def test_a_key_that_the_target_has_twice_or_not_at_all(sync, files, db):
    db.run(FOUR)
    files.put(person="city,name\nRome,A\nOslo,Bob\n")
    assert done(sync(files, db, key=["city"], delete=True)) == (0, 1, 1)
    assert (4, "Di", None) in people(db)
    db.run("INSERT INTO person VALUES (9, 'Zed', 'Rome')")
    assert "The key “Rome” occurs twice" in failure(sync(files, db, key=["city"], delete=True))


def test_a_dry_run_shows_values_and_changes_nothing(sandbox, sync, files, db):
    db.run(FOUR)
    before = people(db)
    result = sync(files.put(person=MIXED, pet="id\n1\n"), db, delete=True, dry_run=True, create_tables=True)
    assert done(result) == (3, 2, 2) and people(db) == before
    log = sandbox.log(result)
    assert ": CSV → crm (dry run): import of person: 2 created, 2 updated, 2 deleted" in log
    assert {"person id=1: to update: name: “Ann” → “Anna”", "person id=5: to create: name: “Eve”"} < set(log)
    assert "create_tables" in failure(sync(files, db))


def test_long_values_are_shown_where_they_differ(sandbox, sync, files, out):
    out.put(t=f"id,v\n1,{'x' * 500}old\n")
    result = sync(files.put(t=f"id,v\n1,{'x' * 500}new\n"), out, dry_run=True)
    assert sandbox.log(result)[-1] == f"t id=1: to update: v: “…{'x' * 20}old” → “…{'x' * 20}new”"


def test_a_new_table_keeps_text_unless_told_otherwise(sync, files, db):
    files.put(pet="id;zip;weight\n1;01234;1,5\n")
    keys = {"create_tables": True, "tables": {"pet": {"types": {"weight": "decimal"}}}}
    assert done(sync(files, db, **keys)) == (1, 0, 0)
    assert db.rows("SELECT * FROM pet") == [("1", "01234", 1.5)]
    assert done(sync(files, db)) == (0, 0, 0)


def test_warning_mode_notifies_of_changes_only(sandbox, files, lite):
    lite.run(FOUR)
    files.put(person=MIXED)
    news = []
    for _ in range(2):
        execute(run := new_run(sandbox.home, files, lite, warn=True, max_diffs=1))
        news.append(run.news)
    assert news[1] == [] and news[0] == [
        "CSV → crm: import of person: 2 created, 2 updated, 0 deleted",
        "id=5 to create: name: “Eve”",
        "id=1 to update: name: “Ann” → “Anna”",
    ]


@pytest.mark.parametrize("kept", [0, 14])
def test_an_emptied_or_halved_source_deletes_nothing_unconfirmed(sync, files, db, kept):
    db.run(PERSON)
    lines = ["id,name\n", *(f"{n},x\n" for n in range(30))]
    sync(files.put(person="".join(lines)), db)
    result = sync(files.put(person="".join(lines[: kept + 1])), db, delete=True, max_delete=20)
    assert (result.status, result.held, len(people(db))) == ("partial", 30 - kept, 30)
    assert done(sync(files, db, delete=True, confirm_delete=True)) == (0, 0, 30 - kept)


@pytest.mark.parametrize("content", ["", "\n\n", "id,name,city\n1,Ann,Rome\n2,Bo", 'id,name\n1,Ann\n2,"Bo', "\0" * 9])
def test_a_cut_off_source_fails(sync, files, lite, content):
    lite.run(FOUR)
    assert "person.csv" in failure(sync(files.put(person=content), lite, delete=True, confirm_delete=True))
    assert len(people(lite)) == 4


def test_a_file_that_is_still_growing_deletes_nothing(sandbox, files, lite, monkeypatch):
    lite.run(FOUR)
    monkeypatch.setattr(csv_store, "REST_SECONDS", 1000)
    path = write(files.path / "person.csv", b"id\n1\n2\n3\n", age=0)
    run = new_run(sandbox.home, files, lite, delete=True)
    run.sleep = lambda seconds: path.write_bytes(b"id\n1\n2\n3\n4\n")
    assert "was changed during the run" in failure(execute(run))


def test_a_missing_source_or_target_is_not_made(sync, files, lite, out):
    assert "does not exist" in failure(sync(files, lite))
    lite.path.unlink()
    assert "does not exist" in failure(sync(lite, out))
    assert "create_tables" in failure(sync(files.put(t="id\n1\n"), lite))
    assert done(sync(files, lite, create_tables=True, dry_run=True)) == (1, 0, 0)
    assert "twice" in failure(sync(files.put(t="id\n1\n1\n"), lite, create_tables=True))
    assert not lite.path.exists() and not out.path.exists()


def test_two_tables_of_one_database(sync, db):
    db.run(FOUR + "CREATE VIEW short AS SELECT id, name FROM person")
    assert done(sync(db, db, tables={"copy": {"source": "short"}}, create_tables=True)) == (4, 0, 0)


def test_tables_too_large_for_memory_give_the_same_result(sync, files, lite, out, monkeypatch):
    monkeypatch.setattr(spool, "MEMORY", 100_000)
    lite.run("CREATE TABLE t (id INTEGER, name TEXT)")
    for target in (lite, out):
        sync(files.put(t="id,name\n" + "".join(f"{n},a\n" for n in range(6000))), target)
        wanted = [(n, "ab"[n % 3 == 0]) for n in range(1000, 9000)]
        text = "id,name\n" + "".join(f"{n},{name}\n" for n, name in wanted)
        assert done(sync(files.put(t=text), target, delete=True)) == (3000, 1666, 1000)
    assert lite.rows("SELECT * FROM t ORDER BY rowid") == wanted and out.text("t") == text
    message = failure(sync(files.put(t=text + "1000,c\n"), lite))
    assert "row 8002, column “id”: The key 1000 occurs twice, first in row 2." in message


def test_runs_into_one_table_take_turns(sandbox, files, db):
    db.run("CREATE TABLE t (id INTEGER)")
    files.put(t="id\n" + "".join(f"{n}\n" for n in range(3000)))
    runs = [new_run(sandbox.home, files, db) for _ in range(3)]
    for number, run in enumerate(runs):
        run.name = f"job{number}"
        run.config.jobs[run.name] = run.config.jobs["job"]
    threads = [threading.Thread(target=execute, args=[run]) for run in runs]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert sorted(done(run.result)[0] for run in runs) == [0, 0, 3000]


class Shouting(Importer):
    added_fields = ("city",)

    def normalize_source_object(self, record):
        return None if record["name"] == "Fay" else record | {"name": record["name"].upper(), "city": 7}

    def can_delete_object(self, record):
        return record["id"] != 3


class Vetoing(Handler):
    def define_importers(self):
        return {"person": Shouting}

    def before_commit(self, reports):
        raise AgentError(f"No: {reports[0].counts()}")


def test_subclasses(sync, files, lite):
    lite.run(FOUR)
    files.put(person=MIXED)
    assert failure(sync(files, lite, handler=f"{__name__}:Vetoing")) == "No: 1 created, 2 updated, 0 deleted"
    own = {"person": {"importer": f"{__name__}:Shouting"}}
    assert done(sync(files, lite, tables=own, delete=True)) == (1, 2, 1)
    assert people(lite) == [(1, "ANNA", "7"), (2, "BOBBY", "7"), (3, "Cy", "Bern"), (5, "EVE", "7")]


def test_cancelling_commits_nothing(sandbox, files, db, monkeypatch):
    db.run(PERSON)
    run = new_run(sandbox.home, files.put(person=MIXED), db)
    monkeypatch.setattr(Handler, "before_commit", lambda *_: run.cancel())
    assert execute(run).status == "cancelled" and people(db) == []
