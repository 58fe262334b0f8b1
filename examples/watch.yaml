# Watches a pull request's checks, has an agent mend them when they fail, and ends when they pass.
#
#   flow start examples/watch.yaml --pr 42
#
# Polling costs no model turn: only `mend` uses the agent. It needs the GitHub CLI, and the branch checked out.
flow:
  name: watch-pr-{{pr}}
  description: Keep a pull request's checks green.
  budget: $5/run
  maxVisits: 500
  args:
    pr: {help: The pull request's number}
    test: {help: The make target that runs the tests here, default: test}
    gap: {help: How long to wait between looks, default: 5m}

poll:
  start: true
  run: gh pr checks {{pr}} --json bucket --jq '.[].bucket'
  transitions:
    - verification: {type: regex_match, pattern: ^(fail|cancel)$, flags: m}
      go: mend
    - verification: {type: regex_match, pattern: '\A((pass|skipping)\n)+\z'}
      go: green
    - wait: "{{gap}}"
      go: poll

mend:
  maxVisits: 3
  prompt: |
    Checks have failed on pull request {{pr}}. Read their logs with `gh`, find the cause and fix it.
    Note in the scratchpad what you tried, so that a later visit does not try it again.
  transitions:
    - if: you have fixed it
      verification: {type: subprocess_gate, command: "make {{test}}"}
      go: push
    - if: the failure is not this pull request's doing
      go: blocked

push:
  run: git add --all && git commit --message "Fix the failing checks" && git push
  transitions:
    - wait: "{{gap}}"
      go: poll

green: {end: true}
blocked: {end: true}
