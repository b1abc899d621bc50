"""Draw synthetic rows in fixed blocks, so that their values do not depend on chunking."""
