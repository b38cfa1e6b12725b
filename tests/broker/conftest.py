import os

import pytest

from support.desk import Desk
from support.operator import Operator
from support.postgres import Postgres, find_postgres


@pytest.fixture(scope="session")
def postgres():
    if not find_postgres():
        assert not os.environ.get("NEEDS_POSTGRESQL"), "PostgreSQL is not installed"
        pytest.skip("needs PostgreSQL's initdb and postgres")
    with Postgres() as cluster:
        yield cluster


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'broker.db'}"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def operator(tmp_path, cloud, database_url):
    with Operator(tmp_path, cloud, database_url) as made:
        yield made


@pytest.fixture
def open_desk(cloud, database_url):
    """Each call is another replica. Droplets have no machines, unless `renter` is used too."""
    desks = []

    def open_one(**settings):
        desks.append(Desk(cloud, database_url, **settings))
        return desks[-1]

    yield open_one
    for desk in desks:
        desk.close()


@pytest.fixture(autouse=True)
def no_machines(request):
    if "cloud" in request.fixturenames and "renter" not in request.fixturenames:
        request.getfixturevalue("cloud").target_env = None


@pytest.fixture
def desk(open_desk):
    return open_desk()
