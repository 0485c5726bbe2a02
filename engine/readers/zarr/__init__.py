"""Zarr and OME-Zarr stores of users, which are read in place."""
