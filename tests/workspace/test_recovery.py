"""A reset undoes the attempt, and never the user."""

import os
import signal
import time

import pytest

from sluiceway.steps.workspace.pulse import BEAT_SECONDS, GRACE_SECONDS
from sluiceway.steps.workspace.scan import MAX_HOME_FILES
from support.project import FLOW, eventually, require

HALF = "if once; then echo half > src/app.py; echo junk > junk.txt; %s; fi"


def cut_short(repo, flow, how):
    runner = repo.spawn("run", flow)
    repo.wait_for("hanging")
    runner.send_signal(how)
    runner.wait()


def test_a_crash_costs_none_of_the_users_work_and_can_be_got_back(repo):
    repo.sh("mkdir build; for n in $(seq 300); do echo $n > build/$n; done")
    wreck = """
        if once; then
            echo > .gitignore; rm .env untracked.txt; echo half > src/app.py; echo new > build/new
            git add src unstaged.txt; git commit -qm Half; crash
        fi
    """
    flow = repo.steps(repo.agent("edit", wreck))
    before = repo.state()
    told = repo.flow("run", flow).stderr
    assert repo.state() == before
    assert len(list((repo.dir / "build").iterdir())) == 301
    assert "flow restore 1 1" in told
    assert "Half" in repo.sh("git log --format=%s --glob=refs/sluiceway")
    assert "+half" in repo.flow("diff", 1, "edit", "--attempt", 1).stdout

    repo.flow("restore", 1, "--to", repo.out / "copy")
    assert (repo.out / "copy/src/app.py").read_text() == "half\n"
    assert repo.state() == before
    repo.write("src/app.py", "later work\n")
    assert "flow restore 1 2" in repo.flow("restore", 1).stderr
    assert repo.read("src/app.py") == "half\n"
    repo.flow("restore", 1, 2)
    assert (repo.read("src/app.py"), repo.read(".env")) == ("later work\n", "KEY=hunter2\n")


@pytest.mark.parametrize("step", [[], ["tidy"]])
def test_what_a_successful_agent_destroyed_can_be_got_back(repo, step):
    flow = repo.steps(repo.agent("tidy", "rm .env untracked.txt; git checkout -q unstaged.txt; mkdir new; touch new/a"))
    before = repo.state()
    repo.flow("run", flow)
    assert "--before" in repo.flow("diff", 1, *step).stderr
    repo.write("later.log", "mine\n")

    repo.flow("restore", 1, *step, "--before")

    assert (repo.state(), repo.read("later.log")) == (before, "mine\n")
    repo.flow("restore", 1, 1)
    assert (repo.dir / "new/a").exists()


def test_a_stash_that_the_attempt_popped_comes_back(repo):
    repo.sh("echo shelved > src/app.py; git stash push -qm 'For later' src")
    flow = repo.steps(repo.agent("edit", "if once; then git stash pop -q; crash; fi"))
    before = repo.state(), repo.sh("git stash list -p")
    repo.flow("run", flow)
    assert (repo.state(), repo.sh("git stash list -p")) == before


def test_edits_stay_after_a_failed_gate(repo):
    gate = {"type": "subprocess_gate", "command": "test $(wc -l < notes) = 2"}
    repo.flow("run", repo.steps(repo.agent("edit", "echo try >> notes", verification=gate, maxIterations=2)))
    assert repo.read("notes") == "try\ntry\n"


@pytest.mark.parametrize(("answer", "left"), [("yes", "one\n"), ("no", "half\n")])
def test_manual_mode_parks_with_the_diff(repo, answer, left):
    repo.flow("run", repo.steps(repo.agent("edit", HALF % "crash", recoveryMode="manual")), code=3)
    assert "-one\n+half" in repo.question()
    repo.go_on(answer)
    assert repo.read("src/app.py") == left


def test_what_the_user_does_after_a_stop_is_kept(repo):
    cut_short(repo, repo.steps(repo.agent("edit", HALF % "hang")), signal.SIGINT)
    repo.sh("echo later > later.txt; git add later.txt")
    repo.flow("resume", 1)
    assert (repo.read("src/app.py"), repo.read("junk.txt")) == ("one\n", "")
    assert "A  later.txt" in repo.state()


@pytest.mark.parametrize(("answer", "left"), [("yes", "mine\n"), ("all", "one\n")])
def test_a_file_that_both_changed_parks_the_run(repo, answer, left):
    cut_short(repo, repo.steps(repo.agent("edit", HALF % "hang")), signal.SIGINT)
    repo.write("src/app.py", "mine\n")
    repo.flow("resume", 1, code=3)
    repo.go_on(answer)
    assert (repo.read("src/app.py"), repo.read("junk.txt")) == (left, "")


def test_a_change_well_after_a_hard_kill_is_the_users(repo):
    cut_short(repo, repo.steps(repo.agent("edit", HALF % "hang")), signal.SIGKILL)
    time.sleep(GRACE_SECONDS + 2 * BEAT_SECONDS)  # The passing of this time is what is tested.
    repo.write("later.txt", "mine\n")
    repo.flow("resume", 1, code=3)
    assert "not the attempt's: later.txt." in repo.question()
    assert repo.read("junk.txt") == "junk\n"
    repo.go_on("yes")
    assert (repo.read("later.txt"), repo.read("src/app.py"), repo.read("junk.txt")) == ("mine\n", "one\n", "")


def test_a_branch_switch_parks_until_it_is_put_right(repo):
    repo.flow("run", repo.steps(repo.agent("edit", HALF % "git switch -qc other; crash")), code=3)
    assert "was on main and is now on other" in repo.question()
    repo.go_on("yes", code=3)
    repo.sh("git switch -q main")
    repo.go_on("yes")
    assert repo.read("src/app.py") == "one\n"


def test_a_reset_does_not_silently_undo_a_step_that_ran_alongside(repo):
    beside = repo.shell("beside", f"until [ -e {repo.out}/begun ]; do sleep 0.02; done; sleep 0.05; echo made > made")
    signal_end = repo.shell("then", f"touch {repo.out}/ended", dependsOn=["beside"])
    edit = repo.agent(
        "edit", "if once; then touch $OUT/begun; await ended; sleep 0.3; echo half > src/app.py; crash; fi"
    )
    repo.flow("run", repo.steps(beside, signal_end, edit), code=3)
    repo.go_on("yes")
    assert repo.read("made") == "made\n"


def test_nor_one_that_is_still_running(repo):
    beside = f"until [ -e {repo.out}/begun ]; do sleep 0.02; done; echo made > made; touch {repo.out}/made; sleep 600"
    edit = repo.agent("edit", "if once; then touch $OUT/begun; await made; crash; fi")
    repo.spawn("run", repo.steps(repo.shell("beside", beside), edit))
    repo.wait_for("made")
    eventually(lambda: repo.show()["step"]["edit"]["status"] in ("waiting", "succeeded"))
    assert repo.read("made") == "made\n"


def test_files_moved_in_from_beyond_the_snapshot_are_not_deleted(repo):
    repo.sh("mkdir build; for n in $(seq 300); do echo $n > build/$n; done; touch -t 202001010000 build/*")
    repo.flow("run", repo.steps(repo.agent("edit", "if once; then mv build/7 seven; crash; fi")), code=3)
    repo.go_on("yes")
    assert repo.read("seven") == "7\n"


def test_files_in_a_nested_repository_are_reset(repo):
    repo.sh("git init -q vendor; echo theirs > vendor/lib.py")
    repo.flow("run", repo.steps(repo.agent("edit", "if once; then rm vendor/lib.py; crash; fi")))
    assert repo.read("vendor/lib.py") == "theirs\n"


def test_a_repository_that_the_attempt_made_is_left_whole_and_named(repo):
    flow = repo.steps(repo.agent("edit", HALF % "git init -q app; echo new > app/main.py; crash"))
    assert "no snapshot holds all of it: app/." in repo.flow("run", flow).stderr
    assert (repo.read("app/main.py"), repo.read("junk.txt")) == ("new\n", "")
    assert repo.show()["step"]["edit"]["output"]["artifacts"] == ["app/main.py"]


def test_in_a_bare_home_folder_a_reset_leaves_other_programs_files_alone(repo):
    flow = repo.steps(repo.agent("edit", HALF % "echo kept > .history; mkdir .cache; touch .cache/a; crash"))
    repo.flow("run", flow, env={"HOME": str(repo.dir)})
    assert (repo.read("src/app.py"), repo.read(".history")) == ("one\n", "kept\n")
    assert (repo.dir / ".cache/a").exists()


def test_a_full_home_folder_is_neither_copied_nor_reset(repo):
    repo.sh(f"mkdir Documents; cd Documents; seq {MAX_HOME_FILES} | xargs touch")
    flow = repo.steps(repo.agent("edit", HALF % "crash"))
    told = repo.flow("run", flow, code=3, env={"HOME": str(repo.dir)}).stderr
    assert "No snapshot was taken" in told
    assert "cannot be undone" in repo.question()
    assert repo.read("src/app.py") == "half\n"


def test_snapshots_are_private_and_go_with_their_run(repo):
    def stored():
        return repo.sh(
            f"git --git-dir={repo.home}/private/snapshots.git cat-file --batch-all-objects --batch | tr -cd '[:print:]'"
        )

    flow = repo.steps(repo.agent("edit", "echo $FLOW_RUN_ID > out"))
    repo.flow("run", flow)
    repo.write(".env", "KEY=changed\n")
    repo.flow("run", flow)
    assert "hunter2" in stored()
    assert (repo.home / "private").stat().st_mode & 0o077 == 0
    repo.flow("delete", 1)
    assert "hunter2" not in stored()
    assert "-1\n+2" in repo.flow("diff", 2).stdout
    repo.flow("delete", 2)
    assert not (repo.home / "private/snapshots.git").exists()


def test_a_user_who_is_bound_by_modes_can_reset_inside_read_only_folders(repo):
    repo.sh("chmod a-w src")
    edit = "chmod u+w src; echo x | tee src/new > src/app.py; mkdir -p a/b; touch a/b/c; chmod -R a-w a; chmod a-w src"
    flow = repo.steps(repo.agent("edit", f"if once; then {edit}; crash; fi"))
    before = repo.state()
    unprivileged = [require("setpriv"), "--bounding-set=-dac_override,-dac_read_search"] if os.getuid() == 0 else []
    repo.run(*unprivileged, FLOW, "run", flow)
    assert repo.state() == before and not (repo.dir / "a").exists()
    assert (repo.dir / "src").stat().st_mode & 0o222 == 0
