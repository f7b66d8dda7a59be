from functools import partial

import pytest

from support import tables
from support.mariadb import PASSWORD, Mariadb, mariadb
from support.postgresql import postgresql
from support.tables import Folder, Postgres, Sqlite


@pytest.fixture(scope="session")
def pg_server():
    with postgresql() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PG_SECRET", server.password)
        yield server


@pytest.fixture(scope="session")
def new_pg(pg_server):
    with pg_server.connect() as connection:
        yield partial(Postgres, pg_server, connection)


@pytest.fixture
def pg(new_pg):
    return new_pg()


@pytest.fixture(scope="session")
def new_maria():
    with mariadb() as port, pytest.MonkeyPatch.context() as patch:
        patch.setenv("MARIADB_SECRET", PASSWORD)
        yield partial(Mariadb, port)


@pytest.fixture
def maria(new_maria):
    return new_maria()


@pytest.fixture
def lite(tmp_path):
    return Sqlite(tmp_path / "crm.db")


@pytest.fixture(params=["lite", "pg"])
def db(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def files(tmp_path):
    return Folder(tmp_path / "exports")


@pytest.fixture
def out(tmp_path):
    return Folder(tmp_path / "out")


@pytest.fixture
def sync(sandbox):
    return partial(tables.sync, sandbox.home)
