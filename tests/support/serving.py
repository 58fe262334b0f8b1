"""Fixtures for real servers. Tests that use them share an `xdist_group`, so that each is started once."""

import pytest

from support.servers import Missing, Postgres, Temporal


def installed(server, *options):
    try:
        return server(*options)
    except Missing as missing:
        pytest.skip(str(missing))


@pytest.fixture(scope="session")
def postgres():
    with installed(Postgres) as server:
        yield server


@pytest.fixture(scope="session")
def temporal():
    with installed(Temporal) as server:
        yield server


@pytest.fixture
def database(postgres):
    return postgres.new_database()
