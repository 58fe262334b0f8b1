"""The files that agents work on: snapshots, turns, recovery, permissions, and proof that expires."""
