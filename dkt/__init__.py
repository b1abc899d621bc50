"""Kernel hypothesis tests that stream chunked data through Dask."""
