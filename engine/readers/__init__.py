"""Readers for camera formats, plant sheets and tables. Every camera reader returns a lazy `Scan`."""
