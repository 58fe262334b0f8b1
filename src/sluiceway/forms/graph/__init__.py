"""Task graphs: Python functions wired by their dependencies."""
