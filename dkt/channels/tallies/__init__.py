"""The channel that counts: values, quantiles, digits, relations between columns, and segments."""
