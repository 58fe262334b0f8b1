"""Steps that ask a model: `llm` steps for an answer, and `agent` steps for work in a sandbox."""
