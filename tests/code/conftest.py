import threading

import pytest

from support.world import World


@pytest.fixture
def world(tmp_path, monkeypatch):
    """For flows that run in this process."""
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setattr(threading.main_thread(), "world", world := World(), raising=False)
    return world
