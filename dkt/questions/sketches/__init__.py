"""Sketches: a basis and a summary of one sample, which stand for it in later tests."""
