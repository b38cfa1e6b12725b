"""Which files go to the target, where they land, and what changed."""
