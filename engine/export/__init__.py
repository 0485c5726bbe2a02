"""Export of query results, masks and maps to files."""
