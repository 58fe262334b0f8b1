"""Step files: a fixed plan of steps, in YAML or JSON."""
