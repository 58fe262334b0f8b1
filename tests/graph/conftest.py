import pytest

from flowing import clear_registry


@pytest.fixture(autouse=True)
def empty_registry():
    clear_registry()


@pytest.fixture
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
