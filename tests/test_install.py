"""Installed with no extras and outside the checkout, the main job runs."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]

WRAPPER = """
    #!/bin/sh
    [ "$1" = auth ] && exit 0
    echo relayflows-agent-cli-v1; read -r request || exit 0; echo relayflows-agent-cli-v1-execute
    echo "$FLOW_ATTEMPT" > answer
"""


def wheel(folder):
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def git_url(_):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
@pytest.mark.thorough("wheel")
def test_the_main_job_runs_with_no_extras(project, tmp_path, source):
    scripts = tmp_path / "venv" / "bin"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", scripts.parent], check=True)
    subprocess.run([*PIP, "--python", scripts / "python", "install", "--no-compile", source(tmp_path)], check=True)
    project.env["PATH"] = f"{scripts}:/usr/bin:/bin"

    project.write("agent", WRAPPER, executable=True)
    gate = {"type": "subprocess_gate", "command": "grep -qx 2 answer"}
    edit = {"id": "edit", "type": "agent", "instruction": "Answer.", "maxIterations": 2, "verification": gate}
    project.run("flow", "run", project.steps(edit, cli="./agent"))
    assert project.read("answer") == "2\n"
    assert "edit" in project.run("flows", "show", 1).stdout

    graph = "from flowing import Flow, task\nit = task(lambda: 7, name='it')\nprint(Flow(it).run()['it'].value)"
    assert project.run("python", "-c", graph).stdout == "7\n"
    assert "pip install '.[web]'" in project.run("flow", "ui", code=2).stderr
