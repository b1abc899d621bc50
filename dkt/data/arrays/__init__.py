"""Inputs that are arrays, plain or labelled: NumPy, Dask, xarray and NetCDF."""
