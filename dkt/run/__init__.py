"""Plan a call, take its pilot, and run its pass on this machine or on a Dask cluster."""
