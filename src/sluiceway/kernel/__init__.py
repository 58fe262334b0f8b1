"""The durable core that every form stands on. It uses the standard library and plain threads only."""
