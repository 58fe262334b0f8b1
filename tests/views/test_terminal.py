"""`flow run` and `flow top` in a real terminal, and shell completion."""

import re

import pytest

from support.project import eventually
from support.viewing import ask, chain, held

COLOUR = re.compile(r"\x1b\[[\d;]*[1-9][\d;]*m")
ESCAPES = r"printf '\033]2;hijacked\007\033[2J[bold]last[/] line\n'"


def lines(screen):
    return [line for line in screen.splitlines() if line]


def test_progress_shows_what_is_under_way_and_then_makes_room_for_the_question(project, terminal, agent):
    gate = {"type": "subprocess_gate", "command": f'[ "$FLOW_ATTEMPT" = 2 ] || exit 1\n{held("../go", ESCAPES)}'}
    steps = chain(agent("edit", "", verification=gate, maxIterations=2), ask(), {"id": "ship", "command": "echo out"})
    terminal.open(f"flow run {project.steps(*steps, budget={'tokens': 5000})} > ../result")
    terminal.shows(
        "attempt 2, subprocess_gate failed  gate: [bold]last[/] line", "0 of 3 steps", "2,000 of 5,000 tokens"
    )
    assert COLOUR.search(terminal.text("-e"))
    assert "hijacked" not in terminal.tmux("display", "-p", "#{pane_title}")

    project.write("../go", "")
    assert "of 3 steps" not in terminal.shows("Ship it?", "[yes/no")
    terminal.type("yes", "Enter")
    words = [line.split()[:2] for line in lines(terminal.shows("succeeded"))[1:8]]
    assert [" ".join(pair) for pair in words] == [
        "run 1:", "↻ edit", "✓ edit", "Ship it?", "[yes/no, or", "✓ ask", "✓ ship",
    ]  # fmt: skip
    terminal.shows("\n>")
    assert project.read("../result") == "out\n"


def test_what_a_flows_python_prints_is_neither_lost_nor_mixed_with_progress(project, terminal):
    script = f"""
        import os, sys
        from sluiceway import Flow, task

        @task
        def chatty():
            os.system({held("one")!r})
            print("a\\nb\\n[/bold]c")
            print("part", end="", file=sys.stderr, flush=True)
            os.system({held("two")!r})
            os.system("echo ial")

        Flow(chatty).run()
    """
    terminal.open(f"flow run {project.write('chatty.py', script).name}")
    terminal.shows("0 of 1 step")
    project.write("one", "")
    terminal.shows("part", "0 of 1 step")
    project.write("two", "")
    screen = terminal.shows("succeeded")
    assert "\na\nb\n[/bold]c\npartial\n" in screen
    assert "0 of 1 step" not in screen


def test_a_narrow_terminal_with_no_colour_is_left_clean_by_ctrl_c(project, terminal):
    child = project.steps({"id": "nap" * 9, "command": held("never", "printf %0200d 0")}, name="child.json")
    terminal.open(f"flow run {project.steps({'id': 'sub', 'type': 'dispatch', 'flow': child})}", 32, NO_COLOR="1")
    footer = lines(terminal.shows("000…"))[2:]
    assert [line[4:].split()[:1] for line in footer[:1]] == [["sub"]]
    assert len(footer) == 3
    assert not COLOUR.search(terminal.text("-e"))
    terminal.type("C-c")
    assert "000" not in terminal.shows("flow resume 1")


def test_a_dumb_terminal_gets_plain_lines(project, terminal):
    terminal.open(f"TERM=dumb flow run {project.steps({'id': 'a', 'command': 'true'})}")
    terminal.shows("start   a", "ok      a")


@pytest.mark.parametrize("width", [40, 110])
def test_top_follows_runs_and_gives_the_terminal_back(project, terminal, width):
    project.flow("start", project.steps({"id": "work", "command": held("go", ESCAPES)}, name="busy.json"))
    project.flow("run", project.steps(ask(), name="asking.json"), code=3)
    terminal.open("flow top; echo left $?; stty -a | grep -o ' echo '", width)
    screen = terminal.shows("[bold]last[/] line", "Ship it?", "flow answer 2 ask yes|no")
    assert screen.index("NEEDS YOU") < screen.index("#2 asking") < screen.index("IN PROGRESS") < screen.index("#1 busy")
    project.write("go", "")
    terminal.shows("ENDED LATELY\n✓ #1 busy")
    terminal.type("q")
    assert "NEEDS YOU" not in terminal.shows("left 0\n echo")


def test_top_prints_one_look_into_a_pipe(project):
    assert "Nothing is running" in project.flow("top").stdout
    project.flow("run", project.steps(ask("Ship\x1b[2J it?"), name="asking.json"), code=3)
    project.flow("run", project.steps({"id": "a", "command": "false"}, name="failing.json"), code=1)
    assert re.search(r"#1 asking +needs you.*Ship it\?.*#2 failing +failed", project.flow("top").stdout, re.DOTALL)
    for words, ids in (
        (["top", "--recent", "0s"], [1]),
        (["top", "failing"], [2]),
        (["list", "--top"], [1, 2]),
        (["show", 2, "--top"], [2]),
    ):
        assert [run["id"] for run in project.json(*words)["runs"]] == ids


def test_tab_completes_commands_flows_runs_and_steps(project, terminal):
    project.flow("run", project.steps({"id": "compile", "command": "true"}, name="nightly.json"))
    project.write("n$(touch owned).yaml", "")
    terminal.open('eval "$(flow completion bash)"; echo ready$?')
    terminal.shows("ready0")
    for typed, completed in (
        ("flow vali", "flow validate"),
        ("flow run n", "flow run nightly.json"),
        ("flow stop ", "flow stop 1"),
        ("flow resume 1 --from ", "flow resume 1 --from compile"),
    ):
        terminal.type("C-u", typed, "Tab")
        terminal.shows(completed)


def test_quick_commands_load_none_of_the_views_libraries(project):
    flow = project.steps({"id": "a", "command": "true"})
    for words in (["run", flow], ["show", 1], ["list"], ["graph", 1]):
        imported = project.flow(*words, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
        assert re.search(r"\| +click\n", imported)
        assert not re.search(r"\| +(rich|jinja2|starlette|fast_sugiyama|opentelemetry)\n", imported)


def test_a_pipe_is_told_once_that_a_step_which_waits_has_started(project):
    project.write("nap.py", "from sluiceway import flow\n@flow\nasync def nap(f): await f.sleep('0.2s')")
    said = project.flow("run", "nap.py").stderr
    assert said.count("start   sleep") == 1 and "  ok      sleep\n" in said


def test_top_and_the_page_say_what_went_wrong(project, site):
    project.write("job.py", "from sluiceway import flow\n@flow\nasync def job(f): raise KeyError('colour')")
    project.flow("run", "job.py", code=1)
    project.flow("run", project.steps({"id": "lint", "command": "echo F; seq 50; echo 2 failed; exit 4"}), code=1)
    killed = project.spawn("run", project.steps({"id": "a", "command": held("go", "touch began")}))
    eventually((project.dir / "began").exists)
    killed.kill()
    killed.wait()
    project.flow("schedule", "add", "job.py", "--cron", "0 0 29 2 *")
    project.write("job.py", "def (")
    project.flow("schedule", "fire", 1)
    eventually(lambda: project.json("top")["notices"])
    for text in (project.flow("top").stdout, site.fetch()[1]):
        for said in ("KeyError: ", "lint: gate exit_code failed: exited 4: F … 2 failed", "died: flow resume 3"):
            assert said in text
        assert "schedule 1, job: no run at" in text


def test_a_failure_that_is_replayed_does_not_read_as_a_success(project):
    project.write(
        "job.py",
        """
        from sluiceway import StepFailed, flow

        @flow
        async def job(f):
            try:
                await f.run("false", name="probe")
            except StepFailed:
                await f.run("true", name="mend")
            await f.human("Go on?")
        """,
    )
    project.flow("run", "job.py", code=3)
    said = project.flow("resume", 1, code=3).stderr
    assert re.search(r"failed  probe .*: as before\n  reused  mend\n", said)
