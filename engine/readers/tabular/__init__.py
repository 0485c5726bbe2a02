"""Text tables and workbooks: plant sheets, frame tables and training tables."""
