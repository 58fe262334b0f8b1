import textwrap
from itertools import pairwise

import pytest

from support.project import Project, eventually

WRAPPER = """\
#!/bin/sh
[ "$1" = auth ] && exit 0
echo relayflows-agent-cli-v1
read -r request || exit 0
echo relayflows-agent-cli-v1-execute
OUT=$(dirname "$0")
echo "$FLOW_STEP" >> "$OUT/ran"
once() { [ "$FLOW_ATTEMPT" = 1 ]; }
crash() { kill -9 $$; }
await() { until [ -e "$OUT/$1" ]; do sleep 0.02; done; }
hang() { touch "$OUT/hanging"; await never; }
. "$OUT/$FLOW_STEP.sh"
echo done
"""


class Repo(Project):
    """A git repository with work of the user's in every state. Agents are scripts, which keep their notes in `out`."""

    def __init__(self, root):
        super().__init__(root)
        self.out = root / "out"
        self.out.mkdir()
        (self.out / "agent").write_text(WRAPPER)
        (self.out / "agent").chmod(0o755)
        self.sh(
            """
            git init -qb main; git config user.name test; git config user.email test@example.com
            mkdir src; echo one > src/app.py; echo old > staged.txt; echo old > unstaged.txt
            printf '.env\\nbuild/\\n*.log\\n' > .gitignore; git add -A; git commit -qm Start
            echo new > staged.txt; git add staged.txt; echo new > unstaged.txt; echo mine > untracked.txt
            echo KEY=hunter2 > .env; chmod 600 .env
            """
        )

    def sh(self, script):
        return self.run("sh", "-ec", script).stdout

    def agent(self, id, script, **more):
        (self.out / f"{id}.sh").write_text(textwrap.dedent(script))
        return {"id": id, "type": "agent", "cli": str(self.out / "agent"), "instruction": f"Do {id}", **more}

    def counted(self, name, command):
        """A command that also notes that it ran."""
        return f"echo {name} >> {self.out}/ran; {command}"

    def shell(self, id, command, **more):
        return {"id": id, "command": self.counted(id, command), **more}

    def chain(self, *steps):
        linked = [step | {"dependsOn": [before["id"]]} for before, step in pairwise(steps)]
        return self.steps(steps[0], *linked)

    def ran(self):
        return (self.out / "ran").read_text().split() if (self.out / "ran").exists() else []

    def wait_for(self, name):
        eventually((self.out / name).exists)

    def question(self, run=1):
        (question,) = self.show(run)["questions"]
        return question["text"]

    def go_on(self, answer, code=0):
        self.flow("answer", 1, answer)
        return self.flow("resume", 1, code=code)

    def state(self):
        """The status and diffs that git shows, with the ignored secret and its mode."""
        shown = self.sh("git status --porcelain -uall; git diff; git diff --cached; git rev-parse HEAD; cat .env")
        return f"{shown}{(self.dir / '.env').stat().st_mode:o}"


@pytest.fixture
def repo(tmp_path):
    repo = Repo(tmp_path)
    yield repo
    repo.close()
