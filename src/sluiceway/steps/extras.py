"""Optional dependencies."""


def how_to_install(extra: str) -> str:
    """Sluiceway is not on PyPI, so a command with its name could fetch somebody else's package."""
    return f"In your clone of Sluiceway, run: pip install '.[{extra}]'"
