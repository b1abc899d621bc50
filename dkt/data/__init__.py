"""Turn anything that users bring into a source of numeric rows."""
