import pytest

from support.world import WORLD, World


@pytest.fixture
def world(tmp_path, monkeypatch):
    """For flows that run in this process."""
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    token = WORLD.set(World())
    yield WORLD.get()
    WORLD.reset(token)
