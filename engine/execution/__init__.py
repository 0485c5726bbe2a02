"""Job executors, their Dask and Kubernetes connections, and distributed training arrays."""
