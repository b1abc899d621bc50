"""What a pass over the data leaves behind, and the passes that make it. Summaries add."""
