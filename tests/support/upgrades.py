"""Records the fixture of the present stored format. Run it once for each format, from `tests/`:

python -m support.upgrades
"""

import fcntl
import shutil
import sys
import tarfile
from contextlib import closing, contextmanager
from pathlib import Path

from sluiceway.kernel.records import FORMAT
from support.project import Project, eventually

FIXTURES = Path(__file__).parents[1] / "upgrades"
ROOT = Path("/tmp/sluiceway-upgrade")


@contextmanager
def the_one_place():
    """A store holds absolute paths, so it is opened, unchanged, where it was written."""
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(ROOT, ignore_errors=True)
        ROOT.mkdir(mode=0o700)
        (ROOT / "venv").symlink_to(sys.prefix)
        with closing(Project(ROOT)) as project:
            project.env |= {"PATH": f"{ROOT}/venv/bin:/usr/bin:/bin", "RAN": f"{ROOT}/ran"}
            yield project
        shutil.rmtree(ROOT)


def _record(project):
    def flow(*args, code=0):
        project.run(ROOT / "venv/bin/python", "-m", "sluiceway", *args, code=code)

    shutil.copytree(FIXTURES / "flows", project.dir, dirs_exist_ok=True)
    project.run("python", "graph.py", env={"JOURNAL": "journal.jsonl"})
    flow("run", "steps.yaml", "--who", "Zoë", code=3)
    flow("run", "code_flow.py", code=3)
    flow("run", "graph.py", code=1)
    flow("start", "machine.yaml")
    eventually(lambda: project.show(4)["phase"] == "waiting")
    flow("shutdown")


def _kept(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if member.isfifo() or "__pycache__" in member.name else member


if __name__ == "__main__":
    with the_one_place() as project:
        _record(project)
        with tarfile.open(FIXTURES / f"format-{FORMAT}.tar.gz", "x:gz") as fixture:
            for folder in ("work", "state"):
                fixture.add(ROOT / folder, folder, filter=_kept)
