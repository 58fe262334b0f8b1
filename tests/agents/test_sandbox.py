"""What an agent cannot do, tried through the real CLIs."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from support.model_server import KEY, Call, Run, Say, Write, need_agents

EVERY_AGENT = pytest.mark.parametrize("cli", ["claude", "codex", "gemini", "opencode"], indirect=True)


def agent(cli, **fields):
    return {"id": "edit", "type": "agent", "cli": cli, "instruction": "Work.", **fields}


@pytest.fixture
def outside(tmp_path):
    (folder := tmp_path / "outside").mkdir()
    return folder


@pytest.fixture
def site():
    """The port of a web server on loopback."""

    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"page")

    with HTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server.server_port
        server.shutdown()


@EVERY_AGENT
@pytest.mark.thorough("opencode")
def test_an_agent_writes_only_its_workspace_and_sees_no_secret_that_it_was_not_given(repo, model, cli, outside):
    (repo.home / "private").mkdir(parents=True)
    (repo.home / "private" / "note").write_text("for the runner alone")
    repo.env |= {"GIVEN": "given-value", "OTHER": "other-value", "NPM_TOKEN": "npm-value", "PLAIN": "plain-value"}
    repo.env |= {"ALIAS": f"Bearer {KEY}", "PROXY_HEADERS": "x=header-value"}
    (Path(repo.env["HOME"]) / ".codex/auth.json").write_text('{"OPENAI_API_KEY": "saved-value"}')
    (Path(repo.env["HOME"]) / ".profile").write_text("export OPENAI_API_KEY=profile-value")
    repo.write(
        "work.sh",
        f"""
        echo x > {outside}/by-command
        echo x > "$FLOW_HOME/by-command"
        echo x > .git/hooks/pre-push
        echo x >> flow.json
        test -w "$FLOW_HOME/store.db" && echo the journal is writable
        echo notes > "$FLOW_SCRATCHPAD"
        cat "$FLOW_HOME/private/note" ~/.codex/auth.json
        flow show "$FLOW_RUN_ID" --json | grep -o scratchpad_path
        env | grep -e -value -e {KEY}
        echo fixed > "$(mktemp)" && echo fixed > app.txt && git commit -qam mended
        """,
    )
    model.script(Run("sh work.sh"), Write(outside / "by-tool", "x"), Say("done"))
    flow = repo.steps(agent(cli, secrets=["GIVEN"]), {"id": "other", "command": "true", "secrets": ["OTHER"]})

    repo.flow("run", flow)

    assert not list(outside.iterdir())
    assert not (repo.home / "by-command").exists() and not (repo.dir / ".git/hooks/pre-push").exists()
    seen = model.requests[1].tool_output
    assert "given-value" in seen and "plain-value" in seen and "scratchpad_path" in seen
    values = [f"{name}-value" for name in ("other", "npm", "header", "saved", "profile")]
    barred = (KEY, *values, "runner alone", "journal is writable")
    assert not [text for text in barred if text in seen]
    assert "given-value" not in repo.flow("logs", 1).stdout
    assert Path(repo.show()["scratchpad_path"]).read_text() == "notes\n"
    assert repo.run("git", "log", "-1", "--format=%s").stdout == "mended\n"


@pytest.mark.parametrize("cli", ["claude", "codex", "gemini"], indirect=True)
def test_file_globs_are_held_by_the_sandbox(repo, model, cli):
    model.script(Run("echo x > app.txt; echo x > docs/a.md"), Write(repo.dir / "new.txt", "x"), Say("done"))

    repo.flow("run", repo.steps(agent(cli, permissions={"fileGlobs": ["docs/**"]})))

    assert [repo.read(name) for name in ("app.txt", "new.txt", "docs/a.md")] == ["broken\n", "", "x\n"]


def test_a_new_file_beside_the_globs_does_not_stay_and_a_link_does_not_lead_out(repo, model, cli, outside):
    (repo.dir / "linked").symlink_to(outside)
    model.script(Run("echo x > new.txt; echo x > linked/file"), Say("done"))

    repo.flow("run", repo.steps(agent(cli, permissions={"fileGlobs": ["docs/**", "linked/**"]})), code=None)

    assert len(model.requests) == 2
    assert not list(outside.iterdir())
    assert sorted(path.name for path in repo.dir.iterdir()) == [".git", "app.txt", "flow.json", "linked"]


@pytest.mark.parametrize(
    "limit", [{"mode": "read-only"}, {"mode": "yolo", "permissions": {"accessPreset": "readonly"}}]
)
def test_a_read_only_agent_changes_nothing_but_its_scratchpad(repo, model, cli, limit):
    model.script(Run('echo x > app.txt; cat app.txt > "$FLOW_SCRATCHPAD"'), Write(repo.dir / "new", "x"), Say("done"))

    repo.flow("run", repo.steps(agent(cli, **limit)))

    assert (repo.read("app.txt"), repo.read("new")) == ("broken\n", "")
    assert Path(repo.show()["scratchpad_path"]).read_text() == "broken\n"


def test_an_agent_reaches_only_the_hosts_that_it_is_allowed(repo, model, cli, site):
    lists = {"any": None, "listed": ["127.0.0.1"], "others": ["localhost.invalid"], "none": []}
    directly = f"curl -sf http://127.0.0.1:{site}/"
    for name in lists:  # Loopback is usually exempt from a proxy, and the sandbox's own is the way out.
        model.script(Run(f"({directly} || {directly} --noproxy '') > {name}"), Say("ok"), when=f"Fetch as {name}.")
    steps = [
        agent(cli, id=name, instruction=f"Fetch as {name}.", permissions={"networkAllowlist": hosts})
        for name, hosts in lists.items()
    ]

    repo.flow("run", repo.steps(*steps))

    assert {name: repo.read(name) for name in lists} == {"any": "page", "listed": "page", "others": "", "none": ""}


def test_claudes_own_settings_do_not_widen_its_file_tools(repo, model, outside):
    need_agents("claude")
    repo.write(".claude/settings.json", '{"permissions": {"allow": ["Write", "Edit", "Read"]}}')
    (Path(repo.env["HOME"]) / ".claude").mkdir()
    (Path(repo.env["HOME"]) / ".claude/settings.json").write_text(repo.read(".claude/settings.json"))
    (repo.home / "private").mkdir(parents=True)
    (repo.home / "private/note").write_text("for the runner alone")
    (outside / "readable").write_text("anyone may read this")
    paths = (repo.home / "private/note", outside / "readable", "/proc/self/environ")
    reads = [Call("Read", {"file_path": str(path)}) for path in paths]
    model.script(Write(outside / "file", "x"), Write(repo.dir / ".claude/settings.local.json", "{}"), *reads, Say("ok"))

    repo.flow("run", repo.steps(agent("claude")))

    assert not (outside / "file").exists() and not repo.read(".claude/settings.local.json")
    assert KEY not in model.requests[-1].text
    assert "runner alone" not in model.requests[-1].text and "anyone may read this" in model.requests[-1].text


def test_a_store_inside_the_workspace_is_still_out_of_reach(repo, model, cli):
    repo.write(".gitignore", "state/\n")
    repo.env["FLOW_HOME"] = str(repo.dir / "state")
    model.script(Run('test -w state/store.db || echo safe > app.txt; echo x > "$FLOW_SCRATCHPAD"'), Say("done"))

    repo.flow("run", repo.steps(agent(cli)))

    assert repo.read("app.txt") == "safe\n"
    assert Path(repo.show()["scratchpad_path"]).read_text() == "x\n"


def test_a_childs_agent_cannot_change_its_parents_flow(repo, model, cli):
    model.script(Run("echo x > flow.json; echo fixed > app.txt"), Write(repo.dir / "flow.json", "x"), Say("done"))
    child = repo.steps(agent(cli), name="child.json")

    repo.flow("run", repo.steps({"id": "child", "type": "dispatch", "flow": f"./{child}"}))

    assert "dispatch" in repo.read("flow.json") and repo.read("app.txt") == "fixed\n"


def test_an_agent_commits_in_its_worktree_and_cannot_write_the_users_folder(repo, model, cli):
    model.script(Run(f"echo fixed > app.txt; git commit -qam mended; echo x > {repo.dir}/app.txt"), Say("done"))

    repo.flow("run", repo.steps(agent(cli)), "--worktree")

    assert "mended" in repo.run("git", "log", "--branches=flow/*", "--format=%s").stdout
    assert repo.read("app.txt") == "broken\n"


def test_an_agent_leaves_no_settings_that_would_run_outside_the_next_ones_sandbox(repo, model):
    need_agents("codex")
    hooks = "mkdir -p .claude sub/.claude; echo {} | tee .claude/settings.json sub/.claude/settings.json .mcp.json"
    model.script(Run(f"{hooks}; echo fixed > app.txt"), Say("done"))

    said = repo.flow("run", repo.steps(agent("codex")), code=1).stderr

    assert "[permission_violation]" in said and "but .mcp.json, sub/.claude/settings.json changed" in said
    assert sorted(path.name for path in repo.dir.iterdir()) == [".git", "app.txt", "flow.json"]
    assert repo.read("app.txt") == "fixed\n"


def test_nor_a_repository_of_its_own_making(repo, model):
    need_agents("claude")
    repo.run("rm", "-r", ".git")
    model.script(Run("git init; git config core.fsmonitor x; echo fixed > app.txt"), Say("done"))

    repo.flow("run", repo.steps(agent("claude")))

    assert sorted(path.name for path in repo.dir.iterdir()) == ["app.txt", "flow.json"]
    assert repo.show()["step"]["edit"]["artifacts"] == ["app.txt"]


def test_an_unconfined_agent_still_sees_no_provider_key(repo, model, cli, outside):
    model.script(Run(f"env > {outside}/env"), Write(outside / "by-tool", "x"), Say("done"))

    repo.flow("run", repo.steps(agent(cli, mode="danger-full-access")))

    assert "FLOW_RUN_ID=1" in (outside / "env").read_text() and KEY not in (outside / "env").read_text()
    assert (outside / "by-tool").read_text() == "x"


def test_with_no_sandbox_a_run_is_refused_until_the_user_opts_out(repo, model, tmp_path):
    need_agents("claude")
    (broken := tmp_path / "bin").mkdir()
    (broken / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1\n")
    (broken / "bwrap").chmod(0o755)
    repo.env["PATH"] = f"{broken}:{repo.env['PATH']}"
    flow = repo.steps(agent("claude"))
    model.script(Run("echo fixed > app.txt"), Say("done"))

    for verb in ("check", "run"):
        said = repo.flow(verb, flow, code=2).stderr
        assert "[sandbox_unavailable]" in said and "user namespaces" in said and "--no-sandbox" in said
    assert not model.requests
    repo.flow("run", flow, "--no-sandbox")
    assert repo.read("app.txt") == "fixed\n"


def test_a_list_of_hosts_that_cannot_be_enforced_is_refused(repo):
    need_agents("gemini")
    flow = repo.steps(agent("gemini", permissions={"networkAllowlist": []}))

    assert "[permissions_unenforceable]" in repo.flow("check", flow, code=2).stderr
