"""The private and the robust tests: the same passes as the others, with no pilot."""
