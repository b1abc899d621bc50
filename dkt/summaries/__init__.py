"""Groups of rows, and the sums over them that a pass leaves."""
