"""A core summed over pairs of items, between groups."""
