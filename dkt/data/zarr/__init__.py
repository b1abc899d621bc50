"""Zarr stores: their metadata, their chunks, and those that are absent."""
