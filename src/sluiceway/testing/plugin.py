"""The `flows` fixture. Pytest finds it wherever Sluiceway is installed."""

from collections.abc import Iterator

import pytest

lazy from sluiceway.testing.harness import Harness


@pytest.fixture
def flows(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Harness]:
    """Runs flows in an empty folder with a store of its own. Files are looked for beside the test, then in rootdir."""
    with Harness(tmp_path_factory.mktemp("flows"), request.path.parent, request.config.rootpath) as harness:
        yield harness
