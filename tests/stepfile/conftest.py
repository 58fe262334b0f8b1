import json
from pathlib import Path

import pytest


@pytest.fixture
def wrapper(project):
    """Writes a custom agent CLI that runs the given shell code. Gives a function that reads what it has been asked."""

    def write(code, name="agent"):
        asked = Path(project.env["HOME"], name.replace("/", "-"))
        script = [
            "#!/bin/sh",
            '[ "$1" = auth ] && exit 0',
            "echo relayflows-agent-cli-v1",
            'request=$(cat); [ -n "$request" ] || exit 0',
            f"printf '%s\\n' \"$request\" >> '{asked}'",
            "echo relayflows-agent-cli-v1-execute",
            code,
        ]
        project.write(name, "\n".join(script), executable=True)
        return lambda: [json.loads(line) for line in asked.read_text().splitlines()]

    return write
