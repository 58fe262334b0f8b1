version: 0.1.0
budget: $1/run
args: {who: {help: Who to greet}}
steps:
  - id: greet
    type: deterministic
    command: echo steps >> "$RAN"; echo hello {{who}}; seq 2000
    verification: {type: output_contains, value: hello}
  - {id: edit, type: agent, cli: ./agent, instruction: Write notes., verification: {type: artifact_exists, path: notes}}
  - {id: approve, type: human, question: Go on?, dependsOn: [greet, edit]}
  - {id: result, type: deterministic, command: "echo {{steps.greet.output}} | head -1", dependsOn: [approve]}
