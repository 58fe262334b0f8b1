"""What an editor knows of a flow."""

from pathlib import Path

from support.project import BIN

CHECKED = """
    from dataclasses import dataclass
    from datetime import datetime
    from typing import assert_type

    from sluiceway import AgentResult, CommandResult, Context, flow, gates

    @dataclass
    class Plan:
        title: str

    def size(text: str) -> int:
        return len(text)

    async def fetch(url: str) -> bytes:
        return b""

    @flow(cli="claude")
    async def fix(f: Context, ticket: str) -> Plan:
        assert_type(await f.run("ls"), str)
        assert_type(await f.run("ls", on_nonzero="record"), CommandResult)
        assert_type(await f.llm("Hi"), str)
        assert_type(await f.llm("Hi", output=list[Plan]), list[Plan])
        assert_type(await f.agent("edit", task="Do", output=Plan).gate(gates.command("true")), AgentResult[Plan])
        assert_type(await f.human("Well?"), bool)
        assert_type(await f.human("Which?", choices=["a"]), str)
        assert_type(await f.step(size, "a"), int)
        assert_type(await f.step(fetch, "a"), bytes)
        assert_type(await f.map(lambda text: f.step(size, text), ["a"]), list[int])
        assert_type(await f.now(), datetime)
        await f.run("ls", timout=1)  # wrong
        await f.llm("Hi", output=Plan).gate(lambda plan: plan.titel)  # wrong
        if not ticket:
            f.done("canceled")  # wrong
        return await f.llm(ticket, output=Plan).gate(lambda plan: plan.title)

    assert_type(fix.run(ticket="T").value, Plan | None)
    fix.run(ticket=1)  # wrong
"""


def test_results_have_their_types_and_mistakes_are_marked(project):
    lines = project.write("checked.py", CHECKED).read_text().splitlines()
    source = {"MYPYPATH": str(Path(__file__).parents[2] / "src")}
    said = project.run(BIN / "mypy", "--strict", "--follow-imports=silent", "checked.py", code=1, env=source).stdout
    marked = {int(line.split(":")[1]) for line in said.splitlines() if ": error:" in line}
    assert marked == {at for at, line in enumerate(lines, 1) if line.endswith("# wrong")}, said
