"""Kinds of feature: how each is fitted, summed and viewed."""
