"""Two agents never write one working tree at once. They take turns, or each gets a worktree."""

import signal
from pathlib import Path

from support.project import alive

ALONE = "mkdir $OUT/inside || touch $OUT/overlap; sleep 0.2; rmdir $OUT/inside"


def meet(own, other):
    return f"touch $OUT/{own}; await {other}"


def test_writers_take_turns_within_a_run_and_across_runs(repo):
    flow = repo.steps(repo.agent("a", ALONE), repo.agent("b", ALONE, cwd="src"))
    runners = [repo.spawn("run", flow) for _ in range(2)]
    assert [runner.wait() for runner in runners] == [0, 0]
    assert len(repo.ran()) == 4
    assert not (repo.out / "overlap").exists()


def test_a_dead_runners_agent_is_stopped_before_another_runs_takes_the_turn(repo):
    first = repo.steps(repo.agent("first", "trap '' TERM; echo $$ > $OUT/pid; hang"), name="first.json")
    second = repo.steps(repo.agent("second", "touch $OUT/second; await seen"), name="second.json")
    runner = repo.spawn("run", first)
    repo.wait_for("hanging")
    runner.send_signal(signal.SIGKILL)
    runner.wait()
    repo.spawn("run", second)
    repo.wait_for("second")
    assert not alive((repo.out / "pid").read_text())


def test_a_parent_that_blocks_on_its_child_lends_it_the_turn(repo):
    repo.steps(repo.agent("child", "echo child >> order"), name="child.json")
    script = """
        flow run child.json >&2
        flow start child.json >&2; sleep 0.5; echo parent >> order
        flow wait 3 >&2
    """
    repo.flow("run", repo.steps(repo.agent("parent", script)))
    assert repo.read("order").split() == ["child", "parent", "child"]


def test_steps_with_worktrees_work_side_by_side_and_are_merged(repo):
    repo.write("list", "".join(f"{n}\n" for n in range(9)))
    edit = "%s; test -s untracked.txt -a -s .env || exit 1; sed s/%d/%s/ list > x; mv x list; echo > $FLOW_STEP.txt"
    gate = {"type": "subprocess_gate", "command": "test -e a.txt -a ! -e b.txt"}
    a = repo.agent("a", edit % (meet("a", "b"), 0, "first"), worktree=True, verification=gate)
    b = repo.agent("b", edit % (meet("b", "a"), 8, "last"), worktree=True)
    repo.flow("run", repo.steps(a, b))
    assert repo.read("list").split() == ["first", *"1234567", "last"]
    assert repo.show()["step"]["b"]["output"]["artifacts"] == ["b.txt", "list"]
    assert "+first" in (whole := repo.flow("diff", 1).stdout) and "+last" in whole
    assert len(repo.sh("git worktree list").splitlines()) == 1
    assert list((repo.home / "worktrees").iterdir()) == []


def test_what_a_step_makes_beyond_the_snapshots_of_its_worktree_is_carried_over_or_named(repo):
    many = "mkdir -p {0}; seq 300 | (cd {0}; xargs touch)"
    repo.sh(f"{many.format('src/build')}; echo mine > src/build/1")
    made = f"{many.format('build')}; {many.format('src/build')}; git init -q lib; touch lib/a; git -C lib add a"

    told = repo.flow("run", repo.steps(repo.agent("make", made, worktree=True))).stderr

    assert len(list((repo.dir / "build").iterdir())) == 300
    assert repo.sh("git -C lib status --short") == "A  a\n"
    assert "has its own: src/build/." in told and repo.read("src/build/1") == "mine\n"


def test_after_a_conflict_the_work_is_done_again_on_the_new_files(repo):
    steps = [
        repo.agent(own, f"{meet(own, other)}; echo {own} >> src/app.py", worktree=True, maxIterations=2)
        for own, other in ("ab", "ba")
    ]
    repo.flow("run", repo.steps(*steps))
    assert sorted(repo.read("src/app.py").split()) == ["a", "b", "one"]
    assert len(repo.ran()) == 3


def test_a_run_with_a_worktree_leaves_the_users_folder_alone(repo):
    flow = repo.steps(
        repo.agent("edit", "pwd > $OUT/where; git status --porcelain -uall > $OUT/status; echo two > src/app.py")
    )
    before = repo.state()
    told = repo.flow("run", flow, "--worktree").stderr
    folder = Path((repo.out / "where").read_text().strip())
    assert repo.state() == before
    assert before.startswith((repo.out / "status").read_text())
    assert (folder / "src/app.py").read_text() == "two\n"
    assert str(folder) in told and f"flow/{folder.name}" in repo.sh("git branch")
    repo.flow("delete", 1)
    assert (folder / "src/app.py").exists()


def test_a_worktree_for_a_run_needs_a_repository(project):
    flow = project.steps({"id": "a", "command": "true"})
    assert "not in a git repository" in project.flow("run", flow, "--worktree", code=2).stderr
