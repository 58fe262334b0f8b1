"""One module a command, named after it. Each has a click `command`, and is imported only when it is used."""
