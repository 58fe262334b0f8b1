"""`flow schedule`, with the real timer process."""

import time

import pytest

from support.project import eventually

LEAP_DAY = ("--cron", "0 3 29 2 *", "--tz", "Europe/Paris")
JOB = """
from datetime import date
from sluiceway import flow

@flow(secrets=["TOKEN"])
async def job(f, day: date, key: str, word: str = "old"):
    await f.run(["sh", "-c", 'echo "$@" "$TOKEN" "$PLAIN" >> log', "sh", str(day.year), key, word])
"""


def listed(project):
    return project.json("schedule", "list")["schedules"]


def fire(project, run):
    project.flow("schedule", "fire", 1)
    eventually(lambda: (listed(project)[0]["latest"] or {}).get("id") == run)


def test_a_run_has_the_schedules_arguments_and_environment_and_the_store_has_no_secret(project):
    project.write("job.py", JOB)
    env = {"TOKEN": "hunter2-hunter2", "PLAIN": "of-the-shell"}
    added = project.json("schedule", "add", "job.py", "--day", "2031-05-06", "--key", env["TOKEN"], *LEAP_DAY, env=env)
    assert (added["id"], added["flow"], added["next"][4:]) == (1, "job", "-02-29T02:00:00Z")
    project.write("job.py", JOB.replace('"old"', '"new"'))
    fire(project, 1)
    project.flow("wait", 1)
    assert project.read("log") == "2031 hunter2-hunter2 new hunter2-hunter2 of-the-shell\n"
    assert "run 1, success" in project.flow("schedule").stdout

    def holders():
        files = [file for file in project.home.rglob("*") if file.is_file()]
        return [str(file.relative_to(project.home)) for file in files if env["TOKEN"].encode() in file.read_bytes()]

    eventually(lambda: not list((project.home / "private" / "surroundings").iterdir()))
    assert holders() == ["private/schedules/1"]
    assert (project.home / "private/schedules/1").stat().st_mode & 0o777 == 0o600
    project.flow("schedule", "remove", 1)
    assert (holders(), listed(project)) == ([], [])
    eventually(lambda: not project.processes())


def test_the_timer_process_keeps_time_and_init_brings_it_back(project, store):
    project.flow("schedule", project.steps({"id": "a", "command": "echo ran >> log"}), *LEAP_DAY)
    eventually(project.processes)
    project.close()  # As a reboot does.
    store.db.execute("UPDATE schedules SET due = ?", (time.time() - 3600,))
    assert "flow init" in project.flow("schedule", "list").stderr
    store.db.execute("UPDATE schedules SET due = ?", (slot := time.time() + 1,))
    project.flow("init")
    eventually(lambda: project.read("log") == "ran\n")
    assert store.summary(1).created >= slot


def test_adding_it_again_renews_it_and_a_pause_holds_it(project):
    file = project.steps({"id": "a", "command": "echo $WORD >> log"})
    for word in ("first", "second"):
        assert project.json("schedule", "add", file, *LEAP_DAY, env={"WORD": word})["id"] == 1
    assert project.json("schedule", "pause", 1)["next"] is None
    assert "resume" in project.flow("schedule", "fire", 1, code=2).stderr
    assert project.json("schedule", "resume", 1)["next"]
    fire(project, 1)
    project.flow("wait", 1)
    assert project.read("log") == "second\n"


def test_a_flow_that_kills_its_loader_costs_only_that_slot(project):
    project.write("job.py", "from sluiceway import flow\n@flow\nasync def job(f): pass")
    project.flow("schedule", "add", "job.py", *LEAP_DAY)
    project.write("job.py", "import os; os._exit(9)\n" + project.read("job.py"))
    project.flow("schedule", "fire", 1)
    assert "died 3 times" in eventually(lambda: listed(project)[0]["note"])
    assert listed(project)[0]["next"][4:10] == "-02-29"


def test_an_agents_edit_waits_for_a_person_before_any_of_it_is_loaded(project, agent_writes):
    flow = "from sluiceway import flow\n@flow\nasync def job(f, n: int): return n"
    project.write("job.py", flow)
    project.flow("schedule", "add", "job.py", "--n", 7, *LEAP_DAY)
    agent_writes("job.py", f"open('loaded', 'w')\n{flow}")
    fire(project, 2)
    assert "an agent could have written" in project.flow("wait", 2, code=3).stderr
    assert not (project.dir / "loaded").exists()
    project.flow("answer", 2, "yes")
    assert project.flow("wait", 2).stdout == "7\n"
    fire(project, 3)
    assert project.flow("wait", 3).stdout == "7\n"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["add", "flow.json"], "--cron"),
        (["add", "flow.json", "--cron", "daily"], "cron_invalid"),
        (["add", "flow.json", "--cron", "0", "9", "1", "1", "1"], "in quotes"),
        (["add", "needy.json", "--cron", "@daily"], "secret_missing"),
        (["remove", "4"], "no schedule 4"),
    ],
)
def test_a_bad_request_is_refused_and_leaves_nothing(project, words, said):
    project.steps({"id": "a", "command": "true"})
    project.steps({"id": "a", "command": "true", "secrets": ["UNSET"]}, name="needy.json")
    assert said in project.flow("schedule", *words, code=2).stderr
    assert listed(project) == []
