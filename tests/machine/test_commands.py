"""Machines with no prompts, which need no agent."""

import json
from contextlib import closing

from sluiceway.store.runs import open_store
from support.project import alive, eventually


def visited(project):
    return [step["id"] for step in project.show()["steps"]]


def test_commands_and_gates_route_a_run_with_no_agent(project):
    project.write(
        "count.yaml",
        """
        flow:
          name: count-to-{{upTo}}
          args: {upTo: {help: How far}}
        add:
          start: true
          run: echo x >> tally; test $(wc -l < tally) -ge {{upTo}}
          transitions:
            - {verification: {type: exit_code}, go: all_done}
            - {wait: 1ms, go: add}
        all_done: {end: true, run: cp tally result}
        """,
    )
    project.flow("run", "count.yaml", "--up-to", 3)
    shown = project.show()
    assert project.read("result") == "x\n" * 3
    assert [shown[key] for key in ("flow", "phase", "end_state", "verdict", "args")] == [
        "count-to-3", "finished", "all_done", "success", {"upTo": "3"},
    ]  # fmt: skip
    assert visited(project) == ["add#1", "add#2/wait", "add#2", "add#3/wait", "add#3", "all_done#4"]
    assert shown["latest_event"]["kind"] == "finished"


def test_an_argument_stays_text_in_commands_and_gates(project):
    project.write(
        "m.yaml",
        """
        flow: {name: m, args: {text: }}
        a:
          start: true
          end: true
          run: printf %s "{{text}}" | tee out
          verification:
            - {type: subprocess_gate, command: "printf %s {{text}} | cmp - out"}
            - {type: regex_match, pattern: "^{{text}}$"}
            - {type: references_input, input_key: text}
        """,
    )
    text = "a'b\"c `touch x` $(touch x) {{text}} (.*"
    project.flow("run", "m.yaml", "--text", text)
    assert project.read("out") == text
    assert not (project.dir / "x").exists()


def test_a_failed_command_fails_the_run_and_an_edit_takes_over_where_it_is(project):
    machine = """
        flow: {name: m}
        a: {start: true, run: echo %s >> log, transitions: [{go: b}]}
        b: {run: %s, transitions: [{go: %s}]}
        %s: {end: true}
    """
    project.write("m.yaml", machine % ("a", "exit 9", "old", "old"))
    assert "exited 9" in project.flow("run", "m.yaml", code=1).stderr
    project.write("m.yaml", machine % ("edited", "echo b >> log", "new", "new"))
    project.flow("resume", 1)
    assert project.read("log") == "a\nb\n"
    assert project.show()["end_state"] == "new"
    project.flow("resume", 1)
    assert project.read("log") == "a\nb\n"


def test_a_run_whose_state_was_removed_waits_to_be_moved(project):
    project.write("m.yaml", "flow: {name: m}\ncheck: {start: true, end: true, run: exit 1}\n")
    project.flow("run", "m.yaml", code=1)
    project.write("m.yaml", "flow: {name: m}\nchecks: {start: true, end: true, run: echo ran >> log}\n")
    assert "Did you mean `checks`?" in project.flow("resume", 1, code=3).stderr
    for _ in range(2):  # The second move revives a finished run.
        project.flow("move", 1, "checks")
        project.flow("resume", 1)
    assert project.read("log") == "ran\nran\n"


def test_a_state_is_not_left_while_no_edge_is_open(project):
    project.write(
        "m.yaml",
        """
        flow: {name: m}
        a:
          start: true
          run: cat signal
          transitions: [{verification: {type: output_contains, value: green}, go: z}]
        z: {end: true}
        """,
    )
    project.write("signal", "red")
    assert "no transition's gates passed" in project.flow("run", "m.yaml", code=1).stderr
    project.write("signal", "green")
    project.flow("resume", 1)
    assert project.show()["end_state"] == "z"


def test_one_of_several_start_states_must_be_named(project):
    project.write("m.yaml", "flow: {name: m}\nleft: {start: true, end: true}\nright: {start: true, end: true}\n")
    assert "left, right" in project.flow("run", "m.yaml", code=2).stderr
    assert "Did you mean `right`?" in project.flow("run", "m.yaml", "rihgt", code=2).stderr
    project.flow("run", "m.yaml", "right")
    assert project.show()["end_state"] == "right"


def test_a_run_works_in_its_path(project):
    machine = "flow: {name: m, path: '{{to}}', args: {to: one}}\na: {start: true, end: true, run: 'echo {{path}} > at'}"
    project.write("flows/m.yaml", machine)
    assert "is not a folder" in project.flow("run", "flows/m.yaml", code=2).stderr
    home = project.dir.parent / "user"
    for folder, flags in ((project.dir / "one", ()), (home, ("--to", "~")), (project.dir / "two", ("--path", "two"))):
        folder.mkdir(exist_ok=True)
        project.flow("run", "flows/m.yaml", *flags)
        assert (folder / "at").read_text() == f"{folder}\n"


def test_max_visits_stops_a_loop_until_it_is_raised(project):
    machine = """
        flow: {name: m, maxVisits: %d}
        a: {start: true, run: echo a >> log, transitions: [{go: b}]}
        b: {maxVisits: 2, run: echo b >> log, transitions: [{go: a}]}
    """
    project.write("m.yaml", machine % 3)
    assert "the 3 visits that `maxVisits` allows" in project.flow("run", "m.yaml", code=1).stderr
    assert (project.read("log").split(), project.show()["verdict"]) == (list("aba"), "budget_exceeded")
    project.write("m.yaml", machine % 100)
    assert "`b` was not entered again" in project.flow("resume", 1, code=1).stderr
    assert project.read("log").split() == list("ababa")


def test_version_2_exits_with_its_own_code(project):
    project.write(
        "m.flow",
        """
        #!/usr/bin/env flow
        flow: {name: m, args: {code: {default: 0}}}
        a: {start: true, run: "exit {{code}}", transitions: [{verification: {type: exit_code}, go: good}, {go: bad}]}
        good: {exit: 0}
        bad: {exit: 42}
        """,
        executable=True,
    )
    project.run("./m.flow")
    assert json.loads(project.flow("--json", "m.flow", "--code", 1, code=42).stdout)["ok"] is False
    assert [project.show(run)["end_state"] for run in (1, 2)] == ["good", "bad"]


def test_a_wait_parks_the_run_and_keeps_its_deadline_until_woken(project):
    project.write("m.yaml", "flow: {name: m}\na: {start: true, transitions: [{go: z, wait: 1d}]}\nz: {end: true}\n")
    assert project.flow("start", "m.yaml").stdout == "started agent #1 in state 'a'\n"
    ready_at = eventually(lambda: project.show()["ready_at"])
    assert [project.show()[key] for key in ("state", "phase", "end_state")] == ["z", "waiting", None]
    project.flow("pause", 1)
    project.flow("resume", 1)
    assert eventually(lambda: project.show()["ready_at"]) == ready_at
    project.flow("wake", 1)
    project.flow("wait", 1)
    assert project.show()["end_state"] == "z"


def test_a_runner_reads_only_the_last_visits_of_a_long_life(project):
    machine = """
        flow: {name: m, maxVisits: %d}
        serve: {start: true, run: sleep 600 & echo $! > pid, transitions: [{go: spin}]}
        spin: {transitions: [{go: %s}]}
        nap: {wait: 1d, transitions: [{go: nap}]}
    """
    project.write("m.yaml", machine % (250, "spin"))
    project.flow("run", "m.yaml", code=1)
    project.write("m.yaml", machine % (320, "spin"))
    assert project.json("resume", 1, code=1)["completedSteps"] == 320
    assert visited(project) == ["serve#1", *(f"spin#{visit}" for visit in range(2, 321))]
    with closing(open_store(project.home)) as store:
        assert list(store.recent(1).steps) == [f"spin#{visit}" for visit in range(300, 321)]

    project.write("m.yaml", machine % (400, "nap"))
    runner = project.spawn("resume", 1)
    eventually(lambda: project.show()["phase"] == "waiting")
    assert alive(project.read("pid"))
    project.flow("stop", 1)
    runner.wait(60)
    assert not alive(project.read("pid"))


def test_a_move_abandons_the_wait_and_an_edit_may_add_arguments_with_defaults(project):
    machine = """
        flow: {name: m, args: {%s}}
        a: {start: true, wait: 1d, transitions: [{go: z}]}
        z: {end: true, run: "echo %s > out"}
    """
    project.write("m.yaml", machine % ("", "old"))
    project.flow("start", "m.yaml")
    eventually(lambda: project.show()["ready_at"])
    project.flow("move", 1, "z")
    project.write("m.yaml", machine % ("word: ", "{{word}}"))
    project.flow("resume", 1)
    assert "needs --word" in project.flow("wait", 1, code=3).stderr
    project.write("m.yaml", machine % ("word: new", "{{word}}"))
    project.flow("resume", 1)
    project.flow("wait", 1)
    assert (project.read("out"), visited(project)) == ("new\n", ["z#2"])
