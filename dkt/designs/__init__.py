"""Which pairs of items are compared, or which features they are given."""
