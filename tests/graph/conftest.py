import pytest

from flowing import clear_registry


@pytest.fixture(autouse=True)
def empty_registry():
    clear_registry()
