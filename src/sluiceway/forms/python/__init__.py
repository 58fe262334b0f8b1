"""What the forms that are written in Python share: running a flow file, and telling whether code has changed."""
