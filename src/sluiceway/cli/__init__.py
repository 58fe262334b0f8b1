"""The `flow` command. Each subcommand parses, calls one operation and prints."""
