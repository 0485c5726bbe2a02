"""ENVI scans and the vendor layouts that use them."""
