"""Many machines: Temporal hands runs to workers, and their files follow them."""
