"""The built-in segmenters. Queries import them for their versions, so they import their kernels on first use."""
