"""CSV as people save it, and as we write it."""

import csv

import pytest

from loops_agent.tables import csv_reader
from loops_agent.testing.sandbox import tree
from support.tables import done, failure

CLEAN = "id,first_name,born,balance\n1,Zoë Peña,1990-04-25,1234.5\n2,Åsa,2001-02-03,-0.25\n"
ROWS = [(1, "Zoë Peña", "1990-04-25", 1234.5), (2, "Åsa", "2001-02-03", -0.25)]
PERSON = "CREATE TABLE person (id INTEGER PRIMARY KEY, first_name TEXT, born DATE, balance NUMERIC(10,2))"
SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "mark": CLEAN.encode("utf-8-sig"),
    "windows": CLEAN.encode("cp1252"),
    "windows-late": (CLEAN.replace("\n", "\n" * 100_000, 1)).encode("cp1252"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16-be": CLEAN.encode("utf-16-be"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no-last-line-end": CLEAN.strip(),
    "header": CLEAN.replace("id,first_name", " ID ,First Name"),
    "empty-rows": "\n" + CLEAN.replace("\n", "\n,,,\n  \n\n"),
    "title": 'People, all of them\n"Exported: 2026",,,\n\n' + CLEAN,
    "title-with-a-column-name": "id,17\n" + CLEAN,
    "sep-line": "sep=;\n" + CLEAN.replace(",", ";"),
    "spaces-after": CLEAN.replace("Åsa", '"Åsa"').replace(",", ", "),
    "spaces-at-ends": CLEAN.replace("\n", "  \n"),
    "delimiter-at-ends": CLEAN.replace("\n", ",\n"),
    "empty-first-column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "german": "id;first_name;born;balance\n1;Zoë Peña;25.04.1990;1.234,50\n2;Åsa;03.02.2001;-0,25\n",
    "american": 'id,first_name,born,balance\n1,Zoë Peña,4/25/1990,"1,234.50"\n2,Åsa,2/3/2001,(0.25)\n',
}


@pytest.mark.parametrize("name", SAVED)
def test_gives_the_same_as_a_clean_file(sync, files, lite, out, name):
    lite.run(PERSON)
    assert done(sync(files.put(Person=SAVED[name]), lite)) == (2, 0, 0)
    assert lite.rows("SELECT * FROM person") == ROWS
    types = {"born": "date", "balance": "decimal"}
    assert done(sync(files, out.put(person=CLEAN), tables={"person": {"types": types}})) == (0, 0, 0)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,first_name\n1,Иван\n".encode("cp1251"), "--encoding"),
        ("id,first_name\n1,é\n".encode() + b"\n" * 200_000 + b"2,\xe9\n", "is not utf-8 throughout"),
        (b"PK\x03\x04rest", "Save the table as CSV"),
        ("id,first_name\n1,Smith, Ann\n", "row 2: It has 3 cells, but the header has 2"),
        ('id,first_name\n1,"a\nb"\n2,"Al "Big" Jo"\n', "row 3: Text follows a closing quotation mark"),
        ("id,first_name,First Name\n1,a,b\n", "both “first_name” and “First Name”"),
        ("id,born,born\n1,,\n", "two columns for “born”"),
        ("1,Ann\n2,Bob\n", "lacks “id”, the key of table person. It has: 1, Ann."),
    ],
    ids=range(8),
)
def test_what_cannot_be_read_says_why(sync, files, lite, content, message):
    lite.run(PERSON)
    assert message in failure(sync(files.put(person=content), lite))


def test_a_named_encoding_is_used(sync, files, out):
    done(sync(files.put(t="id\nИван\n".encode("cp1251")), out, reading={"encoding": "windows-1251"}))
    assert out.text("t") == "id\nИван\n"


def test_an_endless_line_is_refused(sync, files, out, monkeypatch):
    monkeypatch.setattr(csv_reader, "MAX_LINE", 1000)
    assert "a line of more than 1,000" in failure(sync(files.put(t="id\n" + "x" * 200_000), out))


def test_formulas_stay_text_and_come_back(sync, lite, out):
    texts = ["=1+1", "+49 30", "-a", "@x", "\t=1", " =1", "'=1", "''-", "'quoted", "-5", "＝1"]
    lite.run('CREATE TABLE t (id INTEGER PRIMARY KEY, "=v" TEXT)')
    for text in texts:
        lite.run("INSERT INTO t VALUES (NULL, '" + text.replace("'", "''") + "')")
    done(sync(lite, out))
    cells = [row[1] for row in csv.reader(out.text("t").splitlines())]
    assert cells == ["'=v", *("'" + text for text in texts[:8]), "'quoted", "-5", "'＝1"]
    lite.run("DELETE FROM t")
    done(sync(out, lite))
    assert [row[1] for row in lite.rows("SELECT * FROM t")] == texts


def test_an_existing_file_keeps_its_form_and_other_columns(sync, lite, out):
    lite.run("CREATE TABLE t (id INTEGER PRIMARY KEY, n NUMERIC, new); INSERT INTO t VALUES (1,1.5,'a'), (3,2.5,'')")
    out.put(t="Prices\nNote;N;ID\n=A1;1,50;1\nold;7;2\n")
    (out.path / "t.csv").chmod(0o660)
    assert done(sync(lite, out)) == (1, 1, 0)
    assert out.text("t") == "Prices\nNote;N;ID;new\n=A1;1,50;1;a\nold;7;2;\n;2,5;3;\n"
    before = (out.path / "t.csv").stat()
    assert done(sync(lite, out)) == (0, 0, 0)
    assert (out.path / "t.csv").stat().st_mtime_ns == before.st_mtime_ns and before.st_mode & 0o777 == 0o660


def test_no_file_changes_unless_all_tables_are_good(sync, files, out):
    before = tree(out.put(a="id\n1\n").path)
    assert "twice" in failure(sync(files.put(a="id\n2\n", b="id\n1\n1\n"), out))
    assert done(sync(files.put(b="id\n1\n"), out, dry_run=True)) == (2, 0, 0)
    assert tree(out.path) == before


def test_a_table_s_name_cannot_leave_the_folder(sync, lite, out):
    lite.run('CREATE TABLE "../up" (id PRIMARY KEY)')
    done(sync(lite, out))
    assert tree(out.path) == {"%2E.%2Fup.csv": b"id\r\n"}


def test_a_source_is_never_its_own_target(sync, files, lite):
    assert "both the source and the target" in failure(sync(files.put(t="id\n1\n"), files))
    lite.run(PERSON)
    assert "both the source and the target" in failure(sync(lite, lite))


@pytest.mark.parametrize(
    "text", ["Müller", "José", "Größe ÄÖÜß m³h", "Müller Größe", "Crème brûlée", "São João", "señor"]
)
def test_windows_1252_is_read(sync, files, lite, text):
    sync(files.put(t=f"id,name\n1,{text}\n".encode("cp1252")), lite, create_tables=True)
    assert lite.rows("SELECT name FROM t") == [(text,)]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Dvořák", "cp1250"),
        ("Wałęsa", "cp1250"),
        ("Győr", "cp1250"),
        ("Müller Größe", "mac-roman"),
        ("Müller Größe", "cp850"),
        ("Müller", "cp850"),
        ("José", "mac-roman"),
        ("Иван", "cp1251"),
        ("Doğan Yılmaz", "cp1254"),
        ("m³h", "cp1252"),
    ],
)
def test_another_code_page_is_never_garbled(sync, files, lite, text, encoding):
    files.put(t=f"id,name\n1,{text}\n".encode(encoding))
    assert f"“{text}” in " in sync(files, lite, create_tables=True).message
    sync(files, lite, create_tables=True, reading={"encoding": encoding})
    assert lite.rows("SELECT name FROM t") == [(text,)]


@pytest.mark.parametrize("row", [2, 1002, 30_002])
def test_one_row_in_another_encoding_is_refused_with_its_number(sync, files, lite, row):
    lines = [b"id,name", *(f"{n},Müller".encode() for n in range(max(1000, row - 2)))]
    lines.insert(row - 1, "x,José".encode("cp1252"))
    assert f"row {row}: “Jos" in sync(files.put(t=b"\n".join(lines)), lite, create_tables=True).message
