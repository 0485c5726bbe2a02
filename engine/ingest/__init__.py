"""Ingest of camera files and plant sheets: change detection, archiving and capture identity."""
