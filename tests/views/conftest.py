import shlex
import subprocess
import tempfile

import pytest
from playwright.sync_api import expect, sync_playwright

from support.project import eventually, require
from support.viewing import Site

expect.set_options(timeout=60_000)


@pytest.fixture
def site(project):
    return Site(project)


@pytest.fixture(scope="module")
def browser():
    """Playwright keeps an event loop running, which other modules' tests must not meet."""
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=require("chromium")) as browser:
        yield browser


@pytest.fixture
def page(browser):
    """It says yes to each confirmation, and no script may fail on it."""
    problems = []
    with browser.new_context() as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else problems.append(dialog))
        yield page
    assert not problems


class Terminal:
    """A shell in a tmux of its own."""

    def __init__(self, project, socket):
        self._project, self._tmux = project, [require("tmux"), "-u", "-S", socket, "-f", "/dev/null"]

    def open(self, command, width=100, **env):
        self.tmux("new-session", "-d", "-x", width, "-y", 30, shlex.join(["env", "PS1=> ", "bash", "--norc"]), env=env)
        self.shows(">")
        self.type(command, "Enter")

    def tmux(self, *args, env=None):
        return self._project.run(*self._tmux, *args, env=env).stdout

    def type(self, *keys):
        self.tmux("send-keys", *keys)

    def text(self, *options):
        return self.tmux("capture-pane", "-p", "-S", "-500", *options)

    def shows(self, *wanted):
        """The screen, once all of these are on it."""
        try:
            return eventually(lambda: all(map((text := self.text()).__contains__, wanted)) and text)
        except AssertionError:
            pytest.fail(f"{wanted} never showed on:\n{self.text()}")

    def close(self):
        subprocess.run([*self._tmux, "kill-server"], capture_output=True)


@pytest.fixture
def terminal(project):
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        terminal = Terminal(project, f"{folder}/tmux")
        yield terminal
        terminal.close()


@pytest.fixture
def agent(project):
    """Makes an agent step that runs a script, in a git repository."""
    project.run("git", "init", "-q")

    def step(id, script, **more):
        lines = [
            '#!/bin/sh\n[ "$1" = auth ] && exit 0',
            "echo relayflows-agent-cli-v1\nread -r request || exit 0\necho relayflows-agent-cli-v1-execute",
            script,
            """echo '{"protocol": "relayflows-agent-cli-v1-result", "output": "done",' \\""",
            """'"usage": {"input_tokens": 900, "output_tokens": 100}}'\n""",
        ]
        cli = project.write(f"../{id}", "\n".join(lines), executable=True).resolve()
        return {"id": id, "type": "agent", "cli": str(cli), "instruction": f"Do {id}", **more}

    return step
