"""The deletion guard, and the rows that foreign keys take along."""

import pytest

from support.agent import cli
from support.tables import done


@pytest.fixture(params=["lite", "pg", "maria"])
def db(request):
    return request.getfixturevalue(request.param)


def people(ids):
    return "id\n" + "".join(f"{number}\n" for number in ids)


def fill(db, table, rows):
    db.run(f"INSERT INTO {table} VALUES {', '.join(f'({row})' for row in rows)}")


def size(db, table):
    return db.rows(f"SELECT count(*) FROM {table}")[0][0]


@pytest.fixture
def forty(db):
    db.run("CREATE TABLE person (id integer PRIMARY KEY)")
    fill(db, "person", range(40))
    return db


def test_confirming_releases_the_rows_that_were_held_and_no_more(sync, files, forty):
    first = sync(files.put(person=people(range(21, 40))), forty, delete=True)
    assert (first.status, first.held, size(forty, "person")) == ("partial", 21, 40)
    result = sync(files.put(person=people([])), forty, delete=True, confirm_delete=True)
    assert (result.deleted, result.held, size(forty, "person")) == (21, 19, 19)
    assert done(sync(files, forty, delete=True, confirm_delete=True)) == (0, 0, 19)


def test_a_hold_outlasts_new_rows_and_ends_when_the_old_ones_return(sync, files, forty):
    files.put(person=people(range(100, 200)))
    assert [sync(files, forty, delete=True).held for _ in range(2)] == [40, 40]
    assert done(sync(files.put(person=people([*range(40), *range(100, 200)])), forty, delete=True)) == (0, 0, 0)
    assert done(sync(files.put(person=people([*range(1, 40), *range(100, 200)])), forty, delete=True)) == (0, 0, 1)


def test_nothing_is_confirmed_in_advance_or_by_a_dry_run(sync, files, forty):
    files.put(person=people([1]))
    assert sync(files, forty, delete=True, dry_run=True).held == 39
    assert sync(files, forty, delete=True, confirm_delete=True).held == 39
    assert sync(files, forty, delete=True, confirm_delete=True, dry_run=True).deleted == 39
    assert (sync(files, forty, delete=True).held, size(forty, "person")) == (39, 40)


def test_the_command_keeps_its_hold(sandbox, files, lite):
    lite.run("CREATE TABLE person (id integer PRIMARY KEY)")
    fill(lite, "person", range(19))
    command = ["sync", files.put(person=people([0, 1, 2])).path, lite.path, "--delete"]
    assert "--confirm-delete --hold 2." in cli(sandbox.home, *command).stdout
    files.put(person=people([0]))
    assert "18 deletions" in cli(sandbox.home, *command).stdout
    assert "16 deleted" in cli(sandbox.home, *command, "--confirm-delete", "--hold", 2).stdout
    assert size(lite, "person") == 3


@pytest.fixture
def shop(forty):
    forty.run(
        """CREATE TABLE sale (id integer PRIMARY KEY, person integer,
            FOREIGN KEY (person) REFERENCES person (id) ON DELETE CASCADE);
        CREATE TABLE line (sale integer, FOREIGN KEY (sale) REFERENCES sale (id) ON DELETE CASCADE);
        CREATE TABLE note (person integer, FOREIGN KEY (person) REFERENCES person (id) ON DELETE SET NULL)"""
    )
    fill(forty, "sale", [f"{n}, {0 if n < 1000 else 1 if n < 1003 else 2}" for n in range(1010)])
    fill(forty, "line", [1000, 1000, 1009])
    fill(forty, "note", [1, 1])
    return forty


def test_rows_that_go_with_a_deletion_are_guarded(sandbox, sync, files, shop):
    files.put(person=people(range(1, 40)))
    for dry_run in (True, False):
        result = sync(files, shop, delete=True, max_delete=1, dry_run=dry_run)
        assert (result.deleted, result.held, size(shop, "sale")) == (0, 1001, 1010)
        assert "1,001 deletions, among them 1,000 rows of sale" in result.message
    result = sync(files, shop, delete=True, max_delete=1, confirm_delete=True)
    assert (result.deleted, result.pending, size(shop, "sale")) == (0, 1, 1010)
    assert (done(sync(files, shop, delete=True)), size(shop, "sale")) == ((0, 0, 1001), 10)


def test_rows_that_go_with_a_deletion_are_counted_and_shown(sandbox, sync, files, shop):
    files.put(person=people([0, *range(2, 40)]))
    assert sync(files, shop, delete=True, max_delete=5).deleted == 0
    for dry_run in (True, False):
        result = sync(files, shop, delete=True, max_delete=6, dry_run=dry_run)
        assert done(result) == (0, 0, 6)
        told = "1 deleted, and with them 3 rows of sale and 2 rows of line; the reference is cleared in 2 rows of note"
        assert told in sandbox.log(result)[0]
    assert [size(shop, table) for table in ("person", "sale", "line")] == [39, 1007, 1]


def test_a_table_that_points_to_itself_counts_each_row_once(sync, files, db):
    db.run(
        """CREATE TABLE person (id integer PRIMARY KEY, boss integer,
        FOREIGN KEY (boss) REFERENCES person (id) ON DELETE CASCADE)"""
    )
    for row in ("0, NULL", "1, 0", "2, 1", *(f"{n}, NULL" for n in range(3, 10))):
        fill(db, "person", [row])
    assert done(sync(files.put(person=people(range(2, 10))), db, delete=True)) == (0, 0, 3)
    assert size(db, "person") == 7
