"""MMD, HSIC and KSD: how rows become items, and the core of each on a pair of items."""
