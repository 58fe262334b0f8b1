"""Code flows through the `flow` command: their flags, their mistakes, and fixing them."""

import json

import pytest

from support.project import BIN

TYPED = '''
    import enum
    from dataclasses import dataclass
    from pathlib import Path
    from typing import Literal
    from sluiceway import flow

    class Size(enum.Enum):
        BIG = "big"

    @dataclass
    class Target:
        host: str

    @flow
    async def typed(
        f, ticket: str, max_tries: int = 3, dry: bool = False, tags: list[str] | None = None, out: Path = Path("."),
        size: Size | None = None, to: Target | None = None, level: Literal["low", "high"] = "low",
    ):
        """Takes many things.

        Args:
            ticket: What to fix.
        """
        given = [ticket, max_tries, dry, tags, out.name, size and size.name, to and to.host, level]
        return given if await f.human("Sure?") else None
'''


def test_parameters_become_flags_and_input_keys_and_keep_their_types_across_a_resume(project):
    project.write("typed.py", TYPED)
    assert "What to fix." in project.flow("run", "typed.py", "--help").stdout
    flags = ["--ticket", "007", "--max-tries", "5", "--dry", "--tags", '["a"]', "--out", "x/y", "--size", "big"]
    project.flow("run", "typed.py", *flags, "--input", json.dumps({"to": {"host": "h"}, "level": "high"}), code=3)
    project.flow("answer", 1, "yes")
    assert project.json("resume", 1)["value"] == ["007", 5, True, ["a"], "y", "BIG", "h", "high"]


@pytest.mark.parametrize(
    ("args", "said"),
    [
        ([], "ticket"),
        (["--tiket", "T"], "--ticket"),
        (["--ticket", "T", "--max-tries", "many"], "tries"),
        (["--ticket", "T", "--level", "hi"], "level"),
        (["--ticket", "T", "--tags", "a,b"], "Write it as JSON"),
        (["--input", '{"ticket": "T", "to": {}}'], "host"),
        (["--input", '{"ticket": "T", "maxtries": 1}'], "max_tries"),
        (["--input", "{ticket"], "JSON"),
    ],
)
def test_a_wrong_argument_is_refused_by_name(project, args, said):
    project.write("typed.py", TYPED)
    assert said in project.flow("run", "typed.py", *args, code=2).stderr


AGENT = """
    #!/bin/sh
    [ "$1" = auth ] && exit 0
    echo relayflows-agent-cli-v1
    [ -n "$(cat)" ] && echo agent >> effects && printf 'relayflows-agent-cli-v1-execute\\nedited'
"""

FIXABLE = """
    from sluiceway import flow

    def title(text):
        return text.{method}()

    @flow(cli="./agent")
    async def fixable(f):
        await f.run("echo first >> effects")
        await f.agent("edit", task={task!r})
        await f.run("echo test >> effects", name="test")
        return title("done")
"""


def test_an_exception_shows_the_users_frames_and_a_resume_takes_up_the_fix(project):
    project.write("agent", AGENT, executable=True)
    project.write("fixable.py", FIXABLE.format(method="uper", task="Edit"))
    failed = project.flow("run", "fixable.py", code=1).stderr
    assert [line.rpartition(" ")[2] for line in failed.splitlines() if "File " in line] == ["fixable", "title"]
    project.write("fixable.py", FIXABLE.format(method="upper", task="Edit"))
    assert project.flow("resume", 1).stdout == "DONE\n"
    assert project.read("effects").split() == ["first", "agent", "test"]


def test_a_test_that_follows_a_rerun_agent_runs_again_and_the_report_says_why(project):
    project.write("agent", AGENT, executable=True)
    project.write("fixable.py", FIXABLE.format(method="upper", task="Edit"))
    project.flow("run", "fixable.py")
    project.write("fixable.py", FIXABLE.format(method="upper", task="Edit more"))
    assert "it comes after edit" in project.flow("resume", 1, "--dry-run").stdout
    reran = project.json("resume", 1)["reran"]
    assert reran == {"edit": "its definition changed", "test": "it comes after edit, which ran again"}
    assert project.read("effects").split() == ["first", "agent", "test", "agent", "test"]


def test_a_script_that_runs_its_own_flow_shares_its_runs_with_the_command(project):
    project.write(
        "script.py",
        """
        from dataclasses import dataclass
        from sluiceway import flow

        @dataclass
        class Point:
            x: int

        def make(x):
            print("made", file=open("effects", "a"), flush=True)
            return Point(x)

        @flow
        async def script(f, x: int):
            point = await f.step(make, x)
            await f.step(make, point)
            return point.x if await f.human("Sure?") else None

        print(script.run(x=4).verdict)
        """,
    )
    assert project.run(BIN / "python", "script.py").stdout == "needs_human\n"
    project.flow("answer", 1, "yes")
    assert project.flow("resume", 1).stdout == "4\n"
    assert project.read("effects") == "made\n" * 2


def test_hints_may_be_aliases_come_later_or_be_only_for_type_checkers(project):
    text = """
        from typing import TYPE_CHECKING
        from sluiceway import flow
        if TYPE_CHECKING:
            from absent import Ticket

        @flow
        async def hinted(f, ticket: Ticket, others: list[Ticket] = (), dry: Switch = False, count: "Count" = None):
            return [ticket, dry, count]

        type Switch = bool
        Count = int
    """
    done = project.json("run", project.write("hinted.py", text), "--ticket", "7", "--dry", "--count", "3")
    assert done["value"] == ["7", True, 3]
