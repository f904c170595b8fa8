"""Runs the simulator as Dask tasks: lazily into a Dataset, or into a store."""
