"""The MCP server through which an agent finds, checks, starts and follows flows."""
