"""The trained segmenter: a small convolutional network, which torch trains and Numba applies."""
