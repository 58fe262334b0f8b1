"""The operations on runs, shared by the command line, the web page and the MCP server."""
