"""Sketches and the monitor: build, compare, watch and store."""
