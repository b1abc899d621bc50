"""The private and the robust tests, whose statistics one row can move only so far."""
