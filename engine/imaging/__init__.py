"""Calibration, segmentation, organ labeling, superpixels and reduction. The functions take and return arrays."""
