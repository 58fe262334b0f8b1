"""The server behind `flow ui`."""
