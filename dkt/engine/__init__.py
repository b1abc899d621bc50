"""The steps that every question takes: open, lay out, fit and summarise."""
