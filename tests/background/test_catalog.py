"""The catalog describes flows of every form without running them."""

import os

import yaml

from sluiceway.control import catalog

MACHINE = """
    flow: {name: %s, description: Watches a build., args: {jobId: {help: Job to watch}}}
    poll: {start: true, prompt: 'Look at {{jobId}}.', transitions: [{go: over}]}
    over: {end: true}
"""
TRAP = "open('/'.join([__import__('os').environ['HOME'], 'ran']), 'w')"


def names(found):
    return [listing.name for listing in found.flows]


def test_all_four_forms_are_listed_and_none_of_their_code_runs(project):
    watch = project.write("flows/watch.yaml", MACHINE % "watch")
    project.steps({"id": "a", "command": "echo {{who}}"}, name="flows/greet.json", args={"who": {"help": "A name"}})
    project.write(
        "flows/deep/fix.py",
        f"""
        from typing import Annotated
        from sluiceway import flow
        {TRAP}
        @flow
        async def fix(f, ticket: Annotated[str, "Which one"]):
            "Fixes a ticket."
        """,
    )
    project.write("flows/etl.py", f'"Loads the data."\nfrom flowing import Flow\n{TRAP}\nflow = Flow()')
    project.write("flows/helpers.py", TRAP)
    project.write("flows/data.json", "[1, 2]")
    project.write("flows/flows.json", "{}")

    listed = project.json("catalog", "--broken")
    assert [(it["name"], it["form"], it.get("description"), it["args"]) for it in listed["flows"]] == [
        ("watch", "machine", "Watches a build.", {"jobId": "Job to watch"}),
        ("greet", "stepfile", None, {"who": "A name"}),
        ("fix", "code", "Fixes a ticket.", {"ticket": "Which one"}),
        ("etl", "graph", "Loads the data.", {}),
    ]
    assert (listed["flows"][0]["path"], listed["flows"][0]["end_states"], listed["broken"]) == (
        str(watch),
        ["over"],
        [],
    )
    assert yaml.safe_load(project.flow("catalog").stdout) == {"flows": listed["flows"]}
    assert "Watches a build." in project.flow("catalog", "--format", "text").stdout
    assert not (project.dir.parent / "user" / "ran").exists()


def test_the_first_of_a_name_wins_and_faults_are_listed_with_their_lines(project):
    first = project.write("b/one.yaml", MACHINE % "same")
    project.write("a/two.yaml", MACHINE % "same")
    project.write("a/typo.yaml", MACHINE.replace("go: over", "go: ovr") % "typo")
    project.write("a/syntax.py", "@flow\ndef (")
    (project.dir / "a/utf16.yaml").write_text("flow:", encoding="utf-16")
    env = {"FLOW_PATH": os.pathsep.join(["b", "", "missing", "a"])}

    listed = project.json("catalog", "--broken", env=env)
    errors = {os.path.basename(it["path"]): it["error"] for it in listed["broken"]}
    assert [it["path"] for it in listed["flows"]] == [str(first)]
    assert errors.keys() == {"two.yaml", "typo.yaml", "syntax.py", "utf16.yaml"}
    assert f"taken by {first}" in errors["two.yaml"]
    assert errors["typo.yaml"].startswith("line 2: there is no state `ovr`")
    assert "no state `ovr`" in project.flow("start", "typo", env=env, code=2).stderr


def test_links_loops_pipes_and_hidden_folders_do_no_harm(project):
    project.write("flows/a.yaml", MACHINE % "a")
    project.write("flows/.git/b.yaml", MACHINE % "b")
    project.write("elsewhere/c.yaml", MACHINE % "c")
    (project.dir / "flows/crlf.yaml").write_bytes(b"\xef\xbb\xbf" + (MACHINE % "crlf").replace("\n", "\r\n").encode())
    for name, target in {"loop": ".", "more": "../elsewhere", "0.yaml": "a.yaml", "dangling.yaml": "none"}.items():
        (project.dir / "flows" / name).symlink_to(target)
    os.mkfifo(project.dir / "flows/pipe.yaml")
    found = catalog.read([project.dir / "flows"])
    assert (names(found), found.broken) == (["a", "crlf", "c"], [])


def test_only_a_changed_file_is_read_again(project, monkeypatch):
    monkeypatch.setattr(catalog, "_SETTLED_SECONDS", -1)
    changed, gone = (project.write(f"flows/{name}.yaml", MACHINE % name) for name in ("a", "b"))
    project.write("flows/c.yaml", MACHINE % "c")
    folders = [project.dir / "flows"]
    assert names(catalog.read(folders)) == ["a", "b", "c"]

    project.write(changed, MACHINE % "renamed")
    gone.unlink()
    read, describe = [], catalog._describe
    monkeypatch.setattr(catalog, "_describe", lambda path: read.append(path) or describe(path))
    assert (names(catalog.read(folders)), read) == (["renamed", "c"], [str(changed)])

    (kept,) = (project.home / "catalog").iterdir()
    kept.write_text("{ damaged")
    assert names(catalog.read(folders)) == ["renamed", "c"]
