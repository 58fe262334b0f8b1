"""Code flows: `@flow async def`, replayed by the names of its steps."""
