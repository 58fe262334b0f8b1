"""The ways to write a flow. Each turns its source into kernel steps, and does nothing more."""
