"""Steps that reach Slack, GitHub, MCP servers and memory."""
