"""Kernel profiles, bandwidths, column scaling, and the compiled routines under them."""
