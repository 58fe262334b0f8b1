from contextlib import closing

import pytest

from support.github_server import GitHubServer
from support.service_calls import Caller
from support.slack_server import SlackServer


@pytest.fixture
def slack(project):
    with SlackServer() as server:
        project.env |= server.env
        yield server


@pytest.fixture
def github(project):
    with GitHubServer() as server:
        project.env |= server.env
        yield server


@pytest.fixture
def caller(project):
    with closing(Caller(project)) as caller:
        yield caller
