"""dkt's own files: the container, the stored form of a result, and migrations."""
