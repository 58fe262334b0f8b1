import pytest

from support.model_server import ModelServer, need_agents


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def repo(project, model):
    """A git repository whose agents talk to the scripted model."""
    project.env |= model.environment(project.env["HOME"])
    project.write("app.txt", "broken\n")
    project.run("sh", "-c", "git init -q && git add . && git commit -qm start")
    return project


@pytest.fixture(params=["claude", "codex"])
def cli(request):
    if request.param not in ("anthropic", "openai"):
        need_agents(request.param)
    return request.param
