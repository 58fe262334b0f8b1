"""What is wrong with a file alone is refused, or warned of, at its line."""

import json
import textwrap
from pathlib import Path

import pytest

from sluiceway.forms.load import load
from sluiceway.forms.program import Source
from sluiceway.forms.project import read_config
from sluiceway.kernel.errors import Refusal
from sluiceway.steps.config import Config, McpServer

FIRST = "  - {id: a, type: deterministic, command: 'true'}"
SHELL = "id: b\ntype: deterministic\ncommand: 'true'\n"
AGENT = "id: b\ntype: agent\ninstruction: go\n"


def program(text, name="f.yaml"):
    return load(Source(Path(name), text))


def with_step(step, header=""):
    return f"version: 0.1.0\n{header}\nsteps:\n{FIRST}\n  - {textwrap.indent(step, '    ').lstrip()}\n"


def assert_refused(text, kind, words):
    """The line that ends with `#!` is the one at fault."""
    with pytest.raises(Refusal) as raised:
        program(text)
    [fault] = raised.value.diagnostics
    marked = next(number for number, line in enumerate(text.split("\n"), 1) if line.endswith("#!"))
    assert (fault.kind, fault.file, fault.line) == (kind, "f.yaml", marked)
    assert words in fault.message


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (SHELL + "verfication: {type: exit_code} #!", "Did you mean `verification`?"),
        (AGENT + "mod: yolo #!", "Did you mean `mode`?"),
        (AGENT + "mode: readonly #!", "Did you mean `read-only`?"),
        (SHELL + "command: 'false' #!", "`command` is repeated"),
        (SHELL + "dependsOn: [a]\ndepends_on: [a] #!", "the same key"),
        (SHELL + "max_iterations: 0 #!", "at least 1"),
        (SHELL + "maxIterations: true #!", "a whole number"),
        (SHELL + "timeoutMs: 5m #!", "a whole number"),
        (SHELL + "lease_ms: 900001 #!", "at most 900,000"),
        (SHELL + "secrets: [A-B] #!", "must match"),
        (SHELL + "dependsOn:\n- a\n- aa #!", "no step `aa`. Did you mean `a`?"),
        (SHELL + "dependsOn: [b] #!", "cycle: b -> b"),
        (SHELL + "input:\n  x: {step: z} #!", "no step `z`"),
        (SHELL + "input:\n  x: {step: a, pth: [0]} #!", "Did you mean `path`?"),
        (SHELL + "cwd: ../up #!", "inside the run's folder"),
        (AGENT + "cwd: /tmp #!", "inside the run's folder"),
        (AGENT + "agent: nobody #!", "`agents` has no `nobody`"),
        (AGENT + "permissions:\n  fileGlob: [a] #!", "Did you mean `fileGlobs`?"),
        (AGENT + "output: {type: object} #!\nverification: {type: output_contains, value: x}", "not both"),
        (AGENT + "output: {type: objekt} #!", "not a valid JSON Schema"),
        (AGENT + "output: {$ref: '#'} #!", "for ever"),
        (AGENT + "verification: {type: exit_code} #!", "only steps of type deterministic"),
        (SHELL + "verification: {type: exit_code, expect: 1} #!", "must be 0"),
        (SHELL + "verification: {type: artifact_exists, path: x} #!", "only steps of type agent"),
        (AGENT + "verification: {type: artifact_exists, path: ../x} #!", "relative"),
        (SHELL + "verification: {type: references_input, input_key: x} #!", "`input` has no `x`"),
        (SHELL + "verification: {type: steps_green, ids: [z]} #!", "no step `z`"),
        (SHELL + "verification:\n- {type: exit_code}\n- pytest #!", "a gate is a mapping"),
        (SHELL + "verification:\n  type: subprocess_gate\n  command: echo `{{steps.a.output}}` #!", "backticks"),
        ("id: a #!\ntype: llm\nprompt: x", "the step on line 4 has the id `a` too"),
        ("id: b\ntype: shell #!\ncommand: x", "deterministic"),
        ("id: b #!\ncommand: x", "needs `type: deterministic`"),
        ("run: make #!", "Write `type: deterministic`"),
        ("id: b #!", "a step needs a `type`"),
        ("id: b #!\ntype: llm", "needs `prompt`"),
        ("id: b\ntype: llm\nprompt: '{{steps.z.output}}' #!", "no step `z`"),
        ('id: b\ntype: deterministic\ncommand: "a\\0" #!', "NUL"),
        ("id: b\ntype: deterministic\ncommand: echo $(({{steps.a.output}})) #!", "input: {value: {step: a}}"),
        ("id: b\ntype: human\nquestion: q\nchoices: [a, A] #!", "must differ"),
        ("id: b\nslak: {post: {}} #!", "Did you mean `slack`?"),
        ("id: b\nslack:\n  post:\n    channel: x\n    text: y\n    txet: z #!", "no argument `txet`"),
        ("id: b\nslack: {post: {}, dm: {}} #!", "exactly one verb"),
        ("id: b\nmcp: {s: {t: {q: {step: z}}}} #!", "no step `z`"),
        ("just text #!", "a step is a mapping"),
    ],
)
def test_a_faulty_step_is_refused(step, words):
    assert_refused(with_step(step), "invalid_spec", words)


@pytest.mark.parametrize(
    ("gate", "kind", "words"),
    [
        ("type: regex #!", "unknown_gate_kind", "regex_match"),
        ("type: regex_match\n  pattern: (?=x) #!", "gate_pattern_invalid", "RE2"),
        ("type: word_count_bounds\n  min: 3 #!\n  max: 2", "gate_bound_invalid", "min <= max"),
        ("type: subprocess_gate\n  command: '' #!", "gate_command_missing", "`command`"),
    ],
)
def test_a_gate_that_cannot_work_is_refused_by_kind(gate, kind, words):
    assert_refused(with_step(f"{SHELL}verification:\n  {gate}"), kind, words)


@pytest.mark.parametrize(
    ("header", "kind", "words"),
    [
        ("budjet: $1/run #!", "invalid_spec", "Did you mean `budget`?"),
        ("budget: 5 dollars #!", "budget_syntax_invalid", "$5/run"),
        ("agents: {x: {cli: claude}} #!", "invalid_spec", "needs `model`"),
        ("args:\n  jobId:\n  job_id: #!", "invalid_spec", "both give --job-id"),
        ("args: {a-b: 1} #!", "invalid_spec", "letters, digits"),
        ("triggers:\n- {id: t, executor: e}\n- {id: t, executor: e} #!", "invalid_spec", "Rename"),
        ("triggers:\n- {id: t, executor: e, dedupeKeyTemplate: '{{x}}'} #!", "invalid_spec", "{{event.type}}"),
        ("communication: {links: []} #!", "unsupported_feature", "`communication`"),
        ("workspace: 'm/p: readonly' #!", "unsupported_feature", "relayfile"),
        ("tools: {fs: 'm/p: readonly'} #!", "unsupported_feature", "relayfile"),
    ],
)
def test_a_faulty_header_is_refused(header, kind, words):
    assert_refused(with_step(SHELL, header), kind, words)


@pytest.mark.parametrize(
    ("step", "name"), [(AGENT + "transport: relay #!", "relay"), ("id: b\nlinear: {comment: {}} #!", "`linear`")]
)
def test_what_does_not_run_here_is_refused_by_name(step, name):
    assert_refused(with_step(step), "unsupported_feature", name)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("#!", "this is no flow"),
        ("version: 0.1.0\nsteps: [] #!", "must not be empty"),
        (f"version: 1.0 #!\nsteps:\n{FIRST}", "must be 0.1.0"),
        (f"steps: #!\n{FIRST}", "needs `version`"),
    ],
)
def test_a_file_needs_a_version_and_steps(text, words):
    assert_refused(text, "invalid_spec", words)


def test_a_cycle_is_found_through_every_kind_of_dependency():
    text = """version: 0.1.0\nsteps:
    - {id: a, type: llm, prompt: "{{steps.c.output}}"} #!
    - {id: b, type: deterministic, command: x, input: {x: {step: a}}}
    - {id: c, type: deterministic, command: x, verification: {type: steps_green, ids: [b]}}"""
    assert_refused(text, "invalid_spec", "a -> c -> b -> a")


def test_faults_in_several_steps_are_reported_together_up_to_a_limit():
    steps = [{"id": f"s{n}", "type": "llm", "prompt": "x", "dependsOn": ["gone"]} for n in range(500)]
    with pytest.raises(Refusal) as raised:
        program(json.dumps({"version": "0.1.0", "steps": steps}), "f.json")
    assert [fault.step for fault in raised.value.diagnostics] == [f"s{n}" for n in range(20)]


@pytest.mark.parametrize(
    ("step", "header", "kind"),
    [
        (AGENT + "output: {} #!", "", "vacuous_gate"),
        (SHELL + "verification: {type: json_schema, schema: true} #!", "", "vacuous_gate"),
        (SHELL + "verification: {type: output_contains, value: ''} #!", "", "vacuous_gate"),
        (AGENT + "verification: {type: artifact_exists, path: node_modules/x} #!", "", "gate_path_unscanned"),
        (SHELL, "args: {ticket: T-1} #!", "unused_argument"),
        ("id: b #1\ntype: llm\nprompt: Fix issue #12 #!", "", "text_cut_short"),
        ("id: b\ntype: llm\nprompt: '{{ticket}} {{tiket}} {{other}}' #!", "args: {ticket: }", "placeholder_unfilled"),
        ("id: b\ntype: llm\nprompt: '{{steps.a}}' #!", "", "placeholder_unfilled"),
        ("id: b\ntype: llm\nprompt: '{{steps.gone.stdout}}' #!", "", "placeholder_unfilled"),
        ("id: b\ntype: llm\nprompt: '{{x}} {{ args.x }}' #!", "args: {x: }", "placeholder_unfilled"),
        (AGENT + "output: {risky: boolean} #!", "", "vacuous_gate"),
    ],
)
def test_a_likely_mistake_is_warned_of(step, header, kind):
    text = with_step(step, header)
    [warning] = program(text).warnings
    assert (warning.kind, warning.severity) == (kind, "warning")
    assert text.split("\n")[warning.line - 1].endswith("#!")


def test_both_spellings_give_one_plan_and_users_own_keys_are_left_alone():
    usual = program("""version: 0.1.0\nbudget: {maxDollars: "1.5"}
triggers: [{id: t, executor: e, eventType: push, pattern: {event_type: x}}]\nsteps:
    - {id: a, type: deterministic, command: x, timeoutMs: 5, onNonZero: record}
    - id: b
      type: agent
      instruction: go
      dependsOn: [a]
      input: {max_tokens: {step: a}}
      permissions: {fileGlobs: [x]}
      verification: [{type: output_contains, value: "1.10"}, {type: json_schema, schema: {required: [depends_on]}}]""")
    compiled = program("""version: 0.1.0\nbudget: {max_dollars: "1.5"}
triggers: [{id: t, executor: e, event_type: push, pattern: {event_type: x}}]\nsteps:
    - {id: a, type: deterministic, command: x, timeout_ms: 5, on_non_zero: record, depends_on: [], verification: {}}
    - id: b
      type: agent
      instruction: go
      depends_on: [a]
      input: {max_tokens: {step: a}}
      permissions: {file_globs: [x]}
      verification: {output_contains: 1.10, json_schema: {required: [depends_on]}}""")
    assert compiled.budget.dollars == 1.5
    assert (compiled.triggers[0].event_type, compiled.triggers[0].pattern) == ("push", {"event_type": "x"})
    for one, other in zip(usual.plan.entries.values(), compiled.plan.entries.values(), strict=True):
        one.spec.verification = other.spec.verification = None
        assert one == other


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ('{\n"modles": []}', 2, "Did you mean `models`?"),
        ('{\n"cli": "x",\n}', 2, "not valid JSON"),
        ('{\n"plugins": ["x"]}', 2, "`plugins` do not run here"),
        ('{"mcp": {\n"s": {}}}', 2, "a `command` or a `url`"),
        ("[]", 1, "must be a mapping"),
    ],
)
def test_a_faulty_flows_json_is_refused(text, line, words):
    with pytest.raises(Refusal) as raised:
        read_config(Source(Path("f.yaml"), "", None, Path("flows.json"), text))
    [fault] = raised.value.diagnostics
    assert (fault.kind, fault.file, fault.line) == ("config_invalid", "flows.json", line)
    assert words in fault.message


def test_a_servers_variables_are_secrets_by_their_names():
    secret = ["API_KEY", "GITHUB_PAT", "DATABASE_URL", "SENTRY_DSN", "DB_PASS", "SLACK_WEBHOOK"]
    assert Config(mcp={"s": McpServer("serve", env=[*secret, "PATH", "PWD", "API_URL"])}).credentials == secret
