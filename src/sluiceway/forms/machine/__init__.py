"""State machines: long-lived agents that loop, wait and delegate."""
