import random
import textwrap
from pathlib import Path

import pytest

from sluiceway.forms.documents import parse
from sluiceway.forms.load import load, read_source
from sluiceway.forms.machine.reading import Reader
from sluiceway.forms.program import Source
from sluiceway.kernel.errors import Refusal

EXAMPLE = Path(__file__).parents[2] / "examples" / "watch.yaml"
HEADER = "flow: {name: t}\n"
START = "a: {start: true, transitions: [{go: z}]}\n"
END = "z: {end: true}\n"
V2_START = "a: {start: true, prompt: Go., transitions: [{go: z}]}\n"


def read(text, name="t.yaml"):
    return load(Source(Path(name), textwrap.dedent(text).lstrip("\n")))


def faults(text, name="t.yaml"):
    with pytest.raises(Refusal) as refused:
        read(text, name)
    return [(fault.line, fault.message) for fault in refused.value.diagnostics]


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("flow: {description: x}\n" + START + END, 1, "needs `name`"),
        ("flow:\n" + START + END, 1, "must be a mapping"),
        (HEADER, 1, "no states"),
        (HEADER + "version: 1\n" + START + END, 2, "belongs in the header"),
        (HEADER + "a: {transitions: [{go: z}]}\n" + END, 2, "no state has `start: true`"),
        (HEADER + START + END + END, 4, "`z` is repeated"),
        (HEADER + START + "z:\n  end: true\n  promt: Hi\n", 5, "Did you mean `prompt`?"),
        (HEADER + START + "z:\n  end: true\n  verfication: {}\n", 5, "Did you mean `verification`?"),
        ("flow:\n  name: t\n  mode: yollo\n" + START + END, 3, "Did you mean `yolo`?"),
        ("flow:\n  name: t\n  thinking: lots\n" + START + END, 3, "xhigh"),
        ("flow:\n  name: t\n  fast: quick\n" + START + END, 3, "true or false"),
        ("flow:\n  name: t\n  budget: five\n" + START + END, 3, "not a budget"),
        ("flow:\n  name: t\n  maxVisits: 0\n" + START + END, 3, "at least 1"),
        (HEADER + "a:\n  start: true\n  transitions:\n    - go: ovr\nover: {end: true}\n", 5, "Did you mean `over`?"),
        (HEADER + "a:\n  start: true\n  transitions:\n    - if: x\n" + END, 5, "needs `go`"),
        (HEADER + "a:\n  start: true\n  transitions:\n    - go: z\n    - {if: x, go: a}\n" + END, 5, "comes last"),
        ("flow: {name: t, args: {help: x}}\n" + START + END, 1, "--help is built in"),
        (HEADER + "a: {start: true}\n", 2, "leads nowhere"),
        (HEADER + "a: {start: true, end: true, transitions: [{go: a}]}\n", 2, "has no `transitions`"),
        (HEADER + START + "z: {end: true, prompt: '{{who}}'}\n", 3, "{{who}} is not declared"),
        (HEADER + START + "z: {end: true, prompt: x, run: y}\n", 3, "two states"),
        (HEADER + START + "z: {end: true, exit: 0}\n", 3, "belongs to version 2"),
        (HEADER + START + "z: {end: true, run: 'eval {{path}}'}\n", 3, "in code that `eval` would run"),
        (HEADER + START + "z: {end: true, prompt: x, verification: {type: exit_code}}\n", 3, "judges a `run` state"),
        (HEADER + START + "z: {end: true, verification: {type: artifact_exists, path: x}}\n", 3, "an agent's work"),
        (HEADER + START + "z: {end: true, verification: {type: steps_green, ids: [a]}}\n", 3, "for step files"),
        *(
            (HEADER + START + f"z:\n  end: true\n  wait: {wait}\n", 5, f"`{wait}`")
            for wait in ("30", "1.5h", "5 minutes", "-1s", "m")
        ),
        *(
            (HEADER + START + END + f"{name}: {{end: true}}\n", 4, "cannot name a state")
            for name in ("stopped", "interaction", "needs-help", "needs_help", "keep_working", "wait-for-child")
        ),
    ],
)
def test_a_fault_is_refused_with_its_line(text, line, words):
    ((found_line, message),) = faults(text)
    assert (found_line, words in message) == (line, True), message


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("flow: {name: t, version: 1}\n" + V2_START + "z: {exit: 0}\n", 1, "`version` is 2"),
        (HEADER + V2_START + END, 3, "Write `exit: 0`"),
        (HEADER + V2_START + "z: {exit: 64}\n", 3, "at most 63"),
        (HEADER + START + "z: {exit: 0}\n", 2, "needs a `prompt`"),
        (HEADER + V2_START + "z: {exit: 0, start: true}\n", 3, "one start state"),
        (HEADER + V2_START.replace("go: z", "go: a") + "z: {exit: 0}\n", 2, "no path leads"),
        (HEADER + V2_START + "z: {exit: 0}\nfinish: {exit: 1}\n", 4, "cannot name a state"),
        ("flow: {name: t, args: {x: 1}}\n" + V2_START + "z: {exit: 0}\n", 1, "is a mapping"),
        (V2_START, 1, "begins with a header"),
    ],
)
def test_version_2_has_its_own_rules(text, line, words):
    ((found_line, message),) = faults(text, "t.flow")
    assert (found_line, words in message) == (line, True), message


def test_all_faults_are_reported_at_once():
    text = HEADER + "a: {start: true, wait: soon, transitions: [{go: y}]}\nz: {prompt: '{{x}}'}\n"
    assert [line for line, _ in faults(text)] == [2, 2, 3, 3]


def test_doubtful_things_are_warnings():
    program = read("flow: {name: t, version: 3, args: {x: 1}}\n" + START + END + "y: {end: true, prompt: '{{path}}'}\n")
    assert {(warning.kind, warning.line) for warning in program.warnings} == {
        ("unknown_version", 1),
        ("unused_argument", 1),
        ("unreachable_state", 4),
        ("path_argument", 4),
    }


def test_a_loop_that_does_nothing_is_warned_of():
    loop = HEADER + START + "z: {transitions: [{go: a%s}]}\n"
    assert [warning.kind for warning in read(loop % "").warnings] == ["idle_loop"]
    assert not read(loop % ", wait: 1m").warnings


def test_a_damaged_file_loads_or_is_refused_with_a_line():
    lines, chance, refused = EXAMPLE.read_text().splitlines(), random.Random(6), 0
    values = ["", "[]", "{}", "[1]", "true", "-1", "1e9", "'{{x}}'", "'{{gap}}'", "poll", "{go: poll}", "[{go: }]"]
    for _ in range(500):
        damaged = lines.copy()
        for at in chance.sample(range(len(lines)), 2):
            key = lines[at].partition(":")[0]
            damaged[at] = chance.choice(["", chance.choice(lines), *(f"{key}: {value}" for value in values)])
        try:
            read("\n".join(damaged), chance.choice(["t.yaml", "t.yaml", "t.flow"])).outline()
        except Refusal as refusal:
            refused += 1
            assert all(fault.line for fault in refusal.diagnostics)
    assert 0 < refused < 500


def test_line_ends_and_a_byte_order_mark_change_nothing(tmp_path):
    (saved := tmp_path / "watch.yaml").write_text(EXAMPLE.read_text(), encoding="utf-8-sig", newline="\r\n")
    clean, windows = (Reader(parse(read_source(path).text, path)).machine for path in (EXAMPLE, saved))
    assert clean == windows


def test_what_version_1_allows_still_loads():
    program = read("""
        flow: {name: t, version: 2, mode: yolo, fast: yes, args: {gap: 1H 30m, jobId: {help: The job}, n: ~}}
        on: {start: yes, wait: "{{ gap }}", prompt: "{{jobId}} {{n}} {{.Go}} ${{ a.b }}", transitions: [{go: finish}]}
        finish: {start: true, transitions: [{if: no, go: 404}, {go: on}]}
        404: {end: false, transitions: [{go: on}]}
    """)
    assert (program.states, program.starts, program.end_states) == (["on", "finish", "404"], ["on", "finish"], [])
    assert [(param.flag, param.required) for param in program.arguments] == [
        ("--gap", False),
        ("--job-id", True),
        ("--n", True),
    ]


def test_version_2_is_told_by_its_suffix_or_its_header():
    states = V2_START + "z: {exit: 7}\n"
    assert read("#!/usr/bin/env flow\n" + HEADER + states, "t.flow").exits == {"z": 7}
    assert read("flow: {name: t, version: 2}\n" + states).exits == {"z": 7}


def test_a_wait_that_an_argument_spoils_is_refused_at_the_start():
    program = read("flow: {name: t, args: {gap: 5m}}\n" + START + "z:\n  end: true\n  wait: '{{gap}}'\n")
    assert program.bind({}, None) == {"gap": "5m"}
    with pytest.raises(Refusal, match=r"t.yaml:5 .*`soon` is not a duration"):
        program.bind({"gap": "soon"}, None)


def test_the_outline_has_every_state_and_edge():
    program = load(read_source(EXAMPLE))
    outline = program.outline()
    assert not program.warnings
    assert outline.nodes == {"poll": "shell", "mend": "agent", "push": "shell", "green": "end", "blocked": "end"}
    assert ("poll", "poll", "wait {{gap}}") in outline.edges
    assert len(outline.edges) == 6


@pytest.mark.parametrize(
    ("name", "ending", "edge", "seconds"),
    [
        ("t.yaml", "end: true", ", wait: 1m 30S", 90),
        ("t.yaml", "end: true", ", wait: 0s", 0),
        ("t.yaml", "end: true", "", 3600),
        ("t.flow", "exit: 0", ", wait: 1m 30S", 3690),
    ],
)
def test_an_edges_wait_replaces_the_states_in_version_1_and_adds_to_it_in_2(name, ending, edge, seconds):
    text = HEADER + V2_START.replace("go: z", f"go: z{edge}") + f"z: {{{ending}, wait: 1h}}\n"
    machine = Reader(parse(text, Path(name))).machine
    assert machine.delay(machine.states["a"].edges[0], machine.states["z"], {}) == seconds
