"""Snapshots hold up under many writers, and keep to their stated limits."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from sluiceway.steps.workspace import scan
from sluiceway.steps.workspace.changes import Change, compare
from sluiceway.steps.workspace.git import Unfit
from sluiceway.steps.workspace.rewrite import rewrite
from sluiceway.steps.workspace.snapshot import Snapshots
from sluiceway.steps.workspace.tree import locate


def test_many_runs_snapshot_the_same_files_at_once_while_others_are_deleted(repo):
    tree = locate(repo.dir)

    def work(number):
        snapshots = Snapshots(repo.home, f"run{number}")
        for turn in range(15):
            repo.write("counter", f"{turn}\n")
            taken = snapshots.take(tree)
            assert snapshots.shadow.blob(f"{taken.id}:files/src/app.py") == b"one\n"
        if number % 2:
            snapshots.shadow.forget([f"run{number}"])

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(8)))
    Snapshots(repo.home, "").shadow.git("fsck", "--connectivity-only")


def test_what_is_too_large_to_hold_is_noticed_and_never_deleted(repo, monkeypatch):
    monkeypatch.setattr(scan, "MAX_FILE", 1000)
    snapshots, tree = Snapshots(repo.home, "run"), locate(repo.dir)
    os.mkfifo(repo.dir / "pipe")
    before = snapshots.take(tree)
    for name in ("big", "untracked.txt"):
        repo.write(name, "x" * 1001)
    changes = compare(snapshots.shadow, before, snapshots.take(tree, before))
    stuck = rewrite(snapshots.shadow, tree.root, [Change(path, new, old) for path, old, new, _ in changes])
    assert stuck == ["big", "untracked.txt"]
    assert repo.read("big") == repo.read("untracked.txt") == "x" * 1001


def test_a_tree_with_too_many_files_is_refused_with_the_fix(repo, monkeypatch):
    monkeypatch.setattr(scan, "MAX_FILES", 3)
    with pytest.raises(Unfit, match=r"more than 3 files.*\.gitignore"):
        Snapshots(repo.home, "run").take(locate(repo.dir))


def test_a_store_inside_the_workspace_is_no_part_of_it(repo):
    flow = repo.steps(
        repo.agent("a", "touch a", permissions={"fileGlobs": ["a"]}), repo.agent("b", "touch b", worktree=True)
    )
    repo.env["FLOW_HOME"] = str(repo.dir / ".flow")
    repo.flow("run", flow)
    assert [file["path"] for file in repo.json("diff", 1)["files"]] == ["a", "b"]


def test_a_name_that_is_not_utf8_is_held_like_any_other(repo):
    try:
        (repo.dir / os.fsdecode(b"caf\xe9")).write_text("mine")
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    repo.flow("run", repo.steps(repo.agent("edit", "for f in caf*; do echo more >> $f; done; ! once || crash")))
    assert repo.read(os.fsdecode(b"caf\xe9")) == "minemore\n"
    assert "+minemore" in repo.json("diff", 1)["patch"]
