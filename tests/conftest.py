import os

import pytest
from hypothesis import HealthCheck, settings

from support.project import Project

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "opt_in: runs only when asked for, so CI may skip it")
    config.addinivalue_line("markers", "thorough(*cases): these cases, or else all, run only with --thorough")


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run the slow cases that CI has no time for")


def pytest_collection_modifyitems(config, items):
    def thorough(item):
        mark, case = item.get_closest_marker("thorough"), item.name.partition("[")[2]
        return mark and case.startswith(mark.args or "")

    if not config.getoption("thorough"):
        config.hook.pytest_deselected(items=list(filter(thorough, items)))
        items[:] = [item for item in items if not thorough(item)]


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    project.close()


@pytest.fixture(autouse=True)
def own_store(tmp_path, monkeypatch):
    """No test touches the store of whoever runs it."""
    for name in [name for name in os.environ if name.startswith("FLOW_") and not name.startswith("FLOW_TEST_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("FLOW_HOME", str(tmp_path / "state"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """CI installs everything, so there a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("opt_in"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report
