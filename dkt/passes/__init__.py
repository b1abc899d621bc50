"""Ways through the data: over channels, or over pairs of rows. Each leaves a summary."""
