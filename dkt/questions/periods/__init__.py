"""Periods as the unit: a sketch by periods, and `check`, `scan` and the monitor, which read it."""
