"""What `flow ui` lets in, and what it makes of large and missing things."""

import re
import sqlite3
from contextlib import closing

import psutil

from support.viewing import Site, ask, chain

LONG = """
    from sluiceway import flow

    def check(number):
        assert number != 7, "seven is wrong"

    @flow
    async def long(f):
        for number in range(650):
            try:
                await f.step(check, number, name=f"s{number}")
            except Exception:
                pass
"""


def test_only_the_printed_address_gets_in(project, site):
    project.flow("run", project.steps(ask("The secret plan?")), code=3)
    port = site.origin.rpartition(":")[2]
    listening = [it.laddr for it in psutil.Process(site.process.pid).net_connections() if it.status == "LISTEN"]
    assert listening == [("127.0.0.1", int(port))]
    intruders = [
        {"token": ""},
        {"token": "é" + site.token},
        {"headers": {"Host": f"example.com:{port}"}},
        {"headers": {"Host": f"127.0.0.1.example.com:{port}"}},
        {"headers": {"Origin": "https://example.com"}},
        {"headers": {"Origin": "http://127.0.0.1:1"}},
        {"headers": {"Origin": "null"}},
    ]
    for how in intruders:
        answers = [site.fetch(**how), site.fetch("runs/1", **how), site.fetch("runs/1/stop", {}, **how)]
        assert [(code, "secret plan" in text) for code, text in answers] == [(403, False)] * 3, how
    assert site.fetch("runs/1/stop")[0] == 405
    assert project.show()["phase"] == "needs_help"
    assert site.fetch("runs/1/stop", {}, {"Origin": site.origin})[0] == 204
    assert project.show()["phase"] == "stopped"
    assert "already in use" in project.flow("ui", "--port", port, code=2).stderr


def test_an_answer_fits_only_the_question_that_was_shown(project, site):
    def ticket():
        return re.search(r'name="ticket" value="(\w+)"', site.fetch("runs/1")[1])[1]

    project.flow("run", project.steps(ask("Delete the cache?")), code=3)
    shown = ticket()
    project.steps(ask("Delete the database?"))
    project.flow("resume", 1, code=3)
    code, text = site.fetch("runs/1/answer", {"ticket": shown, "choice": 0})
    assert (code, "no longer open" in text) == (409, True)
    assert site.fetch("runs/1/answer", {"ticket": ticket(), "choice": 2})[0] == 409
    assert project.show()["questions"]


def test_what_is_not_there_is_said_so(project, site):
    project.flow("run", project.steps({"id": "a", "command": "true"}))
    for run in (9, 10**30):
        code, text = site.fetch(f"runs/{run}")
        assert (code, f"There is no run {run}" in text) == (404, True)
    assert site.fetch("runs/1", step="gone")[0] == site.fetch(before="x")[0] == 200
    assert site.fetch("runs/1/delete", {})[0] == 404
    assert site.fetch("runs/1/resume", {"from": "--help"}) == (409, "Run 1 has no step `--help`. Expected one of: a.")
    assert "nothing to stop" in site.fetch("runs/1/stop", {})[1]


def test_a_damaged_run_hides_no_other(project, site):
    for question in ("First?", "Second?"):
        project.flow("run", project.steps(ask(question)), code=3)
    with closing(sqlite3.connect(project.home / "store.db")) as database, database:
        database.execute("UPDATE journal SET checksum = 0 WHERE position >> 32 = 1")
    assert "Second?" in site.fetch()[1]
    assert "Second?" in project.flow("top").stdout
    assert "journal of run 1 is damaged" in site.fetch("runs/1")[1]


def test_a_long_run_is_shown_a_part_at_a_time_and_its_failure_is_never_left_out(project, site):
    project.flow("run", project.write("long.py", LONG))
    first, last = site.fetch("runs/1")[1], site.fetch("runs/1", step="s649")[1]
    assert "seven is wrong" in first
    assert (first.count('class="step"'), last.count('class="step"')) == (100, 50)
    assert "601 to 650 of 650" in last
    assert "step=s7" in last
    report = project.flow("export", 1, "--html").stdout
    assert "seven is wrong" in report
    assert "500 of 650" in report


def test_each_attempt_shows_the_end_of_its_own_output(project, site):
    command = 'echo head$FLOW_ATTEMPT; seq 200000; echo tail$FLOW_ATTEMPT; [ "$FLOW_ATTEMPT" = 2 ]'
    project.flow("run", project.steps(*chain({"id": "loud", "command": command, "maxIterations": 2}, ask())), code=3)
    for text in (site.fetch("runs/1", step="loud")[1], project.flow("export", 1, "--html").stdout):
        outputs = re.findall(r'class="from-stdout">(.*?)</span>', text, re.DOTALL)
        assert [(len(output), output.split()[-1]) for output in outputs] == [(40_000, "tail1"), (40_000, "tail2")]
        assert text.count("Only the end is shown") == 2


def test_a_diff_that_is_cut_says_so_and_names_every_file(project, site, agent):
    edit = agent("edit", "seq 4000 > big; echo x > 'z é'; echo key > .env")
    project.write(".gitignore", ".env")
    project.flow("run", project.steps(*chain(edit, ask())), code=3)
    text = site.fetch("runs/1")[1]
    assert re.findall(r"<summary><code>(.*?)</code>", text) == ["big", "z é"]
    assert "1,001 more lines not shown" in text
    assert ".env (added)" in text
    assert "+key" not in text


def test_a_secret_in_a_diff_is_pointed_out_to_whoever_approves(project, agent):
    project.env["GITHUB_TOKEN"] = token = "ghp_madeUpForThisTest"
    project.flow("run", project.steps(*chain(agent("edit", f"echo {token} > config"), ask())), code=3)
    text = Site(project).fetch("runs/1")[1]
    assert "A secret was written" in text and token not in text


def test_the_report_says_what_was_approved(project):
    project.flow("run", project.steps(ask("Drop the old table?")), code=3)
    project.flow("answer", 1, "yes")
    project.flow("resume", 1)
    assert re.search(r"(?s)Drop the old table\?.*answered yes", project.flow("export", 1, "--html").stdout)
