"""`python -m sluiceway` is the `flow` command."""

from sluiceway.cli.main import main

if __name__ == "__main__":
    main()
