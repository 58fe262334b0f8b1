# An agent behind a test gate. Run it from the top of your repository:
#   flow run examples/fix.yaml --task "Make the date parser accept ISO weeks" --test "pytest -q"
# The runner, not the agent, runs the tests. If they fail, the agent is shown why and tries again.
version: 0.1.0
name: fix
description: Have an agent make a change, and accept it only when the tests pass.
cli: claude
budget: $5/run

args:
  task: {help: What to fix or build}
  test: {help: The shell command that must pass, default: python3 -m pytest -q}

steps:
  - id: before
    type: deterministic
    command: &test test={{test}}; sh -c "$test" 2>&1
    onNonZero: record

  - id: edit
    type: agent
    instruction: |
      {{task}}

      Your work is accepted when `{{test}}` passes. Do not weaken, skip or delete tests.
      It now exits {{steps.before.output.exit_code}}, and its output ends:

      {{steps.before.output.stdout_tail}}
    maxIterations: 3
    verification:
      - {type: subprocess_gate, command: *test}
      # Tests that passed all along prove nothing if no file changed.
      - {type: regex_match, in_output_at: [artifacts], pattern: '^\["'}

  - id: summary
    type: deterministic
    command: printf '%s\n\nChanged %s\n' {{steps.edit.output}} {{steps.edit.output.artifacts}}
