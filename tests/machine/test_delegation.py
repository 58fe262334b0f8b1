"""Real agents, in their default sandboxes, hand work to children through the `flow` command."""

import json
import re

import pytest

from support.model_server import Answer, Run

PARENT = """
    flow: {name: release, cli: %s}
    delegate:
      start: true
      prompt: Hand the build and the notes to children.
      transitions: [{if: both are started, go: collect}]
    collect:
      prompt: Wait for the children, and gather what they found.
      transitions:
        - {if: both succeeded, go: shipped}
        - {go: broken}
    shipped: {end: true}
    broken: {end: true}
"""
BUILD = """
    flow:
      name: build
      description: Builds one target.
      cli: %s
      args: {target: {help: What to build}}
    make:
      start: true
      prompt: Build the target {{target}}.
      transitions: [{if: it is built, go: built}]
    built: {end: true}
"""
NOTES = """
flow: {name: notes, description: Writes the release notes., cli: %s}
write: {start: true, prompt: Write the notes., transitions: [{go: written}]}
written: {end: true}
"""
END_STATE = 'import json, sys; print("ended in", json.load(sys.stdin)["end_state"])'


def scratchpad(request):
    return re.findall(r"Scratchpad: (\S+)", request.text)[0]


@pytest.mark.parametrize("cli", ["claude", "codex"])
def test_a_parent_reads_the_catalog_starts_two_children_waits_wakes_and_finishes(project, model, cli):
    project.env |= model.environment(project.env["HOME"], cli)
    project.write("release.yaml", PARENT % cli)
    flows = project.dir.parent / "user" / "flows"
    flows.mkdir()
    project.write(flows / "build.yaml", BUILD % cli)
    saw = {}

    def noting(name, reply):
        def note(request):
            saw[name] = request.tool_output
            return reply(request) if callable(reply) else reply

        return note

    def children():
        return [int(run) for run in re.findall(r"started agent #(\d+)", saw["start"])]

    def inspect(request):
        shows = "; ".join(f"flow show {run} --json | python -c '{END_STATE}'" for run in children())
        pads = " ".join(re.findall(r'"scratchpad_path": "(.*?)"', request.prompt))
        return Run(f"{shows}; cat {pads} | tee -a {scratchpad(request)}")

    model.script(
        Run("flow catalog"),
        noting("catalog", Run(f"cat > ~/flows/notes.yaml <<'END'{NOTES % cli}END\nflow validate ~/flows/notes.yaml")),
        noting(
            "validate",
            lambda request: Run(f"(flow start build --target docs; flow start notes) | tee {scratchpad(request)}"),
        ),
        noting("start", Answer({"choice": "collect", "reason": "both are started"})),
        lambda _: Answer({"choice": "wait-for-child", "child_ids": children(), "reason": "waiting for both"}),
        inspect,
        noting("inspect", Answer({"choice": "shipped", "reason": "both succeeded"})),
        when="Flow release, run",
    )
    for flow, end in (("build", "built"), ("notes", "written")):
        model.script(
            lambda request, end=end: Run(f"echo it is {end} > {scratchpad(request)}"),
            Answer({"choice": end, "reason": "it is done"}),
            when=f"Flow {flow}, run",
        )

    project.flow("start", "release.yaml")
    project.flow("wait", 1, "--timeout", "150s")

    shown = project.show()
    assert all(part in saw["catalog"] for part in ("Builds one target.", "What to build", "built")), saw
    assert "flow file is valid" in saw["validate"], saw
    assert children() == [2, 3], saw
    assert re.findall(r"ended in (\w+)", saw["inspect"]) == ["built", "written"], saw
    assert (shown["end_state"], shown["children"]) == ("shipped", [2, 3]), json.dumps(shown)
    assert project.read(shown["scratchpad_path"]).endswith("it is built\nit is written\n")
    assert [project.show(run)["parent"] for run in (2, 3)] == [1, 1]
    assert len(model.requests) == 11
