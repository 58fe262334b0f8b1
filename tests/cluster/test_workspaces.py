"""A run's files follow it from worker to worker, through a git remote."""

import json
import shutil
from contextlib import closing

import pytest

from sluiceway.control.cluster.remote import checkpoint
from sluiceway.store.shared import open_shared
from support.model_server import Answer, ModelServer, Run, Say
from support.project import eventually

pytestmark = pytest.mark.xdist_group("cluster")

AGENT = """\
#!/bin/sh
[ "$1" = auth ] && exit 0
echo relayflows-agent-cli-v1
read -r request || exit 0
echo relayflows-agent-cli-v1-execute
OUT=$(dirname "$0") HOST=$(basename "$HOME")
echo "$FLOW_STEP $HOST" >> "$OUT/log"
. "$OUT/agent.sh"
"""


def agent(cluster, script, **more):
    (program := cluster.root / "out" / "agent").write_text(AGENT)
    program.chmod(0o755)
    program.with_suffix(".sh").write_text(script)
    return {"id": "edit", "type": "agent", "cli": str(program), "instruction": "Edit", **more}


def test_an_agents_edits_and_commits_are_carried_to_the_next_worker(cluster):
    cluster.write("app.txt", "one\n")
    cluster.write(".gitignore", ".env\n")
    commit = "git -c user.name=a -c user.email=a@example.com commit -qm Edit app.txt"
    edit = agent(cluster, f"echo two >> app.txt; {commit}; echo new > new.txt; echo done")
    look = "git status --porcelain -b; git log --format=%s; cat app.txt new.txt mine.txt; ls -A | grep -c env; true"
    flow = cluster.chain(edit, cluster.held("slow", on="a"), cluster.note("look", look))
    remote = cluster.share()
    cluster.write(".env", "KEY=hunter2\n")
    cluster.write("mine.txt", "mine\n")
    cluster.run("sh", "-c", "echo staged > staged.txt; git add staged.txt")
    (first,) = cluster.workers("a")
    cluster.start(flow)
    cluster.logs("slow a")
    cluster.workers("b")
    first.kill()
    cluster.flow("wait", 1)
    assert cluster.out() == ["edit a", "slow a", "slow b", "look b"]
    assert cluster.flow("logs", 1, "look").stdout.splitlines() == [
        *("## trunk", "A  staged.txt", "?? mine.txt", "?? new.txt"),
        *("Edit", "start", "one", "two", "new", "mine", "0"),
    ]
    objects = cluster.run("sh", "-c", f"git -C {remote} cat-file --batch-all-objects --batch | grep -ac hunter2; true")
    assert objects.stdout == "0\n"

    cluster.run("git", "apply", stdin=cluster.flow("diff", 1).stdout)
    assert (cluster.read("app.txt"), cluster.read("new.txt")) == ("one\ntwo\n", "new\n")
    cluster.flow("delete", 1)
    assert cluster.run("git", "-C", remote, "for-each-ref").stdout == ""
    eventually(lambda: not list(cluster.hosts["b"].work.glob("*/*")))


def test_attempts_that_died_with_their_host_are_recovered_as_their_steps_ask(cluster):
    script = 'echo "$HOST" >> notes.txt; [ $HOST = b ] || until [ -e never ]; do sleep 0.05; done; echo done'
    seed = cluster.note("seed", "echo seed > notes.txt")
    expected = {"reset": "seed\nb\n", "inspect": "seed\na\nb\n"}
    for mode in expected:
        cluster.chain(seed, agent(cluster, script, recoveryMode=mode), name=f"{mode}.json")
    cluster.share()
    (first,) = cluster.workers("a")
    runs = {cluster.start(f"{mode}.json"): notes for mode, notes in expected.items()}
    with closing(open_shared(cluster.home, cluster.env)) as store:

        def carried(run):
            notes = f"{(point := checkpoint(store, run)) and point.snapshot}:files/notes.txt"
            return cluster.run("git", "-C", cluster.root / "remote.git", "show", notes, code=None).stdout

        eventually(lambda: all(carried(run) == "seed\na\n" for run in runs))
    first.kill()
    cluster.workers("b")
    cluster.flow("wait", *runs)
    for run, notes in runs.items():
        cluster.run("git", "apply", stdin=cluster.flow("diff", run).stdout)
        assert cluster.read("notes.txt") == notes
        (cluster.dir / "notes.txt").unlink()
    cluster.flow("restore", 1, "--to", "rescued")
    assert cluster.read("rescued/notes.txt") == "seed\na\n"


def test_a_sandboxed_agent_edits_its_runs_checkout_and_waits_for_a_child(cluster):
    cluster.write("child.yaml", "flow: {name: child, cli: claude}\nsay: {start: true, end: true, prompt: Say hello.}")
    flow = cluster.steps({"id": "edit", "type": "agent", "cli": "claude", "instruction": "Write the notes."})
    cluster.share()
    with ModelServer() as model:
        (home := cluster.root / "hosts" / "a").mkdir(parents=True)
        (home / ".pgpass").write_text("*:*:*:*:hunter2\n")
        cluster.workers("a", env=model.environment(home, "claude"), options=["--concurrency", "1"], apart=False)
        command = (
            '{ flow run child.yaml; echo "[$FLOW_DATABASE_URL$FLOW_WORKSPACE_REMOTE$(cat ~/.pgpass)]"; } > notes.txt'
        )
        model.script(Run(command), Say("Written."), when="Write the notes")
        model.script(Answer({"choice": "finish", "reason": "hello"}), when="Say hello")
        cluster.flow("run", flow)
    cluster.run("git", "apply", stdin=cluster.flow("diff", 1).stdout)
    assert cluster.read("notes.txt") == '{"end_state":"say","reason":"hello"}\n[]\n'


def test_a_worker_that_gets_a_run_back_has_the_other_workers_changes(cluster):
    def ask(name):
        return {"id": name, "type": "human", "question": "Go on?"}

    def change(name):
        return cluster.note(name, f"rm -f *.txt; echo $HOST > {name}.txt")

    flow = cluster.chain(change("one"), ask("x"), change("two"), ask("y"), cluster.note("look", "ls *.txt"))
    cluster.share()
    (host,) = cluster.workers("a")
    cluster.flow("run", flow, code=3)
    for name, code in (("b", 3), ("a", 0)):
        host.worker().terminate()
        host.process.wait()
        (host,) = cluster.workers(name)
        cluster.flow("answer", 1, "yes")
        cluster.flow("resume", 1, code=code)
    assert cluster.out() == ["one a", "two b", "look a"]
    assert cluster.flow("logs", 1, "look").stdout == "two.txt\n"


def test_a_state_machine_keeps_its_turn_and_its_scratchpad_on_another_worker(cluster):
    reply = json.dumps({"choice": "check", "reason": "scripted"})
    program = agent(cluster, f"""flow show 1 > "$FLOW_SCRATCHPAD"; echo '{reply}'""")["cli"]
    machine = f"""
        flow: {{name: notes, cli: {program}}}
        write: {{start: true, prompt: Write., transitions: [{{go: check}}]}}
        check:
          run: '[ $HOST = b ] || {{ echo held >> "$OUT/log"; sleep 100; }}; grep notes "$FLOW_SCRATCHPAD"'
          transitions: [{{go: done}}]
        done: {{end: true}}
    """
    cluster.write("notes.yaml", machine)
    (first,) = cluster.workers("a")
    assert "FLOW_WORKSPACE_REMOTE is not set" in cluster.flow("start", "notes.yaml").stderr
    cluster.logs("held")
    cluster.workers("b")
    for said in ("draining", "cutting"):
        first.worker().terminate()
        eventually(lambda: said in first.log.read_text())  # noqa: B023
    cluster.flow("wait", 1)
    assert cluster.out()[1:] == ["held"]
    assert "only on its worker" in cluster.flow("diff", 1, code=2).stderr


def test_the_remote_keeps_a_starting_tree_for_as_long_as_it_is_needed(cluster):
    flow, remote = cluster.steps(cluster.note("look", "cat mine.txt")), cluster.share()

    def trees():
        return {line.split("/")[2] for line in cluster.run("git", "-C", remote, "for-each-ref").stdout.splitlines()}

    cluster.flow("delete", cluster.start(flow))
    assert not trees()
    for text in ("old", "new"):
        cluster.write("mine.txt", text)
        cluster.flow("schedule", "add", flow, "--cron", "@yearly")
        assert len(trees()) == 1
    cluster.workers("a", options=["--queue", "other"])  # It fires the schedule, and leaves the run waiting.
    cluster.flow("schedule", "fire", 1)
    eventually(lambda: cluster.flow("show", 2, code=None).returncode == 0)
    cluster.flow("schedule", "remove", 1)
    cluster.workers("b")
    assert cluster.flow("wait", 2).stdout.strip() == "new"
    cluster.flow("delete", 2)
    assert not trees()


def test_a_remote_that_cannot_be_used_is_refused_before_the_run_starts(cluster):
    flow = cluster.steps(cluster.note("never"))
    cluster.share()
    told = cluster.flow("start", flow, env={"FLOW_WORKSPACE_REMOTE": str(cluster.root / "absent")}, code=2).stderr
    assert "cannot use FLOW_WORKSPACE_REMOTE" in told
    cluster.flow("show", 1, code=2)
    shutil.rmtree(cluster.dir / ".git")
    assert "only the flow's code goes" in cluster.flow("start", flow).stderr
