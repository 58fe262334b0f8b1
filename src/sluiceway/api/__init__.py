"""What Python programs import to write and run code flows."""
